"""Target waveforms for a vocoder whose sample rate differs from the model's."""

from functools import partial
from pathlib import Path

import numpy as np

from joint.audio.io import read_blocks
from joint.audio.level import normalize_level
from joint.config import HOP_LENGTH, VocoderConfig
from joint.data.cache import Arrays, FeatureCache
from joint.data.features import AUDIO_VERSION
from joint.data.utterance import Utterance


def open_target_cache(root: Path, config: VocoderConfig) -> FeatureCache:
    """Open the cache under `root` of `target` [frames, `config.hop_length`]: the audio at `config.sample_rate`.

    It is decoded from the source file, so it keeps the band above 8 kHz. It has the gain of the mel's input.
    """
    settings = {"version": AUDIO_VERSION, "sample_rate": config.sample_rate}
    return FeatureCache(root, "target", settings, partial(_compute_target, config))


def _compute_target(config: VocoderConfig, utterance: Utterance) -> Arrays:
    span = (utterance.wav, utterance.start, utterance.end, utterance.channel)
    mel_input = np.concatenate([*read_blocks(*span)])
    target = np.concatenate([*read_blocks(*span, config.sample_rate)])
    gain = normalize_level(mel_input).std() / (mel_input.std() or 1)
    # Resampling can round the length down by a sample.
    target = np.pad((target - target.mean()) * gain, (0, config.hop_length))
    frame_count = len(mel_input) // HOP_LENGTH
    return {"target": target[: frame_count * config.hop_length].reshape(-1, config.hop_length).astype(np.float16)}
