# As `whisper_small`, for Whisper base.
extends: whisper_small
adapter:
  name: whisper-base
  whisper:
    checkpoint: openai/whisper-base
    revision: e37978b90ca9030d5170a5c07aadb050351a65bb
    channels: 512
    layers: [3, 5, 6]
    sink_positions: [1024, 1032, 1243, 1372, 1380, 1396, 1445, 1453]
