"""Format timed words as SubRip and WebVTT subtitles."""

import html
import re
from collections.abc import Iterator, Sequence
from unicodedata import east_asian_width

from joint.decoding.ctc import Span, TimedWord
from joint.tasks.phrases import is_phrase_boundary
from joint.text.en.abbreviations import is_abbreviation_inside_sentence
from joint.text.scripts import join_words
from joint.text.sentences import ends_clause, is_closing_punctuation, split_between
from joint.text.written import is_bound_pair

_MAX_LINE_COLUMNS, _MAX_LABEL_CHARACTERS = 42, 30
_MAX_CUE_SECONDS, _END_PADDING_SECONDS = 6.0, 0.3
_MIN_CUE_SECONDS, _TIMESTAMP_RESOLUTION_SECONDS = 1.0, 0.001
# SubRip has no escape syntax, so markup characters are replaced by their full-width forms.
_SRT_MARKUP = str.maketrans("<>{}\\", "＜＞｛｝＼")

type Cue = Sequence[Span]


def to_srt(words: Sequence[Span]) -> str:
    """Format `words` as SubRip, with the speaker's name before the text of each cue."""
    return "\n".join(
        f"{index}\n{timing}\n{_wrap_text(cue, _format_label(cue)).translate(_SRT_MARKUP)}\n"
        for index, (timing, cue) in enumerate(_format_timings(cues(words), ","), 1)
    )


def to_vtt(words: Sequence[Span]) -> str:
    """Format `words` as WebVTT, with the speaker's name in the voice tag of each cue."""
    blocks = ["WEBVTT\n"]
    for timing, cue in _format_timings(cues(words), "."):
        voice_tag = f"<v {html.escape(name, quote=False)}>" if (name := _get_speaker_name(cue)) else ""
        blocks.append(f"{timing}\n{voice_tag}{html.escape(_wrap_text(cue), quote=False)}\n")
    return "\n".join(blocks)


def cues[Word: Span](words: Sequence[Word]) -> list[list[Word]]:
    """Group `words` into cues of at most two lines and 6 s that span no sentence end, pause or speaker change.

    Cues are sorted by start time, and overlap where speakers do.
    """
    all_cues = [cue for group in split_between(words, _is_cue_boundary) for cue in _split_to_fit(group)]
    return sorted(all_cues, key=lambda cue: cue[0].start)


def _is_cue_boundary(word: Span, next_word: Span) -> bool:
    return is_phrase_boundary(word, next_word) or _get_speaker(word) != _get_speaker(next_word)


def _split_to_fit[Word: Span](cue: list[Word]) -> list[list[Word]]:
    """Bisect `cue` recursively, at a long gap or a comma near its middle, until each part is within the limits."""
    word_count = len(cue)
    is_short = word_count <= _MAX_LINE_COLUMNS and cue[-1].end - cue[0].start <= _MAX_CUE_SECONDS
    lines = _wrap_text(cue, _format_label(cue)).split("\n") if is_short else []
    if word_count == 1 or (lines and max(map(_count_columns, lines)) <= _MAX_LINE_COLUMNS):
        return [cue]

    def score_split(index: int) -> float:
        word, next_word = cue[index - 1], cue[index]
        is_bound = is_bound_pair(word.text.lower(), next_word.text.lower())
        is_attached = is_closing_punctuation(next_word.text) or is_abbreviation_inside_sentence(
            word.text, next_word.text
        )
        punctuation_score = -1.0 if is_attached else 0.3 if ends_clause(word.text) else -0.2 * is_bound
        return next_word.start - word.end + punctuation_score - 0.5 * abs(index / word_count - 0.5)

    index = max(range(max(word_count // 4, 1), min(word_count * 3 // 4 + 1, word_count)), key=score_split)
    return _split_to_fit(cue[:index]) + _split_to_fit(cue[index:])


def _wrap_text(cue: Cue, label: str = "") -> str:
    """Return `label` and the text of `cue` as one line, or as the two lines closest in length."""
    text = label + join_words(word.text for word in cue)
    if _count_columns(text) <= _MAX_LINE_COLUMNS:
        return text
    word_ends = [
        len(label + join_words(word.text for word in cue[:index]))
        for index in range(1, len(cue))
        if not is_closing_punctuation(cue[index].text)
    ]
    spaces = (space.start() for space in re.finditer(" (?=(\\S+))", text) if not is_closing_punctuation(space[1]))
    line_end = min(
        [*spaces, *word_ends],
        key=lambda index: max(_count_columns(text[:index]), _count_columns(text[index:].lstrip())),
        default=len(text) // 2,
    )
    return f"{text[:line_end]}\n{text[line_end:].lstrip()}"


def _count_columns(text: str) -> int:
    """Return the display width of `text`: a full-width character takes two columns."""
    return len(text) if text.isascii() else sum(1 + (east_asian_width(character) in ("W", "F")) for character in text)


def _get_speaker(word: Span) -> str | None:
    return word.speaker if isinstance(word, TimedWord) else None


def _get_speaker_name(cue: Cue) -> str:
    return " ".join((_get_speaker(cue[0]) or "").split())


def _format_label(cue: Cue) -> str:
    name = _get_speaker_name(cue)
    return name and f"{name if len(name) <= _MAX_LABEL_CHARACTERS else name[: _MAX_LABEL_CHARACTERS - 1] + '…'}: "


def _format_timings(all_cues: Sequence[Cue], decimal_mark: str) -> Iterator[tuple[str, Cue]]:
    """Yield each cue with its timing line. Its end is padded, but not beyond the start of the next cue, unless that
    is another speaker's and interrupts it.

    Both formats require a positive duration, which words that alignment did not find lack.
    """
    speaker_ends: dict[str | None, float] = {}
    for index, cue in enumerate(all_cues, 1):
        speaker = _get_speaker(cue[0])
        start = max(round(cue[0].start, 3), speaker_ends.get(speaker, 0.0))
        padded_end = max(cue[-1].end + _END_PADDING_SECONDS, start + _MIN_CUE_SECONDS)
        later_words = (all_cues[later_index][0] for later_index in range(index, len(all_cues)))
        next_starts = (word.start for word in later_words if word.start >= cue[-1].end or _get_speaker(word) == speaker)
        end = round(min(padded_end, next(next_starts, padded_end)), 3)
        end = speaker_ends[speaker] = max(end, start + _TIMESTAMP_RESOLUTION_SECONDS)
        yield f"{_format_timestamp(start, decimal_mark)} --> {_format_timestamp(end, decimal_mark)}", cue


def _format_timestamp(time_seconds: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time_seconds * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"
