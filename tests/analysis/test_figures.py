"""The layout of the gradient and projection plots."""

import pandas as pd
import pytest

from analysis.conflict.plots import plot_layers, plot_modules
from analysis.conflict.summary import summarize_layers, summarize_modules
from analysis.cosines import BETWEEN_TASKS, SAME_TASK
from analysis.projections import plot_projections


@pytest.fixture(scope="module")
def cosines():
    """Two batches of three tasks with long names. Their norm ratios give intervals of over 18 decades."""
    first, *others = [f"task_{index}_with_a_long_plugin_name" for index in range(3)]
    rows = [
        (batch, f"{first} / {task}", comparison, "shared.linear", 0.1 * batch, ratio)
        for task in others
        for comparison in (BETWEEN_TASKS, SAME_TASK.format(first), SAME_TASK.format(task))
        for batch, ratio in enumerate((0.5, 32.0))
    ]
    return pd.DataFrame(rows, columns=["batch", "pair", "comparison", "layer", "cosine", "norm_ratio"])


def test_ratio_axis_spans_the_means_and_not_the_intervals(cosines):
    layers = summarize_layers(cosines)
    assert (layers["norm_ratio_high"] / layers["norm_ratio_low"]).min() > 1e18
    low, high = plot_layers(layers).axes[1].get_ylim()
    assert 0.5 < low < 1 and 4 < high < 8


def test_legend_with_long_labels_stays_inside_the_figure(cosines):
    figure = plot_modules(summarize_modules(cosines))
    figure.draw_without_rendering()
    (legend,) = figure.legends
    extent = legend.get_window_extent()
    assert figure.bbox.contains(*extent.p0) and figure.bbox.contains(*extent.p1)
    assert not any(extent.overlaps(axes.bbox) for axes in figure.axes)


def test_label_of_two_clusters_is_drawn_on_one_of_them():
    rows = [(f"P{index:02}", x, index, 0, 0) for index in range(21) for x in (-10, 10)]
    points = pd.DataFrame(rows, columns=["phoneme", "tsne_x", "tsne_y", "pca_x", "pca_y"])
    labels = plot_projections(points, ["phoneme"]).axes[0].texts
    assert [(abs(x), y) for x, y in (label.get_position() for label in labels)] == [(10, y) for y in range(21)]
