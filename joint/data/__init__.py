"""Manifests, feature caches, augmentation and batches."""
