"""Training of a Whisper encoder's adapter into a frozen shared space."""
