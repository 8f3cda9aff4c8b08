# Trains the voices of --init on teacher speech and recordings.
extends: finetune_voices
data:
  repeat: {af_heart: 3, af_bella: 2, am_michael: 2, am_fenrir: 2, bf_emma: 2, bm_george: 2}
train:
  steps: 1600
  denoise: 15
  validate_every: 250
  voices: [af_heart, am_michael, af_bella, am_fenrir, bf_emma, bm_george, slt, bdl, p239, ls19, ls7367, ls26, ls163, ls460]
  blend: {p239: slt}  # without blending, the WER on this voice is twice as high
