"""Gradient conflict, embedding projections and alignments of a joint model, and comparison of runs."""
