extends: base
data:
  repeat: {slt: 2, bdl: 2, p239: 2}  # the studio speakers
train:
  weights: {mel: 2}  # as the shipped weights were trained
  voices: [slt, bdl, p239, ls19, ls7367, ls26, ls163, ls460]
