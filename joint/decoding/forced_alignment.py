"""CTC forced alignment that tolerates untranscribed speech and absent words.

It is a Viterbi search with a filler state before, between and after the words. The filler matches any frame, and a
transition from one filler to a later one skips the words between them. Costs are in nats, relative to the best class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from joint.decoding.anchors import Region, split_at_anchors
from joint.runtime.protocol import BoolArray, FloatArray, IntArray

_TOP_K = 8  # classes stored per frame, so that memory is independent of the vocabulary size
# A misrecognized unit costs more than a filler frame or a skipped unit, and less than both together.
_MAX_FRAME_COST, _FILLER_FRAME_COST, _SKIPPED_UNIT_COST = 4.0, 2.0, 2.5
_DELETED_UNIT_COST = 2.4  # in loud frames without a spike, where the CTC head may have missed a word
_MIN_DELETION_DISTANCE_FRAMES, _MIN_PAUSE_DISTANCE_FRAMES = 4, 6  # from the nearest spike
_PAUSE_FRAME_COST, _DISCONTINUITY_COST = 0.5, 100.0  # inside a word
# Entering or leaving the filler is cheaper in a pause: the cost is interpolated by the distance between spikes.
_TRANSITION_GAP_FRAMES, _TRANSITION_COSTS = (5, 20), (3.0, 1.0)
_CERTAIN_MATCH_SCORE, _MIN_SCORE_ABOVE_CHANCE = 0.8, 0.3
_MIN_TESTED_UNITS = 12  # a shorter transcript may be one misrecognized word
_UNIT, _BLANK, _FILLER = range(3)


class FrameCosts(NamedTuple):
    """Sparse CTC costs of a recording's speech frames. Class 0 is the blank, merged with the space."""

    frames: IntArray  # [frames], increasing indices in the recording
    classes: NDArray[np.int32]  # [frames, top_k], best first
    costs: FloatArray  # [frames, top_k]; every other class has the last cost
    is_loud: BoolArray  # [frames]


class WordInterval(NamedTuple):
    """The recording's frames from a word's first unit to after its last, and a `confidence` from 0 to 1."""

    start_frame: int
    end_frame: int
    confidence: float


class ForcedAlignment(NamedTuple):
    """Each word's interval, or `None` if it is absent, and whether the transcript matches better than chance."""

    intervals: list[WordInterval | None]
    is_match: bool


def compute_frame_costs(log_probs: FloatArray, space: int, start_frame: int, is_loud: BoolArray) -> FrameCosts:
    """Compress `log_probs` [frames, classes], which start at `start_frame`. `space` is the class of the space."""
    merged = log_probs.copy()
    merged[:, 0], merged[:, space] = np.logaddexp(log_probs[:, 0], log_probs[:, space]), -np.inf
    classes = np.argsort(-merged, 1)[:, :_TOP_K].astype(np.int32)
    scores = np.take_along_axis(merged, classes, 1)
    costs = (scores[:, :1] - scores).clip(max=_MAX_FRAME_COST)
    return FrameCosts(start_frame + np.arange(len(merged)), classes, costs, is_loud)


def force_align(segments: Sequence[FrameCosts], words: Sequence[Sequence[int]]) -> ForcedAlignment:
    """Align `words`, each a non-empty list of CTC classes, with consecutive `segments`, in linear time and memory.

    A unit that is not in the vocabulary may be any negative number.
    """
    frame_costs = FrameCosts(*map(np.concatenate, zip(*segments, strict=True)))
    best_classes = frame_costs.classes[:, 0]
    spike_rows = np.flatnonzero((best_classes != 0) & (np.diff(best_classes, prepend=0) != 0))
    if not len(spike_rows):
        return ForcedAlignment([None] * len(words), False)
    model = _CostModel.build(frame_costs)
    intervals, score = _search(model, words, spike_rows)
    if score >= _CERTAIN_MATCH_SCORE or sum(map(len, words)) < _MIN_TESTED_UNITS:
        return ForcedAlignment(intervals, any(intervals))
    # The chance level depends on the language, the lengths and the CTC head, so the reversed transcript measures it.
    _, chance_level = _search(model, [word[::-1] for word in reversed(words)], spike_rows)
    return ForcedAlignment(intervals, score - chance_level > _MIN_SCORE_ABOVE_CHANCE * (1 - chance_level))


def _search(
    model: "_CostModel", words: Sequence[Sequence[int]], spike_rows: IntArray
) -> tuple[list[WordInterval | None], float]:
    """Return the intervals, and a score near 1 if the shorter of `words` and the speech occurs in the other."""
    intervals, gain = list[WordInterval | None](), 0.0
    for region in split_at_anchors(words, model.sparse.classes[spike_rows, 0].tolist(), spike_rows, len(model.blank)):
        region_intervals, region_gain = _align_region(model, words, region)
        intervals += region_intervals
        gain += region_gain
    gain_per_unit = _SKIPPED_UNIT_COST + float(model.filler.sum()) / len(spike_rows)
    return intervals, gain / gain_per_unit / min(sum(map(len, words)), len(spike_rows))


@dataclass(frozen=True)
class _CostModel:
    """The costs [frames] that do not depend on the transcript."""

    sparse: FrameCosts
    blank: FloatArray
    filler: FloatArray
    transition: FloatArray
    max_unit: FloatArray
    inside_word: FloatArray

    @classmethod
    def build(cls, sparse: FrameCosts) -> "_CostModel":
        frames, margin = sparse.frames, _TRANSITION_GAP_FRAMES[-1]
        spikes = np.concatenate([frames[:1] - margin, frames[sparse.classes[:, 0] != 0], frames[-1:] + margin])
        next_indices = np.searchsorted(spikes, frames)
        previous_spikes, next_spikes = spikes[next_indices - 1], spikes[next_indices]
        distances = np.minimum(frames - previous_spikes, next_spikes - frames)
        blank = np.where(sparse.classes == 0, sparse.costs, sparse.costs[:, -1:]).min(1)
        transition = np.interp(next_spikes - previous_spikes, _TRANSITION_GAP_FRAMES, _TRANSITION_COSTS)
        is_deletion = sparse.is_loud & (distances >= _MIN_DELETION_DISTANCE_FRAMES)
        max_unit = np.where(is_deletion, _DELETED_UNIT_COST, _MAX_FRAME_COST)
        inside_word = _PAUSE_FRAME_COST * (~sparse.is_loud & (distances >= _MIN_PAUSE_DISTANCE_FRAMES))
        inside_word[1:] += _DISCONTINUITY_COST * (np.diff(frames) > 1)
        arrays = blank, blank.clip(max=_FILLER_FRAME_COST), transition, max_unit, inside_word
        return cls(sparse, *(array.astype(np.float32) for array in arrays))

    def compute_unit_costs(self, rows: slice, units: IntArray) -> FloatArray:
        """Return the costs [frames, units] of the classes `units` in the frames `rows`."""
        classes, costs = self.sparse.classes[rows], self.sparse.costs[rows]
        distinct_units, columns = np.unique(units, return_inverse=True)
        dense = np.minimum(costs[:, -1], self.max_unit[rows])[:, None].repeat(len(distinct_units), 1)
        for rank in range(classes.shape[1]):
            np.minimum(dense, costs[:, rank, None], out=dense, where=classes[:, rank, None] == distinct_units)
        return np.take(dense + self.inside_word[rows, None], columns, 1)


class _Trellis:
    """The minimum path costs after each frame of `rows`. Row 0 of each table precedes the first frame.

    Each unit is followed by a blank state, which after a word's last unit is the gap before the next word.
    """

    def __init__(self, model: _CostModel, rows: slice, words: Sequence[Sequence[int]]) -> None:
        self.offsets = np.cumsum([0, *map(len, words)])  # of each word's first unit, then the unit count
        self.unit_costs = model.compute_unit_costs(rows, np.concatenate(words))
        self._transition_costs = model.transition[rows]
        self._first_units, self._last_units = self.offsets[:-1], self.offsets[1:] - 1
        self._skip_costs = (_SKIPPED_UNIT_COST * self.offsets).astype(np.float32)
        frame_count, unit_count = self.unit_costs.shape
        self._units, self._blanks = np.full((2, frame_count + 1, unit_count), np.inf, np.float32)
        self._fillers = np.tile(self._skip_costs, (frame_count + 1, 1))
        is_inside_word = np.ones(unit_count, np.float32)
        is_inside_word[self._last_units] = 0
        entries = np.empty(unit_count, np.float32)
        for row, (blank_cost, filler_cost, inside_cost) in enumerate(
            zip(model.blank[rows], model.filler[rows], model.inside_word[rows], strict=True)
        ):
            exits = np.minimum(self._units[row], self._blanks[row])
            self._blanks[row + 1] = exits + (blank_cost + inside_cost * is_inside_word if inside_cost else blank_cost)
            entries[0], entries[1:] = np.inf, exits[:-1]
            from_filler = self._fillers[row, :-1] + self._transition_costs[row]
            entries[self._first_units] = np.minimum(entries[self._first_units], from_filler)
            self._units[row + 1] = np.minimum(self._units[row], entries) + self.unit_costs[row]
            fillers = np.minimum.accumulate(self._compute_filler_entries(row, exits))
            self._fillers[row + 1] = fillers + self._skip_costs + filler_cost

    def backtrack(self) -> tuple[IntArray, float]:
        """Return the unit index [frames] on the best path, or -1 in a blank or the filler, and the path's cost."""
        row, word_count = len(self.unit_costs), len(self._first_units)
        word_indices = {unit: index for index, unit in enumerate(self._first_units.tolist())}
        path = np.full(row, -1)
        cost, state, index = min(
            self._find_best_exit(row, self.offsets[-1] - 1), (self._fillers[row, -1], _FILLER, word_count)
        )
        for row in reversed(range(len(path))):
            if state == _BLANK:
                _, state, index = self._find_best_exit(row, index)
            elif state == _UNIT:
                path[row] = index
                candidates = [(self._units[row, index], _UNIT, index)]
                if index:
                    candidates.append(self._find_best_exit(row, index - 1))
                if (word := word_indices.get(index)) is not None:
                    candidates.append((self._fillers[row, word] + self._transition_costs[row], _FILLER, word))
                _, state, index = min(candidates)
            else:
                exits = np.minimum(self._units[row], self._blanks[row])
                index = int(self._compute_filler_entries(row, exits)[: index + 1].argmin())
                if (
                    index
                    and exits[unit := self.offsets[index] - 1] + self._transition_costs[row] < self._fillers[row, index]
                ):
                    _, state, index = self._find_best_exit(row, unit)
        return path, float(cost)

    def _find_best_exit(self, row: int, unit: int) -> tuple[float, int, int]:
        return min((self._units[row, unit], _UNIT, unit), (self._blanks[row, unit], _BLANK, unit))

    def _compute_filler_entries(self, row: int, exits: FloatArray) -> FloatArray:
        """The cost [words + 1] of entering or staying in each filler, minus that of skipping all words before it."""
        fillers: FloatArray = self._fillers[row].copy()
        np.minimum(fillers[1:], exits[self._last_units] + self._transition_costs[row], out=fillers[1:])
        return fillers - self._skip_costs


def _align_region(
    model: _CostModel, all_words: Sequence[Sequence[int]], region: Region
) -> tuple[list[WordInterval | None], float]:
    """Return the intervals of the words in `region`, and the cost that their path saves over skipping them all."""
    rows, words = slice(region.start_row, region.end_row), all_words[region.start_word : region.end_word]
    trellis = _Trellis(model, rows, words)
    path, cost = trellis.backtrack()
    unit_rows = np.flatnonzero(path >= 0)
    intervals = list[WordInterval | None]()
    for word_rows in np.split(unit_rows, np.searchsorted(path[unit_rows], trellis.offsets[1:-1])):
        if len(word_rows):
            start, end = model.sparse.frames[rows][word_rows[[0, -1]]].tolist()
            mean_cost = float(trellis.unit_costs[word_rows, path[word_rows]].mean())
            intervals.append(WordInterval(start, end + 1, max(1 - mean_cost / _DELETED_UNIT_COST, 0.0)))
        else:
            intervals.append(None)
    return intervals, float(model.filler[rows].sum()) + _SKIPPED_UNIT_COST * int(trellis.offsets[-1]) - cost
