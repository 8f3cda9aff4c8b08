# After finetune_speaker: each speaker is also two more classes, at other speeds. See docs/speakers.md.
extends: finetune_speaker
data:
  batch_seconds: 160
  balance: 0.5
  speeds: [1.0, 0.9, 1.1]
  augment: 0.5
train:
  steps: 4200
  lr: 0.0015
