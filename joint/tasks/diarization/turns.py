"""Speaker turns: the order of overlapping speech in a transcript, and the RTTM format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from joint.decoding.ctc import TimedWord
from joint.tasks.phrases import is_pause, is_phrase_boundary
from joint.text.sentences import split_between


class Turn(NamedTuple):
    """Speech of `speaker` from `start` to `end` seconds."""

    speaker: str
    start: float
    end: float


def merge_channels(channel_words: Iterable[Sequence[TimedWord]]) -> list[TimedWord]:
    """Merge the words of each channel by the start times of their phrases, which end at a pause or a sentence end."""
    phrases = [phrase for words in channel_words for phrase in split_between(words, is_phrase_boundary)]
    return [word for phrase in sorted(phrases, key=lambda phrase: phrase[0].start) for word in phrase]


def find_turns(words: Sequence[TimedWord]) -> list[Turn]:
    """Return the turns of the labelled `words` by start time. Turns of different speakers may overlap."""
    speaker_words = defaultdict(list)
    for word in sorted(words, key=lambda word: word.start):
        speaker_words[word.speaker or ""].append(word)
    turns = [
        Turn(speaker, group[0].start, max(word.end for word in group))
        for speaker in speaker_words
        for group in split_between(speaker_words[speaker], is_pause)
    ]
    return sorted((turn for turn in turns if turn.end > turn.start), key=lambda turn: turn.start)


def to_rttm(words: Sequence[TimedWord], file_id: str) -> str:
    """Format the turns of `words` as RTTM, one line each. Speakers with different names keep different fields."""
    turns, fields = find_turns(words), dict[str, str]()
    for speaker in dict.fromkeys(turn.speaker for turn in turns):
        field = to_rttm_field(speaker)
        while field in fields.values():
            field += "_"
        fields[speaker] = field
    return "".join(
        f"SPEAKER {to_rttm_field(file_id)} 1 {start:.3f} {end - start:.3f} <NA> <NA> {fields[speaker]} <NA> <NA>\n"
        for speaker, start, end in turns
    )


def to_rttm_field(text: str) -> str:
    """Replace the whitespace and control characters of `text`, and `;`, which starts a comment, with underscores."""
    return re.sub(r"[\s\x00-\x1f;]", "_", text) or "<NA>"
