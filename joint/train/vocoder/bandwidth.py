"""Initial weights for a source-filter vocoder with a higher sample rate than that of `--init`."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from vocoder.source_filter import ENVELOPES_PER_FRAME, SourceFilter


def extend_bandwidth(weights: Mapping[str, Tensor], source_rate: int, target: SourceFilter) -> dict[str, Tensor]:
    """Convert the vocoder `weights` at `source_rate` Hz for `target`, with the same output below their Nyquist limit.

    Each added knot of the envelopes starts as a copy of the highest one.
    """
    extended = dict(weights)
    for name in ("source_filter.output.weight", "source_filter.output.bias"):
        rows = weights[name].float().unflatten(0, (ENVELOPES_PER_FRAME, -1))
        extended[name] = rows[:, torch.arange(target.knot_count).clamp(max=rows.shape[1] - 1)].flatten(0, 1)
    # Both excitations have unit power, which the wider band dilutes.
    extended["source_filter.output.bias"] += math.log(target.sample_rate / source_rate) / 2
    return extended
