# A Transformer encoder-decoder for ASR with an auxiliary CTC head. For about 100 hours of speech and a GPU.
extends: tiny
model:
  tasks: [asr]
  speech: {channels: 256, mel: {window: 400, hop: 160}}
  shared: {blocks: 6, dim: 256, heads: 8, ffn: 1024, kernel: 0, positions: learned, window: 0, dropout: 0.1}
  attention: {blocks: 6, heads: 8, ffn: 1024, dropout: 0.1}
data:
  batch_seconds: 320
  speeds: [1.0, 0.9, 1.1]
train:
  steps: 200000
  epochs: 120
  optimizer: adam
  schedule: noam
  lr: 0.000988  # peak of the Noam schedule: 1 / sqrt(dim * warmup)
  warmup: 4000
  decay: 0
  weight_decay: 0
  clip: 5
  average: 0.999
  validate_every: 2000
  save_every: 500
  label_smoothing: 0.1
  weights: {ctc: 0.3, attention: 0.7}
