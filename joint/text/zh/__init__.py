"""Mandarin normalisation and pinyin."""
