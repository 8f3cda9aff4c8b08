"""Speaker enrollment, verification and open-set identification."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from joint.audio.io import AudioSource
from joint.errors import JointError
from joint.names import normalize_name
from joint.runtime.protocol import FloatArray, Runtime
from joint.storage.model_directory import Thresholds
from joint.storage.speaker_calibration import SpeakerCalibration
from joint.storage.voice_store import UNKNOWN_SPEAKER, VoiceStore
from joint.tasks.speakers.calibration_files import load_calibration
from joint.tasks.speakers.profile import PROFILE_VERSION, SpeakerProfile, compute_profile
from joint.tasks.speakers.scoring import MAX_P_VALUE, Side, compute_p_values, correct_p_values
from joint.tasks.voices import compute_speaker_embedding, decode_flac, encode_flac, read_voice_sample


@dataclass(frozen=True)
class IdentificationResult:
    """The best match's `name`, or "unknown" if it is rejected, and its mean cosine `score`.

    `p_value` is the probability that an impostor matches some enrolled speaker so well; None if a cosine decided.
    """

    name: str
    score: float
    p_value: float | None = None


@dataclass(frozen=True)
class VerificationResult:
    """Whether two recordings have the `same` speaker, which is also the truth value, and their cosine `score`.

    `p_value` is the probability that two different speakers match so well; None if a cosine decided.
    """

    same: bool
    score: float
    p_value: float | None = None

    def __bool__(self) -> bool:
        return self.same


class Matches(NamedTuple):
    """Matrices [probes, enrolled]. A higher margin is a better match, and one of at least 0 is accepted."""

    margins: np.ndarray
    cosines: FloatArray
    p_values: np.ndarray | None

    def get_p_value(self, index: int) -> float | None:
        """Return the p-value of the first probe and the enrolled speaker `index`, if scoring was calibrated."""
        return None if self.p_values is None else float(self.p_values[0, index])


class SpeakerRecognizer:
    """Decides by the calibration of `store` or of the model. Without one, or given a `threshold`, by the cosine."""

    def __init__(self, runtime: Runtime, store: VoiceStore) -> None:
        self.runtime, self.store = runtime, store

    @cached_property
    def calibration(self) -> SpeakerCalibration | None:
        """The calibration in effect, which is read on first use."""
        return load_calibration(self.runtime.directory, self.store)

    def verify_speakers(self, first: AudioSource, second: AudioSource, threshold: float | None) -> VerificationResult:
        """Decide whether `first` and `second` have one speaker. `threshold` is a minimum cosine."""
        probe, enrolled = ([compute_profile(self.runtime, read_voice_sample(source))] for source in (first, second))
        matches = self.match_speakers([probe], [enrolled], threshold, is_verification=True)
        return VerificationResult(
            bool(matches.margins[0, 0] >= 0), float(matches.cosines[0, 0]), matches.get_p_value(0)
        )

    def identify_speaker(self, source: AudioSource, threshold: float | None) -> IdentificationResult:
        """Find the enrolled speaker who best matches `source`. `threshold` is a minimum mean cosine."""
        probe, enrolled = [compute_profile(self.runtime, read_voice_sample(source))], self.load_enrolled_profiles()
        if not enrolled and self.store.count_recordings():
            raise JointError(f"{self.store.path}: every recording is damaged: enroll the speakers again")
        if not enrolled:
            raise JointError(f"nobody is enrolled in {self.store.path}: use `joint speaker enroll NAME FILE` first")
        matches = self.match_speakers([probe], [*enrolled.values()], threshold)
        index = int(np.lexsort((matches.cosines[0], matches.margins[0]))[-1])  # p-values saturate at both ends
        name = [*enrolled][index] if matches.margins[0, index] >= 0 else UNKNOWN_SPEAKER
        return IdentificationResult(name, float(matches.cosines[0, index]), matches.get_p_value(index))

    def match_speakers(
        self,
        probes: Sequence[Side],
        enrolled: Sequence[Side],
        threshold: float | None = None,
        is_verification: bool = False,
    ) -> Matches:
        """Score each of `probes` against each of `enrolled`, as one search, or with `is_verification` pair by pair."""
        cosines = _compute_centroids(probes) @ _compute_centroids(enrolled).T
        if threshold is None and self.calibration:
            p_values = compute_p_values(self.calibration, probes, enrolled)
            search_p_values = p_values if is_verification else correct_p_values(p_values)
            return Matches(np.log(MAX_P_VALUE / search_p_values), cosines, search_p_values)
        if threshold is None:
            thresholds = get_thresholds(self.runtime)
            threshold = thresholds.verify if is_verification else thresholds.identify
        return Matches(cosines.astype(np.float64) - threshold, cosines, None)

    def load_enrolled_profiles(self) -> dict[str, list[SpeakerProfile]]:
        """Return the profile of each recording in the store, by speaker."""
        vectors = self.store.load_embeddings(
            f"{self.runtime.fingerprint}+profile{PROFILE_VERSION}",
            lambda flac: compute_profile(self.runtime, decode_flac(flac)).to_vector(),
        )
        return {name: [*map(SpeakerProfile.from_vector, rows)] for name, rows in vectors.items()}


def embed_speaker(runtime: Runtime, source: AudioSource) -> FloatArray:
    """Return the unit-norm speaker embedding [embedding_dim] of `source`."""
    return compute_speaker_embedding(runtime, read_voice_sample(source))


def enroll_speaker(
    store: VoiceStore, name: str, recordings: Sequence[AudioSource], builtin_voices: Iterable[str]
) -> None:
    """Add `recordings` of speaker `name` to `store` in one transaction.

    `name` must not be one of `builtin_voices`: it would shadow that voice.
    """
    if normalize_name(name) in map(normalize_name, builtin_voices):
        raise JointError(f"{name!r} is the name of a built-in voice: enroll the speaker under another name")
    if not recordings:
        raise JointError(f"enrolling {name!r} takes at least one recording")
    store.add_recordings(name, [encode_flac(read_voice_sample(source)) for source in recordings])


def get_thresholds(runtime: Runtime) -> Thresholds:
    """Return the model's cosine thresholds, or raise `JointError` if it has none."""
    if runtime.info.thresholds is None:
        raise JointError("this model was validated on too few speakers to calibrate a threshold: give one")
    return runtime.info.thresholds


def _compute_centroids(sides: Iterable[Side]) -> FloatArray:
    """The mean embeddings [sides, embedding_dim] are unnormalized, so a dot product is a mean cosine."""
    return np.stack([np.mean([profile.embedding for profile in side], 0) for side in sides])
