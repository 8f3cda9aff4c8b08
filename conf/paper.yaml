# Gonzales et al. (2024), "Joint Speech-Text Embeddings for Multitask Speech Processing", for VCTK and a GPU.
model:
  speech: {channels: 512}
  text: &blocks
    {blocks: 4, dim: 384, heads: 2, ffn: 1536, kernel: 7,
     macaron: true, positions: relative, conv_norm: batch, dropout: 0.1}
  shared: {<<: *blocks, blocks: 8, dim: 512, heads: 8, ffn: 1024, kernel: 31}
  speaker:
    encoder: {<<: *blocks, blocks: 3, dim: 256, heads: 4, ffn: 2048, kernel: 15}
    dim: 256
  decoder:
    encoder: {<<: *blocks, kernel: 31}
    postnet_channels: 256
    duration_channels: 256
data:
  batch_seconds: 56  # about 16 of VCTK's utterances
train:  # the loss is an unweighted sum
  epochs: 450
  optimizer: adam
  lr: 0.0001
  weight_decay: 0
  warmup: 0
  decay: 0
  margin: 0.4
  scale: 30
  validate_every: 2500
  save_every: 500
  patience: 0
