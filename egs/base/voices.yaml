# Fine-tunes the TTS modules of --init. Transcripts and the embeddings of audio do not change.
extends: base.yaml
data:
  batch_seconds: 32
  max_seconds: 12
train:
  steps: 4000
  lr: 0.001
  decay: 0.7
  freeze: [speaker, standardize, speech_input, shared, ctc, text, aligner]
  weights: {ctc: 0, distil: 0, match: 0, decorrelate: 0, align: 0}
