"""A word n-gram model from an ARPA file, scored by KenLM."""

import gzip
import math
import re
import unicodedata
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from joint.errors import JointError
from joint.files import MAX_LINE_LENGTH, StrPath, check_size, write_text
from joint.text.ngram import END, UNKNOWN

MAX_BYTES, MAX_NGRAMS = 2**35, 10**9
_MAX_PREAMBLE_LINES = 1000

type LanguageModelState = dict[Any, float]  # log10 probability of each KenLM state, relative to the best


class LanguageModel:
    """The ARPA file at `path`. Scores are natural-log probabilities times `weight`, plus `word_bonus` per word.

    A word may have several spellings in the file, such as `the` and `The`. A word sequence gets the score
    of its most probable sequence of spellings (Viterbi).
    """

    def __init__(self, path: StrPath, weight: float = 0.5, word_bonus: float = 1.0) -> None:
        try:
            import kenlm
        except ImportError:
            raise JointError("decoding with a language model needs: pip install ufal.kenlm") from None
        self.weight, self.word_bonus = weight, word_bonus
        self.vocabulary = {UNKNOWN: [UNKNOWN]}
        for spelling in _read_unigrams(Path(path)):
            word = unicodedata.normalize("NFKC", spelling).lower().replace("’", "'")
            if word != UNKNOWN:
                self.vocabulary.setdefault(word, []).append(spelling)
        self._sorted_words = sorted(self.vocabulary)
        config = kenlm.Config()
        config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
        self._model = _load_arpa(Path(path), lambda file: kenlm.Model(str(file), config))
        self._new_state = kenlm.State

    def get_initial_state(self) -> LanguageModelState:
        """Return the state at the beginning of a sentence."""
        self._model.BeginSentenceWrite(context := self._new_state())
        return {context: 0.0}

    def score_word(self, state: LanguageModelState, word: str) -> tuple[LanguageModelState, float]:
        """Return the state after `word`, and the score of `word` given `state`."""
        next_state, log10 = self._score_spellings(state, self.vocabulary.get(word) or [UNKNOWN])
        return next_state, self.weight * math.log(10) * log10 + self.word_bonus

    def score_end(self, state: LanguageModelState) -> float:
        """Return the score of the end of the sentence given `state`."""
        return self.weight * math.log(10) * self._score_spellings(state, [END])[1]

    def _score_spellings(self, state: LanguageModelState, spellings: list[str]) -> tuple[LanguageModelState, float]:
        scores: LanguageModelState = {}
        for context, offset in state.items():
            for spelling in spellings:
                log10 = offset + self._model.BaseScore(context, spelling, next_context := self._new_state())
                scores[next_context] = max(log10, scores.get(next_context, -math.inf))
        best = max(scores.values())
        return {context: log10 - best if log10 < best else 0.0 for context, log10 in scores.items()}, best

    def has_prefix(self, prefix: str) -> bool:
        """Return whether any word in the vocabulary starts with `prefix`."""
        index = bisect_left(self._sorted_words, prefix)
        return index < len(self._sorted_words) and self._sorted_words[index].startswith(prefix)


def _load_arpa(path: Path, load_model: Callable[[Path], Any]) -> Any:
    """Load `path`, or else a normalized copy: KenLM rejects the formatting of other toolkits and of editors."""
    with suppress(OSError):
        return load_model(path)
    with TemporaryDirectory() as directory:
        write_text(copy := Path(directory, "normalized.arpa"), _read_normalized_lines(path))
        try:
            return load_model(copy)
        except OSError as error:
            cause = re.sub(r" (?:at byte|Byte:) \d+", "", str(error.__cause__).strip().splitlines()[-1])
            raise JointError(f"{path}: not a usable ARPA file: {cause}") from None


def _read_unigrams(path: Path) -> list[str]:
    lines = _read_normalized_lines(path)
    header = "\n".join(takewhile(lambda line: line != "\\1-grams:", lines))
    if sum(map(float, re.findall(r"^ngram \d+=(\d+)$", header, re.MULTILINE))) > MAX_NGRAMS:
        raise JointError(f"{path}: more than the limit of {MAX_NGRAMS:,} n-grams")
    rows = map(str.split, takewhile(lambda line: not line.startswith("\\"), lines))
    words = [row[1] for row in rows if len(row) > 1]
    if not words:
        raise JointError(f"{path}: not an ARPA file: it needs a \\data\\ and a \\1-grams: section")
    return words


def _read_normalized_lines(path: Path) -> Iterator[str]:
    """Yield the lines of `path` without the preamble and extra spaces, and with tab-separated n-gram fields."""
    order = 0
    try:
        check_size(path, MAX_BYTES)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            rows = map(str.split, iter(lambda: file.readline(MAX_LINE_LENGTH), ""))
            if ["\\data\\"] not in islice(rows, _MAX_PREAMBLE_LINES):
                return
            yield "\\data\\"
            for row in rows:
                if len(row) > order > 0:
                    yield "\t".join([row[0], " ".join(row[1 : order + 1]), *row[order + 1 :]])
                else:
                    yield (line := " ".join(row).replace("= ", "="))
                    if section := re.fullmatch(r"\\(\d)-grams:", line):
                        order = int(section[1])
    except (OSError, UnicodeError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise JointError(f"{path}: cannot read it as an ARPA file: {cause}") from None
