"""Word segmentation for scripts with and without spaces. Each Han or kana character counts as a word."""

import re
from collections.abc import Iterable

HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = HAN + "\u3005\u3041-\u30ff"  # and kana
_FULL_WIDTH_MARKS = "\u3001\u3002\u3008-\u3011！（），：；？"
_WORD = f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+"
_STRAY_SPACE = f"(?<=[{_UNSPACED}{_FULL_WIDTH_MARKS}]) | (?=[{_UNSPACED}{_FULL_WIDTH_MARKS}])"
# These patterns are slow to compile, so ASCII text bypasses them.


def is_single_character_word(symbol: str) -> bool:
    """Whether the CTC unit `symbol` is a whole word: a Han or kana character, or a pinyin syllable."""
    return len(symbol) > 1 or not symbol.isascii() and bool(re.match(f"[{_UNSPACED}]", symbol))


def split_words(text: str) -> list[str]:
    """Split `text` at whitespace and around each Han or kana character."""
    return text.split() if text.isascii() else re.findall(_WORD, text)


def join_words(words: Iterable[str]) -> str:
    """Join `words` with spaces, except next to a Han or kana character or full-width punctuation."""
    text = " ".join(words)
    return text if text.isascii() else re.sub(_STRAY_SPACE, "", text)
