# `transformer` for one hour of speech and a CPU. With so little data, the encoder needs local attention.
extends: transformer
model:
  speech: {channels: 128}
  shared: {blocks: 3, dim: 128, heads: 2, ffn: 384, kernel: 15, positions: rotary, window: 32, dropout: 0}
  attention: {blocks: 2, heads: 4, ffn: 256, ctc_weight: 0.5}
data:
  batch_seconds: 32
  noise: 0.3
train:
  steps: 5000
  epochs: 300
  optimizer: muon
  schedule: linear
  lr: 0.003
  warmup: 50
  decay: 0.4
  weight_decay: 0.1
  clip: 1
  average: 0.99
  validate_every: 1000
  save_every: 250
  weights: {ctc: 0.7, attention: 0.3}
