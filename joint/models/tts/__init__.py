"""The aligner, the variance predictors and the mel decoder."""
