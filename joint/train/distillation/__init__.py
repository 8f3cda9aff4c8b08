"""Distillation and pruning of a frozen speech encoder."""
