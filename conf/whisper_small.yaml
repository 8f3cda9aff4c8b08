# For `--init MODEL`: an adapter from Whisper small into the shared space of MODEL, which stays frozen.
adapter:
  name: whisper-small
  whisper:
    checkpoint: openai/whisper-small
    revision: 973afd24965f72e36ca33b3055d56a652f456b4d
    channels: 768
    layers: [6, 9, 12]
    padding_stride: 40
    sink_positions: [989, 1064, 1077, 1153, 1234, 1385, 1397, 1467]
  encoder: {blocks: 3, dim: 256, heads: 4, ffn: 768, kernel: 9, window: 64}
data:
  batch_seconds: 96
  max_seconds: 25
  noise: 0.35
  snr: [0, 20]
  telephone: 0.35
  augment: 0.1
train:
  epochs: 3
  lr: 0.002
  weight_decay: 0.05
  warmup: 40
  decay: 0.8
  validate_every: 250
  spec_augment: false
  weights: {ctc: 1, match: 2}
