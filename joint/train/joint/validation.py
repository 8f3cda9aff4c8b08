"""Validation of the joint model: every loss, and each head's own metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from statistics import fmean
from typing import Any

import numpy as np
from accelerate.utils import send_to_device

from joint.data.batches import UtteranceBatches
from joint.models.head import ForwardOutput
from joint.runtime.griffin_lim import griffin_lim
from joint.train.joint.objective import JointObjective
from joint.train.task import ValidationResult

_MAX_SAMPLE_FRAMES = 300
_UNSCORED_LOSSES = ("speaker", "align", "binarize")  # the EER replaces the first; the rest are auxiliary


def validate_joint(
    objective: JointObjective, valid: UtteranceBatches, held_out: UtteranceBatches | None = None
) -> ValidationResult:
    """The score is the weighted losses on `valid` plus the EER, which comes from `held_out` if given."""
    result = _evaluate_heads(objective, valid)
    if held_out and "speaker" in objective.heads:
        result.metrics.pop("eer", None)
        if "eer" in (metrics := _evaluate_heads(objective, held_out, ["speaker"]).metrics):
            result.metrics["eer"] = metrics["eer"]
    result.score += result.metrics.get("eer", 0.0) / 100
    return result


def run_epoch(
    objective: JointObjective, batches: UtteranceBatches, head_names: Collection[str] | None = None
) -> Iterator[ForwardOutput]:
    """Yield the output of the heads `head_names` (default: all) for each batch of one epoch."""
    device = next(objective.parameters()).device
    return (objective.run(send_to_device(batch, device), head_names) for batch in batches.iterate_epoch())


def _evaluate_heads(
    objective: JointObjective, batches: UtteranceBatches, head_names: Collection[str] | None = None
) -> ValidationResult:
    heads = {name: head for name, head in objective.get_heads().items() if not head_names or name in head_names}
    result, losses = ValidationResult(0.0, {}), defaultdict[str, list[float]](list)
    values = {name: defaultdict[str, list[Any]](list) for name in heads}
    for output in run_epoch(objective, batches, head_names):
        for name, loss in output.losses.items():
            losses[name] += [loss.item()] * len(output.frame_lengths)
        for name, head in heads.items():
            for metric, rows in head.compute_metrics(output).items():
                values[name][metric].extend(rows)
        if "alignment" in output and output.losses["mel"].isfinite() and not result.audio:
            _add_media(result, output)
    result.metrics = {name: fmean(rows) for name, rows in losses.items()}
    weights = objective.config.weights
    result.score = sum(x * weights[name] for name, x in result.metrics.items() if name not in _UNSCORED_LOSSES)
    for name, head in heads.items():
        result.metrics |= head.reduce_metrics(values[name])
    return result


def _add_media(result: ValidationResult, output: ForwardOutput) -> None:
    """Add the first utterance's alignment, mels and audio, for TensorBoard."""
    alignment, target, decoded = (
        output[key][0, : output.frame_lengths[0]].float().cpu().numpy() for key in ("alignment", "mel", "decoded")
    )
    alignment = alignment[:, : int(output["token_lengths"][0])]
    result.images["alignment"] = np.exp((alignment - alignment.max(1, keepdims=True)) / 2)
    result.images["mel, decoded above recorded"] = np.hstack([target, decoded])
    result.audio["decoded, by Griffin-Lim"] = griffin_lim(decoded[:_MAX_SAMPLE_FRAMES], output.network.config.mel)
