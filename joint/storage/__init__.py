"""Model directories and the voice store."""
