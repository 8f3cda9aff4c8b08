"""Speaker recognition: the profile of a recording, calibrated scoring, and the decisions."""
