# A short run for a CPU. It uses the spectrogram discriminators, because MelGAN's would dominate the step time.
extends: melgan_correction
vocoder:
  melgan: {channels: 128}
data:
  repeat: {slt: 4, bdl: 3, p239: 3}  # the studio speakers
  batch_seconds: 8
  predicted_share: 0.5
train:
  steps: 1600
  adversarial_after: 100
  discriminators: spectrogram
  validate_every: 400
  average: 0.99
