# A short run for a CPU: a Multi-Band MelGAN that corrects the 24 kHz source-filter vocoder of --init.
extends: melgan_correction
vocoder:
  sample_rate: 24000
  melgan: {channels: 128, upsampling: [5, 4, 6]}
data:
  batch_seconds: 6
  balance: 0
  predicted_share: 0.6
train:
  steps: 160
  warmup: 20
  adversarial_after: 0
  discriminators: spectrogram
  average: 0.98
  validate_every: 250
