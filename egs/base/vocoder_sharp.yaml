extends: source_filter_sharp
data:
  repeat: {slt: 4, bdl: 3, p239: 3}  # the studio speakers
  predicted_share: 0.6
