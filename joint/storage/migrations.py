"""Migration of stored tensor names to the current module paths."""

import re
from collections.abc import Mapping

# In checkpoints of the joint model: training state that format 1 stored at the objective's top level.
_HEAD_STATE = {
    "centres": "heads.speaker.centroids",
    "teacher": "heads.speaker.teacher",
    "voices": "heads.text.mean_voices",
    "heard": "heads.text.utterance_counts",
    "discriminators": "heads.decoder.discriminators",
    "adversary": "heads.speaker_adversary",
}
_HEAD_STATE_KEY = re.compile(rf"^(weights|average|optimizer)/({'|'.join(_HEAD_STATE)})\b")

# Module paths of format 1, as (pattern of the parent path, old name, current name); parents come first.
# The patterns are anchored at built-in modules, so they leave a plugin's attribute names unchanged.
_SPEAKER = r"(?:speaker|panel\.\d+)\."
_CONFORMER = rf"(?:(?:shared|text|decoder|pitch)\.|{_SPEAKER})encoder\."
_DECODER_LAYER = r"attention\.layers\.\d+\."
_RENAMED_PATHS = (
    (rf"{_CONFORMER}blocks\.\d+\.", "first", "feed_forward_macaron"),
    (rf"{_CONFORMER}blocks\.\d+\.|{_DECODER_LAYER}", "last", "feed_forward"),
    (rf"{_CONFORMER}|attention\.", "places.table", "positional_encoding.embedding"),
    (r"attention\.", "frame_places.table", "memory_positional_encoding.embedding"),
    (r"(?:attention|text|aligner)\.", "table", "embedding"),
    (_DECODER_LAYER, "own", "self_attention"),
    (_DECODER_LAYER, "cross", "cross_attention"),
    (rf"{_DECODER_LAYER}\w+\.", "pairs", "key_value"),
    (r"aligner\.", "frames", "mel_encoder"),
    (_SPEAKER, "back_end", "whitening"),
    (rf"{_SPEAKER}whitening\.", "centre", "mean"),
    (r"trunk\.", "body", "backbone"),
    ("", "first.weight", "input_conv.weight"),  # front_end.safetensors
    ("", "changes", "adapters"),  # pruning.safetensors
    ("", "kept", "head_mask"),
)
_CHECKPOINT_PREFIX = r"(?:\w+/\w+\.)?"  # such as "optimizer/network."


def migrate_weight_keys[Value](tensors: Mapping[str, Value]) -> dict[str, Value]:
    """Return the `tensors` of a weight file or a checkpoint under their current module paths. Idempotent."""
    keys = [*tensors]
    for parent, old_name, new_name in _RENAMED_PATHS:
        pattern = re.compile(rf"^({_CHECKPOINT_PREFIX}(?:{parent})){re.escape(old_name)}\b")
        keys = [pattern.sub(rf"\g<1>{new_name}", key) if old_name in key else key for key in keys]
    return dict(zip(keys, tensors.values(), strict=True))


def migrate_checkpoint_keys[Value](tensors: Mapping[str, Value]) -> dict[str, Value]:
    """Return a checkpoint's `tensors` under their current names."""
    tensors = migrate_weight_keys(tensors)
    if not any(key.startswith("weights/network.") for key in tensors):
        return dict(tensors)
    return {_HEAD_STATE_KEY.sub(lambda m: f"{m[1]}/{_HEAD_STATE[m[2]]}", key): x for key, x in tensors.items()}
