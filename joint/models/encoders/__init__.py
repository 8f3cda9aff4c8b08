"""The speech, text and shared encoders."""
