"""Split a long forced alignment into regions of bounded size, at n-grams that the transcript shares with greedy CTC."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from joint.runtime.protocol import IntArray

# Frames times units. A region without a reliable anchor may be larger, because its split may be wrong.
_MAX_CELLS, _MAX_UNANCHORED_CELLS = 1_500_000, 10_000_000
_NGRAM_BITS = 24  # 6 English letters, or 3 Han characters
_MAX_MATCHES_PER_NGRAM = 16
_NEIGHBOR_COUNT, _RELIABLE_SUPPORT = 4, 3  # anchors on each side that can confirm an anchor, and how many suffice
_MAX_NEIGHBOR_DISTANCE_UNITS, _MAX_NEIGHBOR_DRIFT_UNITS = 120, 6


class Region(NamedTuple):
    """A range of frames and the non-empty range of words to align with them. The ends are exclusive."""

    start_row: int
    end_row: int
    start_word: int
    end_word: int


def split_at_anchors(
    words: Sequence[Sequence[int]], hypothesis: Sequence[int], hypothesis_rows: IntArray, row_count: int
) -> Iterator[Region]:
    """Partition `words` and `row_count` frames into regions, in order.

    Each word is a list of units. `hypothesis` has the recognized units, which start in the frames `hypothesis_rows`.
    """
    offsets = np.cumsum([0, *map(len, words)])
    anchor_words, positions = _find_longest_chain(_match_ngrams(words, hypothesis))
    support = _count_supporting_neighbors(offsets[anchor_words], positions)
    anchor_words, positions, support = (array[support > 0] for array in (anchor_words, positions, support))
    stack = [Region(0, row_count, 0, len(words))]
    while stack:
        start_row, end_row, start_word, end_word = region = stack.pop()
        cell_count = (end_row - start_row) * (offsets[end_word] - offsets[start_word])
        low, high = np.searchsorted(anchor_words, [start_word + 1, end_word])
        is_anchored = support[low:high].max(initial=0) >= _RELIABLE_SUPPORT
        if cell_count <= (_MAX_CELLS if is_anchored else _MAX_UNANCHORED_CELLS) or end_word - start_word == 1:
            yield region
            continue
        if low < high:
            index = low + np.argmax(support[low:high] - np.abs(np.linspace(-1, 1, high - low)))
            row, word = int(hypothesis_rows[positions[index]]), int(anchor_words[index])
        else:
            row, word = (start_row + end_row) // 2, (start_word + end_word) // 2
        stack += [Region(row, end_row, word, end_word), Region(start_row, row, start_word, word)]


def _match_ngrams(words: Sequence[Sequence[int]], hypothesis: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
    """Yield each word's index with the positions in `hypothesis` of the n-gram that starts at that word."""
    units = tuple(chain.from_iterable(words))
    entropy_bits = sum(count * math.log2(len(units) / count) for count in Counter(units).values()) / len(units)
    order = math.ceil(_NGRAM_BITS / max(entropy_bits, 2))
    ngrams = [units[offset : offset + order] for offset in np.cumsum([0, *map(len, words[:-1])]).tolist()]
    totals, ranks = Counter(ngrams), Counter[tuple[int, ...]]()
    positions = defaultdict[tuple[int, ...], list[int]](list)
    for position in range(len(hypothesis) - order + 1):
        if (ngram := tuple(hypothesis[position : position + order])) in totals:
            positions[ngram].append(position)
    for word, ngram in enumerate(ngrams):
        # A frequent n-gram matches only the occurrences of about the same relative rank.
        matches = positions[ngram]
        center = len(matches) * ranks[ngram] // totals[ngram]
        start = max(min(center - _MAX_MATCHES_PER_NGRAM // 2, len(matches) - _MAX_MATCHES_PER_NGRAM), 0)
        ranks[ngram] += 1
        yield word, matches[start : start + _MAX_MATCHES_PER_NGRAM]


def _find_longest_chain(matches: Iterator[tuple[int, list[int]]]) -> tuple[IntArray, IntArray]:
    """Return the words and positions of a longest subsequence of `matches` in which both increase."""
    nodes: list[tuple[int, int, int]] = []  # word, position, and the index of the preceding node
    tails: list[int] = []  # for each chain length, the node with the lowest final position
    for word, positions in matches:
        for position in reversed(positions):
            length = bisect_left(tails, position, key=lambda node: nodes[node][1])
            if length == len(tails) or position < nodes[tails[length]][1]:
                nodes.append((word, position, tails[length - 1] if length else -1))
                tails[length : length + 1] = [len(nodes) - 1]
    anchors, node = np.zeros((2, len(tails)), np.int64), tails[-1] if tails else -1
    for index in reversed(range(len(tails))):
        anchors[0, index], anchors[1, index], node = nodes[node]
    return anchors[0], anchors[1]


def _count_supporting_neighbors(offsets: IntArray, positions: IntArray) -> IntArray:
    """Count each anchor's neighbors that are as far from it in the transcript (`offsets`) as in the hypothesis."""
    support = np.zeros(len(offsets), np.int64)
    for shift in range(1, _NEIGHBOR_COUNT + 1):
        distances = offsets[shift:] - offsets[:-shift]
        drifts = np.abs(positions[shift:] - positions[:-shift] - distances)
        is_consistent = (distances <= _MAX_NEIGHBOR_DISTANCE_UNITS) & (drifts <= _MAX_NEIGHBOR_DRIFT_UNITS)
        support[shift:] += is_consistent
        support[:-shift] += is_consistent
    return support
