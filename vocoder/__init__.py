"""Vocoders, their discriminators and their losses. The package depends only on torch."""
