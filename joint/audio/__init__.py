"""Audio input, output and signal processing in NumPy."""
