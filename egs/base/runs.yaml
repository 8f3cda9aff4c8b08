# The training runs of the shipped weights. docs/recipes.md describes the fields.
- {name: vocoder, kind: vocoder, config: vocoder.yaml}

- {name: speaker1, kind: speaker, config: speaker.yaml, manifests: [train, speaker_extra]}
- {name: speaker2, kind: speaker, config: speaker_all.yaml, manifests: [train, speaker_extra], init: speaker1}
- name: speaker3
  kind: speaker
  config: finetune_speaker
  manifests: [train, speaker_extra, speaker_many]
  init: speaker2
- {name: speakers, kind: speaker_replacement, init: speaker2, members: [speaker3]}

- {name: joint1, kind: joint, config: base.yaml, init: speakers}
- {name: joint2, kind: joint, config: voices.yaml, init: joint1}
- {name: joint, kind: joint, config: voices_sharp.yaml, init: joint2}

- {name: vocoder2, kind: vocoder_finetune, config: vocoder_sharp.yaml, init: vocoder, mels_from: joint}
- {name: vocoder3, kind: vocoder_finetune, config: melgan.yaml, init: vocoder2, mels_from: joint}

- {name: fast, kind: distillation, config: front_end, init: model}

- {name: adapter1, kind: adapter, config: whisper_base, manifests: [train, speaker_extra, asr_extra], init: fast}
- {name: adapter2, kind: adapter, config: whisper_small, manifests: [train, speaker_extra, asr_extra], init: adapter1}
