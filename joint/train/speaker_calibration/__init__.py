"""Fitting a speaker calibration to labelled audio. It trains no network, and needs no torch."""
