"""Find each channel's own speech, as opposed to crosstalk, echo or a copy of another channel.

Leakage from a source channel into a target channel is modelled as a delay and a gain on the level envelope, so it
also holds after a codec or a room. Intermittent leakage has no such gain, and is found frame by frame.
Levels are in dB, per 20 ms frame.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from joint.audio.level import SILENCE_RMS, Samples, compute_percentile
from joint.audio.vad import VoiceActivityDetector
from joint.config import FRAME_RATE, HOP_LENGTH
from joint.runtime.protocol import BoolArray, FloatArray

_SPEECH_PROBABILITY, _VAD_PADDING_FRAMES = 0.5, 5
_SMOOTHING_FRAMES = 5
_DYNAMIC_RANGE_DB = 60.0  # below a channel's peak; lower levels count as its noise floor
_LOUD_RANGE_DB = 15.0  # below the peak of a channel's speech; leakage is estimated on these frames
_MAX_DELAY_FRAMES = 30
_DECAY_DB_PER_FRAME = 1.5  # of reverberation, an RT60 of 0.8 s
_LEAKAGE_PERCENTILE = 10  # of the level difference; the target's own speech raises the higher percentiles
_LEAKAGE_MARGIN_DB, _NOISE_MARGIN_DB = 12.0, 8.0  # own speech exceeds the leakage and the noise floor by these
_FINGERPRINT_BITS, _FINGERPRINT_FRAMES = 32, 3
_FINGERPRINT_BINS = slice(4, 70)  # 33 bands of 100 Hz, in the telephone band
_MIN_AGREEMENT, _AGREEMENT_MARGIN = 0.52, 0.4  # ratio of equal bits in leakage; the margin is for a single frame
# Intermittent leakage is this far below its source, near a window in which this ratio of fingerprint bits is equal.
_MIN_ATTENUATION_DB, _COPY_RADIUS_FRAMES, _MIN_COPY_AGREEMENT = 8.0, 7, 0.65
_MIN_RUN_FRAMES, _MAX_GAP_FRAMES, _PADDING_FRAMES = 5, 14, 3  # of own speech
# Channels carry different speakers if they dominate by this much, each for some time, and in this ratio of all speech.
_DOMINANCE_DB, _MIN_DOMINANT_SECONDS = 12.0, 0.5
_MIN_DOMINANT_RATIO, _MIN_DOMINANT_RATIO_WITHOUT_LEAKAGE = 0.4, 0.15


class ChannelFeatures(NamedTuple):
    """Per frame [frames]: the smoothed level in dB, the VAD decision, and a 32-bit spectral fingerprint."""

    levels: FloatArray
    is_speech: BoolArray
    fingerprints: NDArray[np.uint32]


class ChannelMeter:
    """Computes the `ChannelFeatures` of one channel, in 9 bytes per frame."""

    def __init__(self) -> None:
        self._detector, self._samples = VoiceActivityDetector(), np.zeros(0, np.float32)
        self._powers, self._is_speech = [np.zeros(0, np.float32)], [np.zeros(0, bool)]
        self._fingerprints = [np.zeros(0, np.uint32)]
        self._band_powers = np.zeros((2 * _FINGERPRINT_FRAMES - 1, _FINGERPRINT_BITS + 1))

    def feed(self, samples: Samples) -> None:
        """Append 16 kHz `samples`."""
        self._is_speech.append(self._detector.feed(samples) >= _SPEECH_PROBABILITY)
        samples = np.concatenate([self._samples, samples])
        complete, self._samples = np.split(samples, [len(samples) // HOP_LENGTH * HOP_LENGTH])
        if len(frames := complete.reshape(-1, HOP_LENGTH)):
            self._powers.append(frames.var(1))
            self._fingerprints.append(self._compute_fingerprints(frames))

    def finish(self) -> ChannelFeatures:
        """Return the features of all frames."""
        is_speech = np.concatenate(self._is_speech)
        power = np.pad(np.concatenate(self._powers)[: len(is_speech)], _SMOOTHING_FRAMES)
        power = np.convolve(power, np.full(_SMOOTHING_FRAMES, 1 / _SMOOTHING_FRAMES, np.float32), "same")
        levels = 10 * np.log10(power + SILENCE_RMS**2)
        levels = levels.clip(levels.max() - _DYNAMIC_RANGE_DB)[_SMOOTHING_FRAMES:-_SMOOTHING_FRAMES]
        return ChannelFeatures(levels, is_speech, np.concatenate(self._fingerprints)[: len(is_speech)])

    def _compute_fingerprints(self, frames: Samples) -> NDArray[np.uint32]:
        """A bit is whether a band's level rose by more than its neighbor's, which no gain or equalizer changes."""
        spectra = np.abs(np.fft.rfft(frames * np.hanning(HOP_LENGTH))[:, _FINGERPRINT_BINS]) ** 2
        powers = np.concatenate([self._band_powers, spectra.reshape(len(frames), _FINGERPRINT_BITS + 1, -1).sum(2)])
        self._band_powers = powers[len(frames) :]
        slopes = np.diff(np.log(sliding_window_view(powers, _FINGERPRINT_FRAMES, 0).sum(2) + SILENCE_RMS**2))
        bits = slopes[_FINGERPRINT_FRAMES:] > slopes[:-_FINGERPRINT_FRAMES]
        return np.packbits(bits).view(np.uint32)


class _Leakage(NamedTuple):
    delay_frames: int
    gain_db: float


class ChannelAnalysis:
    """Compares the channels that `meters` measured. `active_channels` are the indices of those with speech."""

    def __init__(self, meters: Iterable[ChannelMeter]) -> None:
        all_features = enumerate(meter.finish() for meter in meters)
        self._features = {channel: features for channel, features in all_features if features.is_speech.any()}
        self.active_channels = list(self._features)
        self._is_loud: dict[int, BoolArray] = {}
        peaks_db = {}
        for channel, (levels, is_speech, _) in self._features.items():
            peaks_db[channel] = compute_percentile(levels[is_speech], 98)
            self._is_loud[channel] = is_speech & (levels >= peaks_db[channel] - _LOUD_RANGE_DB)
        pairs = permutations(self.active_channels, 2)  # (source, target)
        self._leakages = {pair: leakage for pair in pairs if (leakage := self._estimate_leakage(*pair))}
        self._offsets_db: dict[tuple[int, int], float] = {}  # the target's recording gain, relative to the source's
        by_level = sorted(peaks_db, key=lambda channel: round((max(peaks_db.values()) - peaks_db[channel]) / 6))
        for primary, secondary in combinations(by_level, 2):
            forward, backward = self._leakages.get((primary, secondary)), self._leakages.get((secondary, primary))
            if forward and backward:
                offset_db = (forward.gain_db - backward.gain_db) / 2
                self._offsets_db |= {(primary, secondary): offset_db, (secondary, primary): -offset_db}
                # Copies of one signal would mute each other, so the louder, or else the first, keeps the speech.
                gain_db = min(backward.gain_db, -forward.gain_db - 2 * _LEAKAGE_MARGIN_DB)
                self._leakages[secondary, primary] = backward._replace(gain_db=gain_db)

    def has_separate_speakers(self) -> bool:
        """Whether at least two channels plainly carry different speakers."""
        masks = [self._find_dominant_frames(channel) for channel in self.active_channels]
        masks = [mask for mask in masks if mask.sum() >= _MIN_DOMINANT_SECONDS * FRAME_RATE]
        if len(masks) < 2:
            return False
        min_ratio = _MIN_DOMINANT_RATIO if self._leakages else _MIN_DOMINANT_RATIO_WITHOUT_LEAKAGE
        return bool(np.any(masks, 0).sum() >= min_ratio * np.any([*self._is_loud.values()], 0).sum())

    def find_crosstalk(self, channel: int) -> BoolArray:
        """Return whether each frame [frames] of the active `channel` holds only the leakage of other channels."""
        levels, is_speech, _ = self._features[channel]
        is_leakage = np.zeros(len(levels), bool)
        for source in set(self.active_channels) - {channel}:
            is_leakage |= self._find_intermittent_leakage(source, channel)
        for (source, target), (delay_frames, gain_db) in self._leakages.items():
            if target == channel:
                leakage_levels = _delay(self._compute_envelope(source), delay_frames) + gain_db
                is_leakage |= levels < leakage_levels + _LEAKAGE_MARGIN_DB
        is_audible = levels > compute_percentile(levels, 5) + _NOISE_MARGIN_DB
        is_own = is_audible & ~is_leakage & _dilate(is_speech, _VAD_PADDING_FRAMES)
        is_own = _dilate(_erode(is_own, _MIN_RUN_FRAMES // 2), _MIN_RUN_FRAMES // 2)
        is_own = _erode(_dilate(is_own, _MAX_GAP_FRAMES // 2 + _PADDING_FRAMES), _MAX_GAP_FRAMES // 2)
        return _dilate(is_leakage & is_audible, _MAX_GAP_FRAMES) & ~is_own

    def _estimate_leakage(self, source: int, target: int) -> _Leakage | None:
        """The target never falls far below the leakage, so the true delay maximizes a low percentile of the gain.

        Simultaneous speech and noise also set such a floor, but their fingerprints agree only at chance level.
        """
        frames = np.flatnonzero(self._is_loud[source])
        source_features, target_features = self._features[source], self._features[target]

        def compute_gains(delay: int) -> FloatArray:
            return target_features.levels.take(frames + delay, mode="clip") - source_features.levels[frames]

        floors_db = [compute_percentile(compute_gains(d), _LEAKAGE_PERCENTILE) for d in range(_MAX_DELAY_FRAMES + 1)]
        delay, gain_db = int(np.argmax(floors_db)), max(floors_db)
        frames = frames[compute_gains(delay) < gain_db + _LEAKAGE_MARGIN_DB]
        target_fingerprints = (
            target_features.fingerprints.take(frames + shift, mode="clip") for shift in range(delay - 2, delay + 2)
        )
        error_count = min(
            np.bitwise_count(x ^ source_features.fingerprints[frames]).mean() for x in target_fingerprints
        )
        min_agreement = _MIN_AGREEMENT + _AGREEMENT_MARGIN / np.sqrt(len(frames))
        return _Leakage(delay, gain_db) if 1 - error_count / _FINGERPRINT_BITS >= min_agreement else None

    def _find_intermittent_leakage(self, source: int, target: int) -> BoolArray:
        """Frames in which `target` is a faint copy of `source` without delay, as a joint-stereo codec leaves."""
        source_features, target_features = self._features[source], self._features[target]
        agreements = (
            1 - np.bitwise_count(source_features.fingerprints ^ target_features.fingerprints) / _FINGERPRINT_BITS
        )
        is_copy = _sum_windows(agreements, _COPY_RADIUS_FRAMES) >= _MIN_COPY_AGREEMENT * (2 * _COPY_RADIUS_FRAMES + 1)
        max_levels = self._compute_envelope(source) + self._offsets_db.get((source, target), 0.0) - _MIN_ATTENUATION_DB
        return _dilate(is_copy & source_features.is_speech, _MAX_GAP_FRAMES) & (target_features.levels < max_levels)

    def _compute_envelope(self, channel: int) -> FloatArray:
        """The level of `channel` with a reverberant decay after each peak."""
        levels = self._features[channel].levels
        decay = _DECAY_DB_PER_FRAME * np.arange(len(levels))
        return np.maximum.accumulate(levels + decay) - decay

    def _find_dominant_frames(self, channel: int) -> BoolArray:
        is_dominant = self._is_loud[channel] & ~self.find_crosstalk(channel)
        for other in set(self.active_channels) - {channel}:
            differences_db = self._features[channel].levels - self._features[other].levels
            is_dominant &= differences_db >= self._offsets_db.get((other, channel), 0.0) + _DOMINANCE_DB
        return is_dominant


def mute_frames(blocks: Iterable[Samples], is_muted: BoolArray) -> Iterator[Samples]:
    """Yield the 16 kHz `blocks` of one channel with the frames of `is_muted` [frames] faded to zero."""
    offset = 0
    for block in blocks:
        positions = (offset + np.arange(len(block))) / HOP_LENGTH
        frames = np.arange(offset // HOP_LENGTH, (offset + len(block)) // HOP_LENGTH + 2)
        yield block * np.interp(positions, frames, ~is_muted.take(frames, mode="clip")).astype(np.float32)
        offset += len(block)


def _delay(levels: FloatArray, frame_count: int) -> FloatArray:
    return np.pad(levels, (frame_count, 0), constant_values=-np.inf)[: len(levels)]


def _sum_windows(values: np.ndarray, radius: int) -> FloatArray:
    return np.convolve(values, np.ones(2 * radius + 1, np.float32))[radius : radius + len(values)]


def _dilate(mask: BoolArray, radius: int) -> BoolArray:
    return _sum_windows(mask, radius) > 0


def _erode(mask: BoolArray, radius: int) -> BoolArray:
    return ~_dilate(~mask, radius)
