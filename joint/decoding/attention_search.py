"""Attention beam search, optionally with CTC prefix scores (Watanabe et al., 2017).

Token 0 is the CTC blank, and the model's own attention decoder's start and end of sequence (EOS).
"""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from joint.runtime.protocol import EncoderOutput, FloatArray, Runtime

type DoubleArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type Hypothesis = list[tuple[int, float]]  # each token, with its attention log-probability
# From each active hypothesis's row in the previous step, and its tokens, to log-probabilities [hypotheses, vocabulary].
type DecodeStep = Callable[[IndexArray, list[list[int]]], FloatArray]

_LOG_ZERO = -1e30
_BEAM_THRESHOLD = 20.0  # prunes active hypotheses this far below the best active or ended one
_TRAILING_REPETITION = re.compile(r"(.{1,80}?)\1+$", re.DOTALL)


class CtcPrefixScorer:
    """Vectorized prefix scores of the active hypotheses, from CTC `log_probs` [frames, vocabulary].

    `_blank` and `_non_blank` [hypotheses, frames + 1] are each prefix's forward log-probabilities after each frame
    count, of the paths that end in a blank and in its last token. The initial hypothesis is the empty prefix.
    """

    def __init__(self, log_probs: FloatArray) -> None:
        self._probs = np.exp(log_probs.astype(np.float64))
        self._cumulative = np.pad(log_probs.astype(np.float64).cumsum(0), ((1, 0), (0, 0))).T  # [vocab, frames + 1]
        self._blank: DoubleArray = self._cumulative[:1]
        self._non_blank: DoubleArray = np.full_like(self._blank, _LOG_ZERO)
        self._last_tokens: IndexArray = np.zeros(1, np.intp)

    def score_next_tokens(self) -> DoubleArray:
        """Return the log-probability [hypotheses, vocabulary] of each extended prefix. Column 0 scores EOS."""
        total = np.logaddexp(self._blank, self._non_blank)
        offset = total.max(1, keepdims=True)
        probs = np.exp(total - offset)[:, :-1] @ self._probs
        # A repeated token requires a blank before it.
        repeat_probs = np.exp(self._blank - offset)[:, :-1] * self._probs.T[self._last_tokens]
        probs[np.arange(len(probs)), self._last_tokens] = repeat_probs.sum(1)
        return np.column_stack([total[:, -1], np.log(probs[:, 1:].clip(1e-300)) + offset])

    def extend_prefixes(self, rows: IndexArray, tokens: IndexArray) -> None:
        """Keep the hypotheses `rows`, each extended by its element of `tokens`."""
        is_repeat = (self._last_tokens[rows] == tokens)[:, None]
        entry_scores = np.where(is_repeat, self._blank[rows], np.logaddexp(self._blank[rows], self._non_blank[rows]))
        self._non_blank = _sum_self_loop_paths(entry_scores, self._cumulative[tokens])
        self._blank, self._last_tokens = _sum_self_loop_paths(self._non_blank, self._cumulative[:1]), tokens


def _sum_self_loop_paths(entry_scores: DoubleArray, cumulative: DoubleArray) -> DoubleArray:
    """Sum the paths that enter a token at any frame and repeat it. Its `cumulative` log-probabilities avoid a loop."""
    scores = np.logaddexp.accumulate((entry_scores - cumulative)[:, :-1], 1) + cumulative[:, 1:]
    return np.pad(scores, ((0, 0), (1, 0)), constant_values=_LOG_ZERO)


def decode_attention_beam(
    runtime: Runtime, output: EncoderOutput, beam_size: int, ctc_weight: float, length_penalty: float, max_length: int
) -> Hypothesis:
    """Run `search_beam` with the model's own attention decoder on `output`. `ctc_weight` is in [0, 1]."""
    memory = runtime.compute_cross_attention_cache(output.z)
    scorer = CtcPrefixScorer(output.log_probs) if ctc_weight else None
    kv_cache = np.zeros((1, 0, *memory.shape[1:]), np.float32)

    def decode_step(rows: IndexArray, prefixes: list[list[int]]) -> FloatArray:
        nonlocal kv_cache
        last_tokens = np.array([prefix[-1] if prefix else 0 for prefix in prefixes], np.intp)
        log_probs, kv_cache = runtime.decode_step(last_tokens, memory, kv_cache[rows])
        return log_probs

    return search_beam(decode_step, 0, beam_size, max_length, length_penalty, scorer, ctc_weight)


def search_beam(
    decode_step: DecodeStep,
    eos: int,
    beam_size: int,
    max_length: int,
    length_penalty: float = 1.0,
    scorer: CtcPrefixScorer | None = None,
    ctc_weight: float = 0.0,
) -> Hypothesis:
    """Return the hypothesis that ends in the token `eos` with the best score / length ** `length_penalty`.

    If none ends within `max_length` tokens, return the best active one without its trailing repetitions.
    """
    active: list[Hypothesis] = [[]]
    ended: list[tuple[float, Hypothesis]] = []
    rows, prefix_scores, best_ended_score = np.zeros(1, np.intp), np.zeros(1), -np.inf
    for length in range(1, max_length + 2):
        log_probs = decode_step(rows, [[token for token, _ in hypothesis] for hypothesis in active])
        scores = attention_scores = prefix_scores[:, None] + log_probs
        if scorer:
            scores = (1 - ctc_weight) * scores + ctc_weight * scorer.score_next_tokens()
        top_k = np.argpartition(-scores.ravel(), min(beam_size, scores.size) - 1)[:beam_size]
        rows, tokens = np.divmod(top_k[np.argsort(-scores.ravel()[top_k], kind="stable")], scores.shape[1])
        for row in rows[tokens == eos]:
            ended.append((scores[row, eos] / length**length_penalty, active[row]))
            best_ended_score = max(best_ended_score, scores[row, eos])
        is_active = (tokens != eos) & (scores[rows, tokens] > max(best_ended_score, scores.max()) - _BEAM_THRESHOLD)
        rows, tokens = rows[is_active], tokens[is_active]
        if not len(rows) or length > max_length:
            break
        if len(ended) >= beam_size and scores[rows, tokens].max() < best_ended_score:
            break
        extensions = zip(rows, tokens.tolist(), log_probs[rows, tokens].tolist(), strict=True)
        active = [[*active[row], (token, log_prob)] for row, token, log_prob in extensions]
        if scorer:
            scorer.extend_prefixes(rows, tokens)
        prefix_scores = attention_scores[rows, tokens]
    if ended:
        return max(ended, key=lambda pair: pair[0])[1]
    repetition = _TRAILING_REPETITION.search("".join(chr(token) for token, _ in active[0]))
    return active[0][: repetition.end(1)] if repetition else active[0]


def find_emission_frames(log_probs: FloatArray, tokens: list[int]) -> list[int]:
    """Return strictly increasing frames, one per token, that maximize the sum of `log_probs` [frames, vocabulary].

    Requires at least as many frames as `tokens`.
    """
    trellis = log_probs[:, tokens].T.astype(np.float64)
    trellis[1:, 0] = _LOG_ZERO
    for previous_row, row in zip(trellis, trellis[1:], strict=False):
        row[1:] += np.maximum.accumulate(previous_row)[:-1]
    frames = [len(log_probs)]
    for row in trellis[::-1]:
        frames.append(int(row[: frames[-1]].argmax()))
    return frames[:0:-1]
