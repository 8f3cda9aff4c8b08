"""Simulation of noise and conversations from a manifest's utterances."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from joint.audio.chunking import split_at_pauses
from joint.audio.level import SPEECH_RMS, Samples, compute_active_rms, compute_block_power
from joint.config import HOP_LENGTH, SAMPLE_RATE
from joint.data.utterance import Utterance

_MAX_TURN_SECONDS = (2.0, 5.0, 36.0, 36.0)  # one is drawn for each turn


class Turn(NamedTuple):
    """A segment of `utterance` that begins `start` seconds into the conversation."""

    utterance: Utterance
    start: float


def add_noise(samples: Samples, noise: Samples, snr_db: float, rng: np.random.Generator) -> Samples:
    """Add a random segment of `noise` to `samples`, at `snr_db` below the active speech level."""
    segment = noise.take(rng.integers(len(noise)) + np.arange(len(samples)), mode="wrap")
    return samples + segment * np.float32(compute_active_rms(samples) / segment.std() * 10 ** (-snr_db / 20))


def simulate_conversation(
    speakers: Mapping[str, Sequence[Utterance]], speaker_count: int, seconds: float, rng: np.random.Generator
) -> tuple[Samples, list[Turn]]:
    """Return the samples and turns of at least `seconds` of conversation among `speaker_count` of `speakers`.

    Turns last from under a second to a whole utterance, with gaps of 0.1 to 0.7 s. Levels differ by up to 12 dB.
    """
    names = rng.choice(list(speakers), speaker_count, replace=False).tolist()
    gains = dict(zip(names, 10 ** (rng.uniform(-12, 0, speaker_count) / 20), strict=True))
    indices = {name: cycle(rng.permutation(len(speakers[name])).tolist()) for name in names}
    segments, turns, time = [], list[Turn](), 0.0
    while time < seconds or len(turns) < speaker_count:
        candidates = [name for name in names if not turns or name != turns[-1].utterance.speaker] or names
        name = names[len(turns)] if len(turns) < speaker_count else candidates[rng.integers(len(candidates))]
        utterance = speakers[name][next(indices[name])]
        samples = _sample_segment(utterance.load_audio(), rng.choice(_MAX_TURN_SECONDS), rng)
        segments += [gains[name] * samples, np.zeros(int(rng.uniform(0.1, 0.7) * SAMPLE_RATE))]
        turns.append(Turn(utterance, time))
        time += (len(samples) + len(segments[-1])) / SAMPLE_RATE
    waveform = np.concatenate(segments)
    return (waveform + rng.normal(0, SPEECH_RMS / 200, len(waveform))).astype(np.float32), turns


def _sample_segment(samples: Samples, max_seconds: float, rng: np.random.Generator) -> Samples:
    """Return a random segment between pauses, with the surrounding silence trimmed."""
    min_power = SPEECH_RMS**2 / 100
    segments = [x for _, x in split_at_pauses(samples, max_seconds) if compute_block_power(x).max() > min_power]
    segment = segments[rng.integers(len(segments))]
    active_frames = np.flatnonzero(compute_block_power(segment) > min_power)
    return segment[max(active_frames[0] - 3, 0) * HOP_LENGTH : (active_frames[-1] + 4) * HOP_LENGTH]
