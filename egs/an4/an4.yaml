# `tiny` on a log-mel with SpecAugment, which suits forty minutes of speech.
extends: tiny
model:
  speech: {channels: 128, mel: {window: 400, hop: 160}}
  shared: {blocks: 3, dim: 128, ffn: 384}
data:
  batch_seconds: 32
train:
  steps: 2600
  lr: 0.002
  weight_decay: 0.1
  aligner_steps: 150
  validate_every: 400
  weights: {ctc: 2}
