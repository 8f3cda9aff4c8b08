# Extends the source-filter vocoder of --init to 24 kHz, on clean recordings and teacher speech.
extends: source_filter_sharp
vocoder:
  sample_rate: 24000
data:
  batch_seconds: 8
  balance: 0
  predicted_share: 0.6
train:
  steps: 1400
  lr: 0.0004
  warmup: 20
  decay: 0.6
  average: 0.98
  validate_every: 700
