"""Monotonic alignment search (Viterbi), in NumPy for both runtimes."""

import numpy as np
from numpy.typing import NDArray


def search_monotonic_alignment(scores: NDArray[np.float32]) -> NDArray[np.int64]:
    """Log `scores` [frames, tokens] -> the best path's durations [tokens], each at least 1 frame."""
    path_scores = scores.astype(np.float64)
    path_scores[0, 1:] = -np.inf
    for previous, current in zip(path_scores, path_scores[1:], strict=False):
        current[0] += previous[0]
        current[1:] += np.maximum(previous[1:], previous[:-1])
    frame_count, token_count = scores.shape
    durations, token, end = np.zeros(token_count, np.int64), token_count - 1, frame_count
    for frame in range(frame_count - 1, 0, -1):
        if token and path_scores[frame - 1, token - 1] >= path_scores[frame - 1, token]:
            durations[token], end, token = end - frame, frame, token - 1
    durations[0] = end
    return durations
