# Multi-Band MelGAN as published (Yang et al., 2021): the vocoder of `paper`. It takes days on a GPU.
vocoder:
  melgan: {channels: 384, upsampling: [5, 4, 4], layers: 4}
data:
  batch_seconds: 64
  crop_seconds: 1
train:
  steps: 1000000
  adversarial_after: 200000
  optimizer: adam
  lr: 0.001
  weight_decay: 0
  warmup: 0
  decay: 0.9
  clip: 100
  precision: fp32
  validate_every: 5000
  save_every: 1000
  patience: 0
  weights: {mel: 0, stft: 1, adversarial: 2.5}
