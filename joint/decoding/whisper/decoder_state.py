"""The key-value caches of Whisper's decoder for a batch of sequences, which may be extended and truncated."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from joint.runtime.graph_names import GraphName
from joint.runtime.protocol import FloatArray, Runtime, WhisperStates

_CAPACITY_STEP = 32  # tokens by which the self-attention cache grows
_MASK_BIAS = np.float32(-1e9)


class StepOutput(NamedTuple):
    """One row's result, for each of its requested positions."""

    log_probs: FloatArray  # [outputs, vocabulary] of the next token
    attention: FloatArray  # [outputs, keys] over the encoder's states


class DecoderState:
    """One row for each of `inputs`, initially without tokens. `lengths` counts the cached tokens of each row.

    A state of one input may be given several rows by `select_rows`, which then share its cross-attention cache.
    """

    def __init__(self, runtime: Runtime, inputs: Sequence[WhisperStates]) -> None:
        self._runtime, self.lengths = runtime, [0] * len(inputs)
        key_count = max(len(row.key_bias) for row in inputs)
        self._memory_bias = np.full((len(inputs), key_count), _MASK_BIAS)
        self._memory: list[Any] = []  # [rows, heads, keys, head_dim] for each layer's keys and values
        for index, (states, key_bias) in enumerate(inputs):
            self._memory_bias[index, : len(key_bias)] = key_bias
            arrays = [*map(runtime.move_to_device, runtime.run_graph(GraphName.COMPUTE_WHISPER_MEMORY, states))]
            head_count, _, head_dim = arrays[0].shape
            if len(inputs) == 1:
                self._memory = [array[None] for array in arrays]
                break
            self._memory = self._memory or [*self._allocate(len(arrays), len(inputs), head_count, key_count, head_dim)]
            for target, array in zip(self._memory, arrays, strict=True):
                target[index, :, : len(key_bias)] = array
        self._cache = self._allocate(len(self._memory), len(inputs), head_count, _CAPACITY_STEP, head_dim)

    def extend(self, tokens: Sequence[Sequence[int]], output_counts: Sequence[int]) -> list[StepOutput]:
        """Append `tokens` to each row in one pass, and return the outputs of its last `output_counts` tokens."""
        counts, lengths = np.array([*map(len, tokens)]), np.array(self.lengths)
        row_count, query_count, ends = len(counts), counts.max(), counts.cumsum()
        queries, starts = np.arange(query_count), ends - counts
        is_valid = queries < counts[:, None]
        self._reserve(int((lengths + counts).max()))
        is_cached = (np.arange(self._cache.shape[3]) < lengths[:, None, None]).repeat(query_count, 1)
        is_causal = np.tri(query_count, dtype=bool)[None].repeat(row_count, 0)
        log_probs, attention, entries = self._runtime.run_graph(
            GraphName.DECODE_WHISPER_STEP,
            np.array([token for row in tokens for token in row], np.int64),
            (lengths[:, None] + queries)[is_valid],
            (starts[:, None] + queries) * is_valid,
            np.flatnonzero(is_valid),
            np.concatenate([np.arange(end - count, end) for end, count in zip(ends, output_counts, strict=True)]),
            ~np.concatenate([is_cached, is_causal], 2) * _MASK_BIAS,
            self._memory_bias[:row_count],
            *self._cache[:, :row_count],
            *(array[:row_count] for array in self._memory),
        )
        entries = self._runtime.move_to_device(entries.transpose(1, 2, 0, 3))
        for row, (length, start, end) in enumerate(zip(self.lengths, starts.tolist(), ends.tolist(), strict=True)):
            self._cache[:, row, :, length : length + end - start] = entries[:, :, start:end]
        self.lengths = (lengths + counts).tolist()
        splits = np.cumsum(output_counts)[:-1]
        return [*map(StepOutput, np.split(log_probs, splits), np.split(attention, splits))]

    def remove_row(self, row: int) -> None:
        """Remove `row`. The last row takes its index."""
        length = self.lengths.pop()
        if row < (last := len(self.lengths)):
            self.lengths[row], self._cache[:, row] = length, self._cache[:, last]
            for array in (self._memory_bias, *self._memory):
                array[row] = array[last]

    def select_rows(self, rows: Sequence[int]) -> None:
        """Replace the rows by copies of `rows`, in a state of one input."""
        previous, self.lengths = self._cache, [self.lengths[row] for row in rows]
        self._cache = self._allocate(len(previous), len(rows), *previous.shape[2:])
        for target, source in enumerate(rows):
            self._cache[:, target] = previous[:, source]

    def _reserve(self, length: int) -> None:
        array_count, row_count, head_count, capacity, head_dim = (previous := self._cache).shape
        if length > capacity:
            self._cache = self._allocate(array_count, row_count, head_count, length + _CAPACITY_STEP, head_dim)
            self._cache[:, :, :, :capacity] = previous

    def _allocate(self, *shape: int) -> Any:
        return self._runtime.move_to_device(np.zeros(shape, np.float32))
