"""Mandarin: characters or toned pinyin as CTC units, pinyin as tokens, and CER as the metric."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from joint.text.language import Language, Symbols
from joint.text.scripts import HAN, split_words
from joint.text.symbols import SPECIAL_TOKENS
from joint.text.zh.numbers import verbalize_numbers

_INITIALS = "zh ch sh b p m f d t n l g k h j q x r z c s y w"
_FINALS = (
    "a ai an ang ao e ei en eng er i ia ian iang iao ie in ing iong iu o ong ou u ua uai uan uang ue ui un "
    "uo v ve m n ng"
)
_SYLLABLE = re.compile(f"({_INITIALS.replace(' ', '|')})?((?:{_FINALS.replace(' ', '|')})[1-5])")
_HAN_RUN_OR_CHARACTER = re.compile(f"([{HAN}]+)|(.)")
_COMMON_ROWS = range(0xB0, 0xD8)  # GB 2312's rows of its 3,755 common characters


class Mandarin(Language):
    """Number verbalisation, and pinyin from pypinyin. Each Latin letter is a CTC unit and a token."""

    name = "Chinese"

    def text_to_units(self, text: str) -> list[str]:
        transcript = self.normalize_transcript(text)
        return _convert_to_pinyin(transcript) if self.config.units == "pinyin" else list(transcript)

    def build_token_vocabulary(self, texts: Iterable[str]) -> Symbols:
        finals = (final + tone for final in _FINALS.split() for tone in "12345")
        return (*SPECIAL_TOKENS, *_INITIALS.split(), *finals, *string.ascii_uppercase)

    def split_for_scoring(self, transcript: str) -> dict[str, list[str]]:
        return {"cer": list(transcript.replace(" ", ""))}

    def build_lexicon(self, texts: Iterable[str]) -> dict[str, str]:
        """Map each syllable of `texts` to its characters there by decreasing frequency, then to other common ones."""
        counts = defaultdict[str, Counter[str]](Counter)
        for transcript in map(self.normalize_transcript, texts):
            for character, syllable in zip(transcript, _convert_to_pinyin(transcript), strict=True):
                counts[syllable][character] += 1
        codes = bytes(byte for row in _COMMON_ROWS for cell in range(0xA1, 0xFF) for byte in (row, cell))
        for character in codes.decode("gb2312", "ignore"):
            if (syllable := _convert_to_pinyin(character)[0]) in counts:
                counts[syllable][character] += 0
        return {
            syllable: "".join(character for character, _ in frequencies.most_common())
            for syllable, frequencies in sorted(counts.items())
            if len(syllable) > 1
        }

    def _verbalize(self, text: str) -> str:
        return verbalize_numbers(super()._verbalize(text)).replace("〇", "零")

    def _generate_phonemes(self, transcript: str) -> Iterator[tuple[str, list[str]]]:
        syllables = (syllable for syllable in _convert_to_pinyin(transcript) if syllable != " ")
        for word in split_words(transcript):
            word_syllables = [next(syllables) for _ in word]
            parts = _SYLLABLE.fullmatch(word_syllables[0])
            letters = [letter.upper() for letter in word if letter in string.ascii_lowercase]
            yield word, [*filter(None, parts.groups())] if parts else letters


def _convert_to_pinyin(transcript: str) -> list[str]:
    """Return the toned syllable of each character, with 5 for the neutral tone. Other characters are unchanged."""
    from pypinyin import Style, lazy_pinyin

    syllables: list[str] = []
    for han, other in _HAN_RUN_OR_CHARACTER.findall(transcript):
        pinyin = lazy_pinyin(han, Style.TONE3, neutral_tone_with_five=True, errors=list)
        syllables += [item if item.isascii() else character for item, character in zip(pinyin, han, strict=True)]
        syllables.extend(other)
    return syllables
