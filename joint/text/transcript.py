"""The normalised English transcript that ASR is trained on and scored against."""

import re

from joint.text.normalize import normalize
from joint.text.tags import remove_tags

_CORPUS_STYLE = re.compile(r"\s*+(?:[A-Z]++(?:'[A-Z]++)*+'?(?:\s++|$))++")


def transcript(text: str) -> str:
    """Return the spoken words of `text` as a to z, apostrophes and single spaces, without non-speech tags.

    Upper-case text without punctuation, as in LibriSpeech, is already normalised and is only lower-cased.
    """
    text = remove_tags(text)
    if not _CORPUS_STYLE.fullmatch(text):
        text = re.sub(r"[,.?!]", "", normalize(text))
    return " ".join(text.lower().split())
