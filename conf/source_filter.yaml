# The source-filter vocoder.
vocoder:
  source_filter: {channels: 256, blocks: 4}
data:
  batch_seconds: 16
  crop_seconds: 1
  balance: 0.3
train:
  steps: 7000
  validate_every: 1000
  average: 0.995
  weights: {mel: 2, stft: 1}
