# A small source-filter vocoder for `tiny`.
extends: source_filter
vocoder:
  source_filter: {channels: 96, blocks: 2}
data:
  batch_seconds: 6
  crop_seconds: 0.6
train:
  steps: 600
  epochs: 30
  warmup: 20
  average: 0.98
  validate_every: 200
