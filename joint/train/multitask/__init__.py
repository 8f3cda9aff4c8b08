"""Multitask strategies."""
