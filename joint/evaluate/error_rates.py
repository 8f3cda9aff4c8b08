"""Word and character error rates (WER, CER), and the text normalizations for scoring."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jiwer
from rapidfuzz.distance import Levenshtein

from joint.config import MANDARIN, LanguageConfig
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.text.language import Language
from joint.text.languages import get_language
from joint.text.tags import remove_tags
from joint.text.transcript import transcript

_TAG = re.compile(r"\[[^\[\]]*\]")  # [noise], or a speaker label from `joint asr --speakers`


def _normalize_spoken(text: str) -> str:
    """Lowercase all-caps `text` first: `transcript` does not expand it, and scores must not depend on case."""
    text = _TAG.sub(" ", text)
    return transcript(text.lower() if text.isupper() else text)


def _normalize_basic(text: str) -> str:
    text = re.sub(r"(?<=\w)['’](?=\w)", "", unicodedata.normalize("NFKC", _TAG.sub(" ", text)).casefold())
    return "".join(" " if unicodedata.category(character).startswith("P") else character for character in text)


def _normalize_mandarin(text: str) -> str:
    language = get_language(LanguageConfig(MANDARIN))
    return " ".join(language.split_for_scoring(language.normalize_transcript(_TAG.sub(" ", text)))["cer"])


@cache
def load_whisper_normalizer() -> Any:
    """Return Whisper's English text normalizer, a function from text to text."""
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


_NORMALIZATIONS: dict[str, tuple[str, Callable[[str], str]]] = {
    "spoken": ("English as spoken: lower case, figures as words, no punctuation or [tags]", _normalize_spoken),
    "basic": ("lower case, no punctuation or [tags]", _normalize_basic),
    "mandarin": ("as Mandarin models learn it: figures as characters, no punctuation or spaces", _normalize_mandarin),
    "whisper": ("Whisper's English normaliser", lambda text: load_whisper_normalizer()(text)),
    "none": ("words exactly as written, without non-speech tags", str),
}


def count_errors(language: Language, reference: str, hypothesis: str) -> dict[str, tuple[int, int]]:
    """Return (edit distance, length of `reference`) for each of the metrics of `language`."""
    references, hypotheses = language.split_for_scoring(reference), language.split_for_scoring(hypothesis)
    return {name: (Levenshtein.distance(units, hypotheses[name]), len(units)) for name, units in references.items()}


def compute_error_rates(language: Language, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
    """Return corpus-level error rates in percent. The first is the primary metric of `language`."""
    rows = [count_errors(language, *pair) for pair in zip(references, hypotheses, strict=True)]
    return {
        name: 100 * sum(row[name][0] for row in rows) / max(sum(row[name][1] for row in rows), 1) for name in rows[0]
    }


def score_hypotheses(utterances: Sequence[Utterance], hypotheses: Sequence[str], normalization: str) -> dict[str, Any]:
    """Return corpus-level error counts, and rates in percent, after applying `normalization` to both sides."""
    description, normalize = _NORMALIZATIONS[normalization]
    references, hypotheses = (
        [" ".join(normalize(remove_tags(text)).split()) for text in texts]
        for texts in ([utterance.text for utterance in utterances], hypotheses)
    )
    if 2 * references.count("") > len(references):
        raise JointError(
            f"--normalize {normalization} leaves no words of {utterances[references.index('')].id!r} and most "
            "other transcripts in the manifest: for other languages, use --normalize basic or mandarin"
        )
    alignment = jiwer.process_words(references, hypotheses)
    by_character = normalization == "mandarin"  # which separates characters by spaces
    rates = {"cer": alignment.wer} if by_character else {"wer": alignment.wer, "cer": jiwer.cer(references, hypotheses)}
    unit_count = sum(map(len, alignment.references))
    return {
        "data": {"utterances": len(references), "characters" if by_character else "words": unit_count},
        "asr": {name: round(100 * rate, 2) for name, rate in rates.items()},
        "errors": {name: getattr(alignment, name) for name in ("substitutions", "deletions", "insertions")},
        "normalization": {normalization: description},
    }


def format_error_rates(results: dict[str, Any]) -> str:
    """Format the `results` of `score_hypotheses` as aligned text, one metric per line."""
    return "\n".join(
        f"{group:<14} {name:<14} {f'{value:.2f} %' if group == 'asr' else value}"
        for group, metrics in results.items()
        for name, value in metrics.items()
    )
