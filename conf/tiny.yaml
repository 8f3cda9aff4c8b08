# All tasks from scratch, with no download, for tests and small corpora.
model:
  speech: {channels: 48}
  text: &blocks {blocks: 1, dim: 64, heads: 2, ffn: 192, kernel: 7}
  shared: {<<: *blocks, blocks: 2, dim: 96, ffn: 256, kernel: 15, window: 64}
  speaker:
    encoder: {<<: *blocks, window: 50}
    dim: 64
  aligner: {channels: 64, prior: 0.05, softmax_over: frames}
  decoder:
    encoder: {<<: *blocks, blocks: 2, window: 32}
    postnet_channels: 32
    duration_channels: 48
    spread: 0.3
    pitch: {<<: *blocks, dim: 32, ffn: 64, window: 64}
data:
  batch_seconds: 24
train:
  steps: 3000
  epochs: 150
  lr: 0.003
  warmup: 30
  average: 0.98
  validate_every: 250
  speech_share: 0.3
  weights: {speaker: 0.2, match: 0.5, decorrelate: 2, binarize: 0}
