"""The options of one transcription."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from joint.config.language_codes import parse_language
from joint.decoding.language_model import LanguageModel
from joint.errors import JointError

MAX_HOTWORD_COUNT, MAX_HOTWORD_CHARACTERS = 1000, 100


class TranscriptionOptions(TypedDict, total=False):
    """The keywords of every transcription call. All but `written` need Whisper's decoder."""

    written: bool | None  # digits, capitals and punctuation; by default, on for Whisper's decoder and off for others
    language: str | None  # a code such as "de"; by default, it is detected
    translate: bool  # into English
    hotwords: str | Iterable[str] | None  # names and terms to expect; a single string is split at commas


@dataclass(frozen=True)
class DecodingOptions:
    """The checked `TranscriptionOptions`, and a language model for CTC beam search."""

    lm: LanguageModel | None = None
    written: bool | None = None
    language: str | None = None
    translate: bool = False
    hotwords: tuple[str, ...] = ()


def build_decoding_options(
    lm: LanguageModel | None,
    *,
    written: bool | None = None,
    language: str | None = None,
    translate: bool = False,
    hotwords: str | Iterable[str] | None = None,
) -> DecodingOptions:
    """Normalize the `TranscriptionOptions`."""
    return DecodingOptions(lm, written, parse_language(language), translate, _parse_hotwords(hotwords or ()))


def _parse_hotwords(hotwords: str | Iterable[str]) -> tuple[str, ...]:
    parsed: dict[str, None] = {}
    for hotword in hotwords.replace("，", ",").split(",") if isinstance(hotwords, str) else hotwords:
        if not isinstance(hotword, str) or len(hotword) > MAX_HOTWORD_CHARACTERS:
            raise JointError(f"a hotword must be text of at most {MAX_HOTWORD_CHARACTERS} characters: {hotword!r:.60}")
        if text := " ".join(hotword.encode(errors="replace").decode().split()):
            parsed[text] = None
        if len(parsed) > MAX_HOTWORD_COUNT:
            raise JointError(f"more than {MAX_HOTWORD_COUNT} hotwords")
    return (*parsed,)
