# Adversarial training of the source-filter vocoder of --init. With data.mels_from, it also
# learns to restore the spectral detail that a model's predicted mels lack.
extends: source_filter
train:
  steps: 8000
  adversarial_after: 0
  discriminators: spectrogram
  lr: 0.0006
  patience: 0
  weights: {adversarial: 2.5}
