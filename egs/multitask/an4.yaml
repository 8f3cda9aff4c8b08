# Trains on AN4 in minutes. The speech encoder and the shared encoder are both trained, and shared between tasks.
extends: tiny
model:
  speech: {channels: 96, mel: {window: 400, hop: 160}}
  aligner: {channels: 48}
  decoder: {encoder: {blocks: 1}, pitch: null}
data:
  batch_seconds: 24
train:
  steps: 1000
  lr: 0.004
  weight_decay: 0.1
  validate_every: 1000
  save_every: 250
  weights: {ctc: 2}
