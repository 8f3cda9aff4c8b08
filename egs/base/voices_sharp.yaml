# Adversarial training of the TTS modules of --init.
extends: voices.yaml
data:
  batch_seconds: 34
  max_seconds: 17
  repeat: {slt: 3, bdl: 2, p239: 4, ls19: 2, ls7367: 2, ls26: 2, ls163: 2, ls460: 2}  # the built-in voices
train:
  steps: 6500
  lr: 0.0006
  decay: 0.3
  average: 0.995
  denoise: 15
  adversarial_after: 0
  patience: 0
  blend: {p239: slt}  # without blending, the WER on this voice is twice as high
  weights: {adversarial: 1, feature_match: 2}
