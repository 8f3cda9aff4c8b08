"""Directed text for synthesis: SSML, Markdown pauses and user lexicons."""
