"""Layout, legends and axes that several reports share."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter
from matplotlib.typing import ColorType

from analysis.report import escape_label

_MAX_SUBPLOT_COLUMNS, _MAX_LEGEND_COLUMNS = 4, 8


def create_step_grid(titles: Sequence[str]) -> Figure:
    """Return a figure with one subplot for each of `titles`, whose x axis is the training step."""
    column_count = min(len(titles), _MAX_SUBPLOT_COLUMNS)
    row_count = math.ceil(len(titles) / column_count)
    figure = Figure((max(3 * column_count, 9), 0.4 + 2.3 * row_count), layout="constrained")
    for index, title in enumerate(titles, 1):
        axes = figure.add_subplot(row_count, column_count, index, xlabel="step")
        axes.set_title(escape_label(title, 40), fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def set_log_scale(axes: Axes, low: float, high: float) -> None:
    """Give `axes` a logarithmic y axis from `low` to `high`, with round labels."""
    axes.set(yscale="log", ylim=(low, high))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def add_legend(figure: Figure, colors: Mapping[str, ColorType]) -> Figure:
    """Add a legend of the labels in `colors` above `figure`, in as many columns as fit, and return `figure`."""
    labels = [escape_label(label, 80) for label in colors]
    handles = [
        Line2D([], [], color=color, marker="o", markersize=4, label=x)
        for x, color in zip(labels, colors.values(), strict=True)
    ]
    renderer = FigureCanvasAgg(figure).get_renderer()  # type: ignore[no-untyped-call]
    for column_count in range(min(len(labels), _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(
            handles, labels, loc="outside upper center", ncols=column_count, frameon=False, fontsize=9
        )
        extent = legend.get_window_extent(renderer)
        if extent.width < figure.bbox.width or column_count == 1:
            figure.set_figheight(figure.get_figheight() + extent.height / figure.dpi)
            break
        legend.remove()
    return figure
