"""The speaker embedding network."""
