# For `--init base` on minutes to hours of new recordings. Their speakers become built-in voices.
extends: base
data:
  batch_seconds: 32
train:
  steps: 600
  lr: 0.0004
  warmup: 30
  validate_every: 100
  patience: 3
  freeze: [speaker, standardize, shared.standardize]  # little data would bias the normalisation statistics
  weights: {ctc: 1, distil: 0.5, mel: 2}
