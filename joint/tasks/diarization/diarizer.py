"""Speaker diarization: embed short phrases, cluster them, and name the clusters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, product

import numpy as np

from joint.audio.level import normalize_level
from joint.audio.segments import Segment
from joint.config import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from joint.decoding.ctc import TimedWord
from joint.tasks.diarization.clustering import Phrase, cluster_speakers, compute_speaker_centroids
from joint.tasks.speakers.profile import SpeakerProfile, is_narrowband
from joint.tasks.speakers.recognition import SpeakerRecognizer, get_thresholds
from joint.tasks.speakers.scoring import compute_impostor_score, project_sides

_MIN_PAUSE_SECONDS, _MAX_PHRASE_SECONDS = 0.3, 2.5  # either one ends a phrase
_CONTEXT_SECONDS = 0.1  # audio embedded on each side of a phrase
_IMPOSTOR_P_VALUE = 0.5  # chosen on simulated wideband and telephone conversations


class Diarizer:
    """Diarize one recording, with the names of `recognizer`. It retains one embedding per phrase, and no audio.

    `speaker_count` is the number of speakers, or None to estimate it.
    """

    def __init__(self, recognizer: SpeakerRecognizer, speaker_count: int | None = None) -> None:
        self._recognizer, self._runtime, self._speaker_count = recognizer, recognizer.runtime, speaker_count
        self._thresholds, self._enrolled = get_thresholds(self._runtime), recognizer.load_enrolled_profiles()
        self._phrases: list[Phrase] = []
        self._is_narrowband: list[bool] = []
        self._word_counts: list[int] = []
        self._channels: list[int] = []

    def add_segment(self, segment: Segment, words: Sequence[TimedWord], channel: int) -> None:
        """Split the `words` of `segment`, which is from `channel`, into phrases, and embed the audio of each."""
        offset = segment.start_frame * HOP_LENGTH
        for phrase in _split_phrases(words):
            start, end = phrase[0].start, phrase[-1].end
            start_sample = max(round((start - _CONTEXT_SECONDS) * SAMPLE_RATE) - offset, 0)
            samples = segment.samples[start_sample : round((end + _CONTEXT_SECONDS) * SAMPLE_RATE) - offset]
            self._phrases.append(Phrase(self._runtime.embed_speaker(normalize_level(samples)), start, end))
            self._is_narrowband.append(is_narrowband(samples))
            self._word_counts.append(len(phrase))
            self._channels.append(channel)

    def label_words(self, use_channel_names: bool) -> dict[int, list[str]]:
        """Map each channel to the speaker name of each of its added words.

        Each of several channels is one speaker, unless `speaker_count` contradicts that. A speaker who is not enrolled
        is "speaker 1", "speaker 2", ... in order of appearance, or with `use_channel_names` is named by that channel.
        """
        if not self._phrases:
            return {}
        channel_count = len(set(self._channels))
        is_by_channel = channel_count > 1 and self._speaker_count in (None, channel_count)
        if is_by_channel:
            labels = self._channels
        else:
            labels = cluster_speakers(*self._calibrate_phrases(), self._speaker_count).tolist()
        names = self._match_enrolled_speakers(self._compute_profiles(labels)) if self._enrolled else {}
        if is_by_channel and use_channel_names:
            names = {channel: format_channel_name(channel) for channel in labels} | names
        unused_names = (name for index in count(1) if (name := f"speaker {index}") not in self._enrolled)
        for _, label in sorted(zip((phrase.start for phrase in self._phrases), labels, strict=True)):
            if label not in names:
                names[label] = next(unused_names)
        word_names = defaultdict[int, list[str]](list)
        for channel, label, word_count in zip(self._channels, labels, self._word_counts, strict=True):
            word_names[channel] += [names[label]] * word_count
        return word_names

    def _calibrate_phrases(self) -> tuple[list[Phrase], float]:
        """Return the phrases to cluster, and the typical cosine of different speakers.

        A calibration removes the channel's part of the embeddings, which makes all parties of a call similar.
        """
        if not (calibration := self._recognizer.calibration):
            return self._phrases, self._thresholds.verify
        is_telephone = bool(np.mean(self._is_narrowband) >= 0.5)
        sides = [[SpeakerProfile(phrase.embedding, _MAX_PHRASE_SECONDS, is_telephone)] for phrase in self._phrases]
        vectors = project_sides(calibration.projection, sides).vectors
        phrases = [phrase._replace(embedding=vector) for phrase, vector in zip(self._phrases, vectors, strict=True)]
        return phrases, compute_impostor_score(calibration, sides[0], _IMPOSTOR_P_VALUE)

    def _compute_profiles(self, labels: Sequence[int]) -> dict[int, SpeakerProfile]:
        """Pool the phrases of each of `labels` [phrases]."""
        seconds, profiles = np.array([phrase.end - phrase.start for phrase in self._phrases]).clip(1 / FRAME_RATE), {}
        for label, centroid in compute_speaker_centroids(self._phrases, labels).items():
            weights = seconds * np.equal(labels, label)
            narrowband_ratio = np.average(self._is_narrowband, weights=weights)
            profiles[label] = SpeakerProfile(centroid, float(weights.sum()), bool(narrowband_ratio >= 0.5))
        return profiles

    def _match_enrolled_speakers(self, profiles: dict[int, SpeakerProfile]) -> dict[int, str]:
        """Match cluster labels to enrolled names one-to-one, greedily in order of descending margin."""
        names: dict[int, str] = {}
        matches = self._recognizer.match_speakers([[x] for x in profiles.values()], [*self._enrolled.values()])
        candidates = zip(matches.margins.flat, matches.cosines.flat, product(profiles, self._enrolled), strict=True)
        for margin, _, (label, name) in sorted(candidates, reverse=True):
            if margin >= 0 and label not in names and name not in names.values():
                names[label] = name
        return names


def format_channel_name(channel: int) -> str:
    """Return the speaker label of the zero-based `channel`."""
    return f"channel {channel}"


def _split_phrases(words: Sequence[TimedWord]) -> Iterator[Sequence[TimedWord]]:
    """Split `words` recursively at the widest gap, until no phrase contains a pause or exceeds the maximum duration."""
    if len(words) > 1:
        gap, index = max((words[index].start - words[index - 1].end, index) for index in range(1, len(words)))
        if gap >= _MIN_PAUSE_SECONDS or words[-1].end - words[0].start > _MAX_PHRASE_SECONDS:
            yield from _split_phrases(words[:index])
            yield from _split_phrases(words[index:])
            return
    if words:
        yield words
