# Prunes the attention heads of the frozen speech encoder of --init, which must have a distilled feature extractor.
extends: front_end
front_end: {depth: 12, reuse: 1, keep: 0.6}
data:
  batch_seconds: 16
  crop_seconds: 8  # short crops underestimate the importance of long-range attention heads
  balance: 0.7
  augment: 0.15
  noise: 0.1
  snr: [10, 30]
train:  # few steps at a low lr: the closed-form refit recovers most accuracy, and a higher lr causes deletions
  steps: 60
  lr: 0.00008
  warmup: 5
  patience: 0
  validate_every: 60
  save_every: 60
  freeze: [front_end]
  weights: {match: 0.25, distil: 0.5}
