# Trains a correcting MelGAN jointly with the source-filter vocoder of --init, with multi-period discriminators.
extends: source_filter
vocoder:
  melgan: {channels: 128, upsampling: [5, 4, 4], layers: 3}
data:
  batch_seconds: 40
train:
  steps: 15000
  adversarial_after: 0
  discriminators: periods
  draft_share: 0.5
  lr: 0.0006
  clip: 100
  average: 0.998
  patience: 0
  validate_every: 2000
  save_every: 2000
  weights: {adversarial: 2, feature_match: 2.5}
