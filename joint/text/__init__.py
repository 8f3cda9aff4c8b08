"""The text front end: normalisation, grapheme-to-phoneme conversion, vocabularies and n-gram estimation."""
