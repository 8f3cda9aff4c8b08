# The shipped model: small heads on a frozen wav2vec2 speech encoder. It trains in hours on a CPU.
model:
  speech:
    checkpoint: facebook/wav2vec2-base-960h
    revision: 22aad52d435eb6dbaf354bdad9b0da84ce7d6156
    frozen: true
    channels: 768
    layers: [8, 12]
  text: {blocks: 3, dim: 192, heads: 3, ffn: 576, kernel: 7}
  shared: {blocks: 2, dim: 192, heads: 3, ffn: 768, kernel: 11, window: 64}
  speaker:
    encoder: {blocks: 3, dim: 128, heads: 2, ffn: 384, kernel: 7, window: 50}
    dim: 256
    mel: {window: 512, hop: 160}
    whiten: true
  aligner: {prior: 0.05, softmax_over: frames}
  decoder:
    encoder: {blocks: 4, dim: 256, heads: 4, ffn: 768, kernel: 9, window: 32}
    postnet_channels: 128
    duration_channels: 192
    spread: 0.3
    pitch: {blocks: 2, dim: 96, heads: 2, ffn: 256, kernel: 15, window: 64}
data:
  batch_seconds: 48
  max_seconds: 25
train:
  steps: 6200
  lr: 0.002
  average: 0.995
  aligner_steps: 600
  speech_share: 0.4
  freeze: [speaker]
  remedy: weights  # fixed loss weights; docs/multitask.md compares the other strategies
  weights: {ctc: 0.3, distil: 3, speaker: 0.2, mel: 6, match: 1, decorrelate: 4, align: 0.5, binarize: 0}
