"""Clustering and cross-modal retrieval metrics of embeddings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from joint.runtime.protocol import BoolArray, FloatArray


def score_nearest_centroid(vectors: FloatArray, labels: ArrayLike) -> BoolArray:
    """Return whether leave-one-out nearest-centroid classification by cosine is correct for `vectors` [n, dim].

    Every value in `labels` [n] must occur at least twice. A tie counts as an error.
    """
    codes, classes = pd.factorize(np.asarray(labels))
    one_hot = codes[:, None] == np.arange(len(classes))
    normalized = normalize(vectors.astype(np.float64))
    class_sums = one_hot.T @ normalized
    impostor_scores = np.where(one_hot, -np.inf, normalized @ normalize(class_sums).T).max(1)
    return (normalized * normalize(class_sums[codes] - normalized)).sum(1) > impostor_scores + 1e-9


def compute_silhouette(vectors: FloatArray, labels: ArrayLike) -> float:
    """Return the cosine silhouette of `vectors` [n, dim], or NaN unless `labels` [n] has 2 to n - 1 classes."""
    codes, classes = pd.factorize(np.asarray(labels))
    return float(silhouette_score(vectors, codes, metric="cosine")) if 1 < len(classes) < len(codes) else np.nan


def compute_retrieval_ranks(distances: NDArray[np.float64], texts: Sequence[str]) -> NDArray[np.int64]:
    """For each row of `distances` [n, n], rank the nearest column with the same text. Ties take the worst rank."""
    is_match = np.array(texts)[:, None] == np.array(texts)
    match_distances = np.where(is_match, distances, np.inf).min(1, keepdims=True)
    return 1 + (~is_match & ~(distances > match_distances)).sum(1)
