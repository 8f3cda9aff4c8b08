"""Map the spoken words of a text back to its source words, such as "four dollars fifty cents" to "$4.50"."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from joint.text.language import Language
from joint.text.scripts import split_words
from joint.text.sentences import is_closing_punctuation
from joint.text.symbols import Word

_SYNC_WORDS, _MAX_BLOCK_WORDS = 3, 200  # equal words that end a differing block, and its size limit on both sides


class SourceWord(NamedTuple):
    """A word as typed, and the indices of its spoken words. The range is empty if it has nothing to pronounce."""

    text: str
    spoken_indices: range


def map_source_words(language: Language, text: str, spoken_words: Sequence[Word]) -> list[SourceWord]:
    """Split `text` into words, and partition its `spoken_words` among them.

    Normalization depends on context and keeps no offsets, so each word is normalized alone and the results are diffed.
    """
    texts = [word for token in text.split() for word in _split_token(token)]
    spoken_texts = [word.text.lower() for word in spoken_words]
    vocabulary = set(spoken_texts)

    @cache
    def normalize_word(word: str) -> list[str]:
        if (bare := word.rstrip(",.?!").lower()) in vocabulary:  # most words, which saves their normalization
            return [bare]
        return split_words(language.normalize_transcript(word)) or [""]

    isolated = [(index, word) for index, source in enumerate(texts) for word in normalize_word(source)]
    counts = [0] * len(texts)
    for old, new in _diff_words([word for _, word in isolated], spoken_texts):
        # A symbol that is silent alone, as in "10 - 20", gets the new words only if no other word was replaced.
        positions = [position for position in old if isolated[position][1]] or old or [max(old.start - 1, 0)]
        for rank in range(len(new)):
            counts[isolated[positions[rank * len(positions) // len(new)]][0]] += 1
    end = 0
    return [SourceWord(word, range(end, end := end + count)) for word, count in zip(texts, counts, strict=True)]


def _split_token(token: str) -> list[str]:
    """Split `token` around each Han or kana character. Punctuation stays attached to its word."""
    words, prefix = list[str](), ""
    for part in split_words(token):
        closing = "".join(takewhile(is_closing_punctuation, part)) if words and not prefix else ""
        if closing:
            words[-1] += closing
        prefix += part[len(closing) :]
        if any(map(str.isalnum, prefix)):
            words.append(prefix)
            prefix = ""
    return [*words[:-1], "".join(words[-1:]) + prefix]


def _diff_words(old: list[str], new: list[str]) -> Iterator[tuple[range, range]]:
    """Partition both lists into pairs of corresponding index ranges, in linear time."""
    old_start = new_start = 0
    while old_start < len(old) or new_start < len(new):
        old_end, new_end = _find_block_end(old, new, old_start, new_start)
        if old_end - old_start == new_end - new_start == 1 and old[old_start:old_end] == new[new_start:new_end]:
            yield range(old_start, old_end), range(new_start, new_end)
        else:
            # Reversed, a tie keeps the later word: "million" in "$5 million", whose "dollars" moves behind it.
            blocks = old[old_start:old_end][::-1], new[new_start:new_end][::-1]
            matcher = SequenceMatcher(None, *blocks, autojunk=False)
            for _, old_low, old_high, new_low, new_high in reversed(matcher.get_opcodes()):
                yield range(old_end - old_high, old_end - old_low), range(new_end - new_high, new_end - new_low)
        old_start, new_start = old_end, new_end


def _find_block_end(old: list[str], new: list[str], old_start: int, new_start: int) -> tuple[int, int]:
    """Return the nearest indices after the starts from which both lists agree, or at which both end."""
    if old[old_start : old_start + 1] == new[new_start : new_start + 1]:
        return old_start + 1, new_start + 1
    old_limit, new_limit = min(len(old) - old_start, _MAX_BLOCK_WORDS), min(len(new) - new_start, _MAX_BLOCK_WORDS)
    for distance in range(1, old_limit + new_limit):
        for old_count in range(max(distance - new_limit, 0), min(distance, old_limit) + 1):
            old_end, new_end = old_start + old_count, new_start + distance - old_count
            if old[old_end : old_end + _SYNC_WORDS] == new[new_end : new_end + _SYNC_WORDS]:
                return old_end, new_end
    return old_start + old_limit, new_start + new_limit
