"""The `Language` class of English."""

from collections.abc import Iterable, Iterator

from joint.text.language import Language, Symbols
from joint.text.symbols import CHARACTERS, TOKENS, Word


class English(Language):
    """Rule-based normalisation, CMUdict phonemes and fixed vocabularies. The rules are imported on first use."""

    name = "English"

    def normalize_transcript(self, text: str) -> str:
        from joint.text.transcript import transcript

        return transcript(text)

    def pronounce(self, text: str) -> list[Word]:
        from joint.text.phonemes import pronounce

        return pronounce(text)

    def split_passages(self, fragments: Iterable[str]) -> Iterator[str]:
        from joint.text.passages import passages

        return passages(fragments)

    def transliterate_parts(self, parts: Iterable[str]) -> Iterator[str]:
        from joint.text.ascii_folding import transliterate_parts

        return transliterate_parts(parts)

    def build_ctc_vocabulary(self, texts: Iterable[str]) -> Symbols:
        return CHARACTERS

    def build_token_vocabulary(self, texts: Iterable[str]) -> Symbols:
        return TOKENS
