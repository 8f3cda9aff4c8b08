"""One row of a manifest, and functions that group and subsample rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from joint.audio.io import read_duration, read_speech
from joint.audio.level import Samples
from joint.config import FRAME_RATE
from joint.text.tags import remove_tags

UNKNOWN_SPEAKER = "<unknown>"  # the speaker of every row that names none


@dataclass(frozen=True, slots=True)
class Utterance:
    """An audio file, or a segment of one. `text` may be empty. `duration`, `start` and `end` are in seconds."""

    id: str
    wav: Path
    text: str
    speaker: str
    duration: float
    start: float = 0.0  # `start` and `end` select a segment of `wav`
    end: float | None = None
    channel: int | None = None  # zero-based; None is the mix of all channels
    tagged_text: str = field(default="", compare=False)  # the manifest's text, if that has non-speech tags
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False)  # other manifest fields; read-only

    @classmethod
    def from_file(cls, id: str, wav: Path, text: str, speaker: str) -> Self:
        """Return the utterance of the whole file `wav`, with its duration rounded to 0.1 ms."""
        return cls(id, wav, text, speaker, round(read_duration(wav), 4))

    @property
    def frame_count(self) -> int:
        """Frame count from the manifest's `duration`; the decoded length may differ."""
        return int(self.duration * FRAME_RATE)

    @property
    def is_transcribed(self) -> bool:
        """Whether `text` has more than whitespace."""
        return bool(self.text.strip())

    @property
    def manifest_text(self) -> str:
        """`text` with its non-speech tags, unless it was replaced after reading."""
        return self.tagged_text if self.tagged_text and remove_tags(self.tagged_text) == self.text else self.text

    def load_audio(self) -> Samples:
        """Decode the segment to a level-normalised mono waveform [samples] at `SAMPLE_RATE`."""
        return read_speech(self.wav, self.start, self.end, self.channel)


ManifestEntry = tuple[str, Utterance | str]  # a `path:line` location, and its utterance or validation error


def sample_evenly(utterances: Sequence[Utterance], count: int | None) -> list[Utterance]:
    """Return at most `count` of `utterances`, at evenly spaced indices. None or 0 selects all."""
    count = min(count or len(utterances), len(utterances))
    return [utterances[index * len(utterances) // count] for index in range(count)]


def group_by_speaker(utterances: Sequence[Utterance]) -> dict[str, list[Utterance]]:
    """Map each speaker, in sorted order, to that speaker's `utterances`."""
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.speaker].append(utterance)
    return dict(sorted(groups.items()))


def sample_per_speaker(utterances: Sequence[Utterance], count: int) -> list[Utterance]:
    """Return at most `count` evenly spaced `utterances` of each speaker."""
    return [utterance for group in group_by_speaker(utterances).values() for utterance in sample_evenly(group, count)]


def sum_speaker_durations(utterances: Sequence[Utterance]) -> dict[str, float]:
    """Map each speaker, in sorted order, to the total seconds of that speaker's `utterances`."""
    return {speaker: sum(u.duration for u in group) for speaker, group in group_by_speaker(utterances).items()}
