"""Energy-based speech detection, and splitting of long recordings into chunks at energy minima."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from joint.audio.io import AudioSource, read_blocks
from joint.audio.level import Samples, compute_block_power, compute_percentile, normalize_level
from joint.config import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE

_MAX_CHUNK_SECONDS = 36.0
_SMOOTHING_FRAMES = 5
_MIN_POWER_RATIO = 10 ** (3 / 10)


def has_speech(samples: Samples) -> bool:
    """Whether `samples` exceed 0.1 s and vary in level by over 3 dB, unlike silence, stationary noise and hum."""
    if len(samples) <= _SMOOTHING_FRAMES * HOP_LENGTH:
        return False
    power = _compute_smoothed_power(np.diff(samples), _SMOOTHING_FRAMES)  # differencing removes unsteady rumble
    return bool(power.max() > _MIN_POWER_RATIO * compute_percentile(power, 5))


def split_at_pauses(samples: Samples, max_seconds: float = _MAX_CHUNK_SECONDS) -> list[tuple[int, Samples]]:
    """Partition `samples` into chunks of at most `max_seconds`. Return each chunk after its start frame."""
    max_frames = int(max_seconds * FRAME_RATE)
    frame_count, cuts = len(samples) // HOP_LENGTH, [0]
    while frame_count - cuts[-1] > max_frames:
        low, high = cuts[-1] + max_frames // 3, min(cuts[-1] + max_frames, frame_count - max_frames // 6)
        cuts.append(low + find_quietest_frame(samples[low * HOP_LENGTH : high * HOP_LENGTH], 3 * _SMOOTHING_FRAMES))
    return [
        (start, samples[start * HOP_LENGTH : end * HOP_LENGTH]) for start, end in pairwise([*cuts, frame_count + 1])
    ]


def read_chunks(source: AudioSource, max_seconds: float = _MAX_CHUNK_SECONDS) -> Iterator[Samples]:
    """Yield the level-normalized chunks of `split_at_pauses` for a `source` of any length, in bounded memory."""
    buffer = np.zeros(0, np.float32)
    for block in read_blocks(source):
        buffer = np.concatenate([buffer, block])
        if len(buffer) > 2 * max_seconds * SAMPLE_RATE:
            *complete_chunks, (_, buffer) = split_at_pauses(buffer, max_seconds)
            yield from (normalize_level(chunk) for _, chunk in complete_chunks)
    yield from (normalize_level(chunk) for _, chunk in split_at_pauses(buffer, max_seconds))


def find_quietest_frame(samples: Samples, width: int) -> int:
    """Return the index of the center frame of the `width` consecutive frames of `samples` with the lowest power."""
    return width // 2 + int(_compute_smoothed_power(samples - samples.mean(), width).argmin())


def _compute_smoothed_power(samples: Samples, width: int) -> Samples:
    return np.convolve(compute_block_power(samples), np.ones(width, np.float32), "valid")
