# Distils the convolutional feature extractor of the frozen speech encoder of --init.
# The model's ONNX graphs then use the distilled extractor.
front_end: {channels: [64, 160, 224, 256, 384, 512, 512], reuse: 3}
data:
  batch_seconds: 8
  crop_seconds: 2
  balance: 0.3
  speeds: [1.0, 0.9, 1.1]
  augment: 0.2
train:
  steps: 2400
  lr: 0.001
  weight_decay: 0
  warmup: 30
  decay: 0.9
  validate_every: 300
  save_every: 300
