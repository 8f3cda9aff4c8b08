"""Language-specific conversion of text to transcripts, CTC units and text encoder tokens."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace

from joint.config import LanguageConfig
from joint.text.ascii_folding import decode_escapes
from joint.text.scripts import join_words, split_words
from joint.text.symbols import BLANK, SPECIAL_TOKENS, Word
from joint.text.tags import remove_tags

Symbols = tuple[str, ...]

_MAX_WORD_TOKENS = 100  # longer words are split, since synthesis splits sentences only between words
_CLAUSE = re.compile(r"(.+?)(?:([,.?!;:、。…])(?!(?<=\d.)\d)|$)", re.DOTALL)
_CANONICAL_MARKS = {";": ",", ":": ",", "、": ",", "。": ".", "…": "."}


class Language:
    """The grapheme-based default for any language: lower case, no punctuation, and letters as phonemes."""

    name = ""  # defaults to `config.code`

    def __init__(self, config: LanguageConfig) -> None:
        self.config, self.name = config, self.name or config.code
        self._replace_pattern = _compile_alternation(config.replace, "(?!)")
        self._grapheme_pattern = _compile_alternation(config.phonemes, ".")

    def normalize_transcript(self, text: str) -> str:
        """Return `text` in the form that ASR is trained on and scored against."""
        return self._normalize_text(remove_tags(decode_escapes(text)))

    def _normalize_text(self, text: str) -> str:
        text = self._verbalize(text).replace("’", "'")
        filtered = "".join(map(_filter_character, re.sub(r"(?<!\w)'|'(?!\w)", " ", text)))
        return join_words(filtered.split())

    def text_to_units(self, text: str) -> list[str]:
        """Return the CTC units of the normalised `text`."""
        return list(self.normalize_transcript(text))

    def pronounce(self, text: str) -> list[Word]:
        """Return the words of `text`, with their tokens and following punctuation."""
        words = []
        for clause, mark in _CLAUSE.findall(unicodedata.normalize("NFKC", decode_escapes(text))):
            clause_words = [
                Word(word, tuple(tokens[start : start + _MAX_WORD_TOKENS]), "")
                for word, tokens in self._generate_phonemes(self._normalize_text(clause))
                for start in range(0, len(tokens), _MAX_WORD_TOKENS)
            ]
            if clause_words:
                words += [*clause_words[:-1], replace(clause_words[-1], mark=_CANONICAL_MARKS.get(mark, mark))]
        return words

    def split_passages(self, fragments: Iterable[str]) -> Iterator[str]:
        """Regroup streamed text `fragments` into passages that end at sentence boundaries."""
        from joint.text.passages import passages

        return passages(fragments, lambda *_: True)

    def transliterate_parts(self, parts: Iterable[str]) -> Iterator[str]:
        """Yield the `parts` of one text in a script in which `pronounce` keeps the words of each separate part."""
        return iter(parts)

    def build_ctc_vocabulary(self, texts: Iterable[str]) -> Symbols:
        """Return the CTC classes of a new model that is trained on `texts`."""
        return (BLANK, " ", *sorted({unit for text in texts for unit in self.text_to_units(text)} - {" "}))

    def build_token_vocabulary(self, texts: Iterable[str]) -> Symbols:
        """Return the text encoder tokens of a new model that is trained on `texts`."""
        tokens = {token for text in texts for word in self.pronounce(text) for token in word.phonemes}
        return (*SPECIAL_TOKENS, *sorted(tokens))

    def split_for_scoring(self, transcript: str) -> dict[str, list[str]]:
        """Map each error rate's name to the units that it counts in `transcript`. The primary metric is first."""
        return {"wer": split_words(transcript), "cer": list(transcript)}

    def _verbalize(self, text: str) -> str:
        text = unicodedata.normalize("NFKC", text)
        return self._replace_pattern.sub(lambda match: self.config.replace[match[0]], text).lower()

    def _generate_phonemes(self, transcript: str) -> Iterator[tuple[str, list[str]]]:
        for word in split_words(transcript):
            graphemes = self._grapheme_pattern.findall(word)
            yield word, [token for key in graphemes for token in self.config.phonemes.get(key, key).split()]


def _compile_alternation(keys: Iterable[str], fallback: str) -> re.Pattern[str]:
    """Compile a pattern that matches the longest of the literal `keys`, or else the pattern `fallback`."""
    return re.compile("|".join([*map(re.escape, sorted(keys, key=len, reverse=True)), fallback]))


def _filter_character(character: str) -> str:
    """Keep letters, marks, digits and apostrophes, delete format characters, and map the rest to a space."""
    category = unicodedata.category(character)
    return character if category[0] in "LMN" or character == "'" else "" if category == "Cf" else " "
