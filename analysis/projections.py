"""t-SNE and PCA projections of embeddings, and their scatter plots."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from analysis.report import escape_label
from joint.errors import JointError
from joint.runtime.protocol import FloatArray

_METHOD_TITLES = {"tsne": "t-SNE", "pca": "PCA"}
_PALETTE = np.vstack([colormaps[name](range(colormaps[name].N)) for name in ("tab10", "tab20b", "Dark2", "Set1")])
_MAX_LEGEND_LABELS, _MAX_ANNOTATED_LABELS = 20, 40  # between the two, labels are drawn on the t-SNE plot
_MAX_LABEL_CHARACTERS = 24
_TEXT_OUTLINE = [withStroke(linewidth=2, foreground="white")]


def project_vectors(vectors: FloatArray) -> pd.DataFrame:
    """Return seeded projections of L2-normalized `vectors` [n, dim]: `tsne_x`, `tsne_y`, `pca_x` and `pca_y`."""
    vectors = normalize(vectors)
    if not np.ptp(vectors, axis=0).any():
        raise JointError("a projection needs at least two different embeddings: give more data")
    projectors = [TSNE(perplexity=min(30, max((len(vectors) - 1) / 3, 1)), random_state=0), PCA(2, random_state=0)]
    columns = [f"{method}_{axis}" for method in _METHOD_TITLES for axis in "xy"]
    return pd.DataFrame(np.hstack([projector.fit_transform(vectors) for projector in projectors]), columns=columns)


def plot_projections(points: pd.DataFrame, color_columns: Sequence[str]) -> Figure:
    """Plot both projections in `points`, with one row of subplots for each of `color_columns`."""
    figure = Figure((11, 4.4 * len(color_columns)), layout="constrained")
    marker_size = np.clip(12_000 / len(points), 6, 40)
    for row, column in zip(figure.subplots(len(color_columns), 2, squeeze=False), color_columns, strict=True):
        codes, labels = pd.factorize(points[column], sort=True)
        names = [escape_label(label, _MAX_LABEL_CHARACTERS) for label in labels]
        for axes, (method, title) in zip(row, _METHOD_TITLES.items(), strict=True):
            x, y = points[f"{method}_x"], points[f"{method}_y"]
            axes.scatter(x, y, marker_size, _PALETTE[codes % len(_PALETTE)], alpha=0.75, linewidths=0)
            axes.set(title=f"{title}, by {column}", xticks=[], yticks=[])
        if len(names) <= _MAX_LEGEND_LABELS:
            handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in _PALETTE[: len(names)]]
            row[1].legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
        elif len(names) <= _MAX_ANNOTATED_LABELS:
            for index, name in enumerate(names):
                members = points[["tsne_x", "tsne_y"]].to_numpy()[codes == index]
                # The median itself may lie between two clusters, where there is no point.
                center = members[np.linalg.norm(members - np.median(members, axis=0), axis=1).argmin()]
                row[0].text(*center, name, fontsize=8, ha="center", va="center", path_effects=_TEXT_OUTLINE)
    return figure
