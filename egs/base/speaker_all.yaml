# A final run on all speakers, including those that speaker.yaml holds out. Its thresholds are kept.
extends: base_speaker
data:
  augment: 0.55
  balance: 0.4
train:
  steps: 1500
  validate_every: 1500
  lr: 0.0012
  decay: 1
