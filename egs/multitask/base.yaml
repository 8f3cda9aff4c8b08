# A short run of `base`, initialized with the shipped speaker head and aligner.
extends: base
data:
  batch_seconds: 24
train:
  steps: 300
  warmup: 30
  average: 0.98
  validate_every: 300
  freeze: [speaker, aligner]
