"""The cache of decoded waveforms and their F0."""

from pathlib import Path

import numpy as np

from joint.audio.pitch import track_pitch
from joint.data.cache import Arrays, FeatureCache
from joint.data.utterance import Utterance

# Increment when cached values change: the first for decoding, level or the speech encoder, the second for F0.
AUDIO_VERSION, _PITCH_VERSION = 2, 2


def open_audio_cache(root: Path) -> FeatureCache:
    """Open the cache under `root` of `waveform` (level-normalised float16 [samples]) and `f0` (Hz, [frames])."""
    return FeatureCache(root, "audio", {"version": AUDIO_VERSION, "pitch": _PITCH_VERSION}, _compute_audio_entry)


def _compute_audio_entry(utterance: Utterance) -> Arrays:
    waveform = utterance.load_audio()
    return {"waveform": waveform.astype(np.float16), "f0": track_pitch(waveform)}
