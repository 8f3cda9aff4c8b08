"""Readers of public corpora, in the layout of their extracted archives."""
