# A narrow Multi-Band MelGAN that corrects the output of the source-filter vocoder of --init.
extends: source_filter
vocoder:
  melgan: {channels: 192, upsampling: [5, 4, 4], layers: 4}
train:
  steps: 60000
  adversarial_after: 5000
  optimizer: adam
  lr: 0.0005
  clip: 100
  patience: 0
  freeze: [source_filter]
