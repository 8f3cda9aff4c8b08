"""A linear probe of the speaker identity in single frames."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from joint.errors import JointError

_FOLD_COUNT = 3
_MAX_FRAMES = 20_000  # approximate; adjacent frames are correlated, so more would mostly add time


class ProbeResult(NamedTuple):
    """Balanced `accuracy` from 0 to 1, and its `chance` level: one over the number of speakers."""

    accuracy: float
    chance: float


def speaker_probe(frames: ArrayLike, speakers: ArrayLike, groups: ArrayLike) -> ProbeResult:
    """Cross-validate a logistic regression from `frames` [n, dim] to `speakers` [n].

    Folds are split by the utterance ids `groups` [n], so speakers with only one utterance are excluded.
    """
    rows = pd.DataFrame({"speaker": np.asarray(speakers), "group": pd.factorize(np.asarray(groups))[0]})
    rows = rows[rows.groupby("speaker")["group"].transform("nunique") > 1]
    if (speaker_count := rows["speaker"].nunique()) < 2:
        raise JointError("the speaker probe needs two speakers with at least two utterances each")
    rows = rows[rows.groupby("group").cumcount() % -(-len(rows) // _MAX_FRAMES) == 0]
    folds = PredefinedSplit(rows.groupby("speaker")["group"].rank(method="dense") % _FOLD_COUNT)
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=10, class_weight="balanced", max_iter=1000))
    predicted = cross_val_predict(probe, np.asarray(frames)[rows.index], rows["speaker"].to_numpy(), cv=folds)
    recalls = (rows["speaker"] == predicted).groupby(rows["speaker"]).mean()
    return ProbeResult(float(recalls.mean()), 1 / speaker_count)
