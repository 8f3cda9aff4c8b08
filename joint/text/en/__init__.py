"""English normalisation rules and grapheme-to-phoneme conversion."""
