"""Batched speculative greedy search, and beam search, with Whisper's decoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from joint.decoding.attention_search import IndexArray, search_beam
from joint.decoding.whisper.decoder_state import DecoderState, StepOutput
from joint.decoding.whisper.vocabulary import WhisperVocabulary
from joint.runtime.protocol import FloatArray

type Drafter = Callable[[Sequence[int]], list[int]]  # the tokens so far -> a guess of the next ones
type Booster = Callable[[list[int]], dict[int, float]]  # the tokens so far -> bonuses of next tokens

# A hypothesis that ends in this many repetitions, of at least this many tokens in all, is a loop.
_MIN_LOOP_REPETITIONS, _MIN_LOOP_TOKENS = 4, 24


@dataclass
class Hypothesis:
    """The text `tokens` after `prompt`, each with its log-probability and its cross-attention weights [keys]."""

    prompt: list[int]
    max_length: int
    stops_at_loop: bool = False  # before `max_length`, where that is too high to tell a loop from real repetitions
    drafter: Drafter | None = None
    booster: Booster | None = None
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    attention: list[FloatArray] = field(default_factory=list)
    is_finished: bool = False
    is_truncated: bool = False  # finished without the end token

    @property
    def mean_log_prob(self) -> float:
        """The mean of `log_probs`, or -inf without tokens."""
        return sum(self.log_probs) / len(self.log_probs) if self.log_probs else -np.inf

    def append(self, token: int, log_prob: float, attention: FloatArray) -> None:
        """Add `token`, and finish at `max_length` or in a loop, which is cut to its first period."""
        self.tokens.append(token)
        self.log_probs.append(log_prob)
        self.attention.append(attention)
        is_full = len(self.tokens) >= self.max_length
        if is_full or self.stops_at_loop:
            end = _find_loop(self.tokens, *((2, 0) if is_full else (_MIN_LOOP_REPETITIONS, _MIN_LOOP_TOKENS)))
            self.is_finished = self.is_truncated = is_full or end < len(self.tokens)
            del self.tokens[end:], self.log_probs[end:], self.attention[end:]

    def score_next_tokens(self, log_probs: FloatArray, tokens: list[int], vocabulary: WhisperVocabulary) -> FloatArray:
        """Return the scores of the text tokens and the end token after `tokens`, from the decoder's `log_probs`."""
        scores = vocabulary.restrict_to_text(log_probs, is_first=not tokens)
        if self.booster:
            bonuses, scores = self.booster(tokens), scores.copy()
            scores[[*bonuses]] += [*bonuses.values()]
        return scores


def decode_greedy(state: DecoderState, hypotheses: Sequence[Hypothesis], vocabulary: WhisperVocabulary) -> None:
    """Complete `hypotheses`, one for each row of `state`, whose cached tokens must be a prefix of its prompt.

    Each pass verifies every row's draft, so drafts change the number of passes and not the result.
    """
    active = list(hypotheses)
    while active:
        drafts = [h.drafter(h.tokens)[: h.max_length - len(h.tokens) - 1] if h.drafter else [] for h in active]
        inputs = [(h.prompt + h.tokens + x)[start:] for h, x, start in zip(active, drafts, state.lengths, strict=True)]
        outputs = state.extend(inputs, [len(draft) + 1 for draft in drafts])
        for row, hypothesis in reversed([*enumerate(active)]):
            _accept_tokens(hypothesis, drafts[row], outputs[row], vocabulary)
            state.lengths[row] = len(hypothesis.prompt) + len(hypothesis.tokens) - 1
            if hypothesis.is_finished:
                state.remove_row(row)
                active[row] = active[-1]
                active.pop()


def decode_beam(state: DecoderState, hypothesis: Hypothesis, vocabulary: WhisperVocabulary, beam_size: int) -> None:
    """Complete `hypothesis` by beam search. `state` has one row, whose cached tokens are a prefix of the prompt."""
    prompt = hypothesis.prompt

    def decode_step(rows: IndexArray, prefixes: list[list[int]]) -> FloatArray:
        state.select_rows(rows.tolist())
        outputs = state.extend([(prompt + prefix)[state.lengths[0] :] for prefix in prefixes], [1] * len(prefixes))
        pairs = zip(outputs, prefixes, strict=True)
        return np.array([hypothesis.score_next_tokens(x.log_probs[0], prefix, vocabulary) for x, prefix in pairs])

    tokens = [token for token, _ in search_beam(decode_step, vocabulary.end_token, beam_size, hypothesis.max_length)]
    state.select_rows([0])
    state.lengths = [len(prompt) - 1]
    [output] = state.extend([[prompt[-1], *tokens]], [len(tokens) + 1])  # for the cross-attention
    for token, log_probs, attention in zip(tokens, *output, strict=False):
        if not hypothesis.is_finished:
            hypothesis.append(token, float(log_probs[token]), attention)
    hypothesis.is_finished = True


def _accept_tokens(hypothesis: Hypothesis, draft: list[int], output: StepOutput, vocabulary: WhisperVocabulary) -> None:
    """Append the greedy tokens up to and including the first that differs from `draft`."""
    for drafted_token, log_probs, attention in zip([*draft, None], *output, strict=True):
        token = int(hypothesis.score_next_tokens(log_probs, hypothesis.tokens, vocabulary).argmax())
        if token == vocabulary.end_token:
            hypothesis.is_finished = True
        else:
            hypothesis.append(token, float(log_probs[token]), attention)
        if hypothesis.is_finished or token != drafted_token:
            return


def _find_loop(tokens: list[int], min_repetitions: int, min_token_count: int) -> int:
    """Return the end of the first period of a repetition that reaches the end of `tokens`, or else their count."""
    for period in range(1, len(tokens) // min_repetitions + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= max(min_repetitions * period, min_token_count):
            return start + period
    return len(tokens)
