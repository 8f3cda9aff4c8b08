# For `--init`: trains its speaker head further on thousands of speakers, through simulated channels.
extends: base_speaker
data:
  balance: 0.7
  speeds: [1.0]
  augment: 0.4
  noise: 0.3
  snr: [5, 25]
  telephone: 0.4
  codec: 0.12
train:
  steps: 5000
  warmup: 50
  decay: 0.7
  average: 0
  validate_every: 5000
  weights: {speaker_teacher: 0}
