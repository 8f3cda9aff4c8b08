# The model of an4.yaml, trained six times as long. Validation selects the step.
extends: an4.yaml
train:
  steps: 6000
  epochs: null
  validate_every: 500
  patience: 0
