# For `--init base`: trains only the voices, adversarially. Transcripts are optional, and recognition does not change.
extends: base
data:
  batch_seconds: 24
  max_seconds: 12
train:
  steps: 1500
  lr: 0.001
  warmup: 20
  decay: 0.7
  average: 0.99
  patience: 0
  synthesis_only: true
  speech_share: 0
  freeze: [text, aligner]  # without the matching loss, z_text would drift away from z_speech
  adversarial_after: 0
  weights: {mel: 2, align: 0, adversarial: 1, feature_match: 2}
