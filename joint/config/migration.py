"""Release 0.5.1 stored the settings of all training tasks in every run's config.yaml."""

from typing import Any

from msgspec import StructMeta, structs

from joint.config.joint_training import DEFAULT_LOSS_WEIGHTS

# Its defaults for the keys that at least one training task never reads.
_STORED_DEFAULTS: dict[str, Any] = {
    "data": {"mels_from": None, "predicted_share": 0.5},
    "train": {
        "remedy": "weights",
        "asr_after": 0.25,
        "spec_augment": None,
        "label_smoothing": 0.1,
        "margin": 0.2,
        "scale": 30,
        "aligner_steps": 0,
        "binarize_after": 0,
        "adversarial_after": None,
        "discriminators": "waveform",
        "draft_share": 0,
        "denoise": 0,
        "speech_share": 0,
        "mean_voice_share": 0.5,
        "voices": [],
        "blend": {},
        "weights": {
            **dict.fromkeys(("ctc", "attention", "speaker", "mel", "match", "stft"), 1),
            **dict.fromkeys(("align", "binarize", "duration", "pitch"), 1),
            **dict.fromkeys(("speaker_teacher", "decorrelate", "speaker_adversary"), 0),
            **dict.fromkeys(("distil", "feature_match"), 0),
            "adversarial": 2.5,
        },
    },
}


def drop_unused_defaults(tree: Any, schema: Any, defaults: dict[str, Any] = _STORED_DEFAULTS, prefix: str = "") -> Any:
    """Return `tree` without the keys of other training tasks, which `schema` lacks.

    Raises `ValueError` if such a key differs from its value in `defaults`.
    """
    if not isinstance(tree, dict):
        return tree
    is_struct = isinstance(schema, StructMeta)  # otherwise it is the joint model's `train.weights`
    field_types = {f.encode_name: f.type for f in structs.fields(schema)} if is_struct else DEFAULT_LOSS_WEIGHTS
    result = dict(tree)
    for key in filter(defaults.__contains__, tree):
        if key not in field_types:
            if result.pop(key) != defaults[key]:
                raise ValueError(f"`{prefix}{key}`={tree[key]!r} is never read by this training task")
        elif defaults[key] and isinstance(defaults[key], dict):
            result[key] = drop_unused_defaults(tree[key], field_types[key], defaults[key], f"{prefix}{key}.")
    return result
