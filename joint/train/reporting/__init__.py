"""What a run reports besides its weights: its history, experiment trackers and a model card."""
