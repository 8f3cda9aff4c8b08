extends: base_speaker
data:
  # LibriSpeech speakers with several chapters each, for checkpoint selection and threshold calibration.
  hold_out: [ls116, ls652, ls1272, ls1462, ls2035, ls2277, ls2428, ls3660, ls4323, ls5338, ls6467, ls8297]
