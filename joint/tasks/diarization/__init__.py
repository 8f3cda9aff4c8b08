"""Who spoke when: speaker clustering, separate channels, and speaker turns."""
