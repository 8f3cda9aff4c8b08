"""Text-to-speech synthesis, and text to the shared embedding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import chain

import numpy as np

from joint.errors import JointError
from joint.files import StrPath
from joint.runtime.protocol import FloatArray, Runtime
from joint.runtime.voice import Voice
from joint.tasks.render import check_output_rate, check_pitch_shift
from joint.tasks.synthesis.passage import Passage, pronounce_blocks
from joint.tasks.synthesis.sentence import MAX_SPEED, MIN_SPEED, Prosody, embed_sentence, resolve_prosody
from joint.tasks.synthesis.speech import Speech
from joint.tasks.synthesis.timeline import Timeline
from joint.text.language import Language
from joint.text.languages import get_language
from joint.text.script.blocks import parse_fragments, parse_text, split_long_blocks
from joint.text.script.runs import Block
from joint.text.script.style import Style, VoiceRequest
from joint.text.sentences import sentences
from joint.text.symbols import Word

MAX_CHARACTERS = 1_000_000
_EMPTY_TEXT_MESSAGE = "there is nothing to speak: the text has no {} words or numbers"

type LexiconSource = StrPath | Mapping[str, str] | None


def synthesize_speech(
    runtime: Runtime,
    text: str | Iterable[str],
    voice: Voice,
    speed: float,
    pitch: float,
    *,
    sample_rate: int,
    lexicon: LexiconSource,
    find_voice: Callable[[VoiceRequest], Voice],
) -> Iterator[Speech]:
    """Return a chunk per sentence and pause of `text`, which is plain text, Markdown or SSML.

    `speed` is a rate factor, `pitch` a shift in semitones, and `find_voice` resolves SSML's `voice` elements.
    Arguments are validated before iteration starts. An iterable `text` may be split at any character, and is consumed
    only as far as the next sentence requires.
    """
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise JointError(f"speed must be between {MIN_SPEED:g} and {MAX_SPEED:g}, not {speed:g}")
    check_pitch_shift(pitch)
    check_output_rate(sample_rate)
    language, find_voice = get_language(runtime.info.config.language), cache(find_voice)

    @lru_cache
    def get_prosody(style: Style) -> Prosody:
        return resolve_prosody(style, find_voice(style.voice) if style.voice else voice, speed, pitch)

    blocks: Iterable[Block]
    if isinstance(text, str):
        _check_text_length(text)
        blocks = parse_text(text, language)
        for run in chain.from_iterable(block.runs for block in blocks):
            get_prosody(run.style)  # raises for an unknown voice
        blocks = split_long_blocks(blocks, language)
    else:
        blocks = parse_fragments(text, language)
    if lexicon is not None:
        from joint.text.script.user_lexicon import UserLexicon

        blocks = map(UserLexicon(lexicon, language).apply_entries, blocks)
    passages = _require_speech(pronounce_blocks(blocks, language), language)
    if isinstance(text, str):
        passages = chain([next(passages)], passages)  # raises for a text with nothing to speak
    timeline = Timeline(runtime, get_prosody, int(sample_rate))
    return (chunk for passage in passages for chunk in timeline.synthesize_passage(passage))


def embed_text(runtime: Runtime, text: str, voice: Voice) -> FloatArray:
    """Return the shared embedding [frames, dim] of `text`, with the durations predicted for `voice`."""
    word_lists = sentences(phonemize_text(runtime, text))
    return np.concatenate([embed_sentence(runtime, words, [Prosody(voice)] * len(words), {}).z for words in word_lists])


def phonemize_text(runtime: Runtime, text: str) -> list[Word]:
    """Return the words of `text` with their phonemes. Raise `JointError` if it has none or exceeds `MAX_CHARACTERS`."""
    _check_text_length(text)
    language = get_language(runtime.info.config.language)
    if not (words := language.pronounce(text)):
        raise JointError(_EMPTY_TEXT_MESSAGE.format(language.name))
    return words


def _check_text_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise JointError(f"the text is longer than the limit of {MAX_CHARACTERS:,} characters")


def _require_speech(passages: Iterable[Passage], language: Language) -> Iterator[Passage]:
    """Yield the `passages` that give audio, and raise `JointError` at the end if none did."""
    is_empty = True
    for passage in passages:
        if passage.words or sum(passage.breaks.values()) >= 0.001:
            is_empty = False
            yield passage
    if is_empty:
        raise JointError(_EMPTY_TEXT_MESSAGE.format(language.name))
