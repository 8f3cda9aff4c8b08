# The speaker head of `base` alone, on short augmented crops. It shares no trainable module with the other heads.
extends: base
model:
  tasks: [speaker]
data:
  batch_seconds: 128
  crop_seconds: 2
  balance: 0.5
  speeds: [1.0, 0.9, 1.1, 0.8, 1.22]
  augment: 0.7
train:
  steps: 7500
  decay: 0.25
  weight_decay: 0.05
  validate_every: 750
  freeze: []
  weights: {speaker: 1, speaker_teacher: 20}
