"""Metrics, scorer models and evaluation reports."""
