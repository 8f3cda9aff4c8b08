"""The built-in heads and losses. Their stored weights are in `JointNetwork`; the rest is training state."""

from joint.train.joint.heads import asr, matching, speaker, tts

__all__ = ["TASK_HEADS", "asr", "matching", "speaker", "tts"]

# The heads that each of `model.tasks` enables, in forward order.
TASK_HEADS = {"asr": ("asr",), "speaker": ("speaker",), "tts": ("aligner", "text", "decoder")}
