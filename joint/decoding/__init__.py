"""CTC, attention and n-gram search, on NumPy arrays."""
