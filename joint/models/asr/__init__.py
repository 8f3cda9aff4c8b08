"""The ASR heads."""
