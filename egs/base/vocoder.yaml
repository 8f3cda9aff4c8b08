extends: source_filter
data:
  repeat: {slt: 3, bdl: 3, p239: 3}  # the studio speakers
