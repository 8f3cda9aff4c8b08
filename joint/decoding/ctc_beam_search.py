"""CTC prefix beam search with shallow fusion of a word n-gram. Out-of-vocabulary (OOV) words get a penalty."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from joint.decoding.ctc import TimedWord, build_timed_words
from joint.decoding.language_model import LanguageModel, LanguageModelState
from joint.runtime.protocol import FloatArray
from joint.text.scripts import is_single_character_word

_BEAM_SIZE, _BEAM_THRESHOLD = 32, 25.0
_TOKEN_THRESHOLD = 10.0  # prunes tokens whose log-probability is this far below the frame's maximum
# Before the language model weight. A constant penalty per word would reward merging several words into one OOV word.
_OOV_CHARACTER_PENALTY, _OOV_FREE_CHARACTERS = 2.0, 2
_OOV_HAN_PENALTY = 8.0  # a Han or kana character is always a word of its own
_BLANK, _NON_BLANK = 0, 1  # indices of a prefix's log-probabilities, by the last symbol of its paths


class _Prefix:
    """A node of the prefix tree. `word` is its incomplete last word."""

    __slots__ = ("entry_score", "frame", "lm_score", "lm_state", "oov_penalty", "parent", "token", "word")

    def __init__(
        self, lm_state: LanguageModelState, token: int, parent: "_Prefix | None" = None, frame: int = 0
    ) -> None:
        self.lm_state, self.token, self.parent, self.frame = lm_state, token, parent, frame
        self.word, self.oov_penalty, self.lm_score = "", 0.0, 0.0
        self.entry_score = -math.inf  # of the best transition into `token`, which occurred at `frame`

    def create_child(self, token: int, character: str, frame: int, lm: LanguageModel) -> "_Prefix":
        child = _Prefix(self.lm_state, token, self, frame)
        child.word, child.oov_penalty, child.lm_score = self.word, self.oov_penalty, self.lm_score
        is_whole_word = is_single_character_word(character)
        if child.word and (is_whole_word or character == " "):
            child._end_word(lm)
        if character != " ":
            child.word += character
            if child.oov_penalty or not lm.has_prefix(child.word):
                child._update_oov_penalty(lm)
        if is_whole_word:
            child._end_word(lm)
        return child

    def _update_oov_penalty(self, lm: LanguageModel) -> None:
        """Raise the penalty in `lm_score` to that of `word`, which is OOV."""
        penalty = _OOV_CHARACTER_PENALTY * max(len(self.word) - _OOV_FREE_CHARACTERS, 0)
        if is_single_character_word(self.word[0]):
            penalty = _OOV_HAN_PENALTY
        self.lm_score -= lm.weight * (penalty - self.oov_penalty)
        self.oov_penalty = penalty

    def _end_word(self, lm: LanguageModel) -> None:
        if self.word not in lm.vocabulary:
            self._update_oov_penalty(lm)
        self.lm_state, word_score = lm.score_word(self.lm_state, self.word)
        self.lm_score, self.word, self.oov_penalty = self.lm_score + word_score, "", 0.0


def decode_ctc_beam(
    log_probs: FloatArray, vocabulary: Sequence[str], lm: LanguageModel, start_frame: int = 0
) -> list[TimedWord]:
    """Return the words with the best sum of CTC and `lm` scores, with times offset by `start_frame`.

    `log_probs` is [frames, vocabulary].
    """
    space = vocabulary.index(" ")
    beam = {_Prefix(lm.get_initial_state(), space): [0.0, -math.inf]}
    for frame, row in enumerate(log_probs):
        tokens = np.flatnonzero(row > row.max() - _TOKEN_THRESHOLD)
        tokens = tokens if len(tokens) <= _BEAM_SIZE else tokens[np.argsort(-row[tokens])[:_BEAM_SIZE]]
        candidates = [*zip(tokens.tolist(), row[tokens].tolist(), strict=True)]
        children = {(prefix.parent, prefix.token): prefix for prefix in beam}
        next_beam: dict[_Prefix, list[float]] = {}
        for prefix, (blank, non_blank) in beam.items():
            total = _log_add_exp(blank, non_blank)
            for token, log_prob in candidates:
                if token == 0 or token == prefix.token == space:
                    _accumulate_path(next_beam, prefix, _BLANK, total + log_prob)
                    continue
                if token == prefix.token:
                    _accumulate_path(next_beam, prefix, _NON_BLANK, non_blank + log_prob)
                child = children.get((prefix, token)) or prefix.create_child(token, vocabulary[token], frame, lm)
                entry_score = (blank if token == prefix.token else total) + log_prob
                if entry_score > child.entry_score:
                    child.entry_score, child.frame = entry_score, frame
                _accumulate_path(next_beam, child, _NON_BLANK, entry_score)
        scores = {prefix: _log_add_exp(*paths) + prefix.lm_score for prefix, paths in next_beam.items()}
        top_k = heapq.nlargest(_BEAM_SIZE, scores, key=scores.__getitem__)
        beam = {prefix: next_beam[prefix] for prefix in top_k if scores[prefix] > scores[top_k[0]] - _BEAM_THRESHOLD}

    def compute_final_score(prefix: _Prefix) -> float:
        completed = prefix.create_child(space, " ", len(log_probs), lm) if prefix.word else prefix
        return _log_add_exp(*beam[prefix]) + completed.lm_score + lm.score_end(completed.lm_state)

    node, emissions, frame = max(beam, key=compute_final_score), [], len(log_probs)
    while node.parent:
        frame = min(frame, node.frame)
        emissions.append((frame, node.token))
        node = node.parent
    return build_timed_words(emissions[::-1], log_probs, vocabulary, start_frame)


def _accumulate_path(beam: dict[_Prefix, list[float]], prefix: _Prefix, ending: int, log_prob: float) -> None:
    if log_prob > -math.inf:
        paths = beam.setdefault(prefix, [-math.inf, -math.inf])
        paths[ending] = _log_add_exp(paths[ending], log_prob)


def _log_add_exp(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b)). At least one argument must be finite."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
