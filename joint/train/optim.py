"""Optimizers, the learning rate schedule and the EMA of the weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import AdamW, Muon, Optimizer

from joint.config import TrainConfig
from joint.nn.device import has_fast_bf16
from joint.nn.layers import Classifier

_MIN_MUON_DIM = 64
_BETA1, _BETA2 = 0.9, 0.98
# One of thousands of speaker classes occurs once in hundreds of steps. If the second moment decays in between, an
# impostor's small gradient moves the centroid as far as the speaker's own does.
_CLASSES_PER_AVERAGED_STEP = 15


class Float32Muon(Muon):
    """Muon with Newton-Schulz iterations in float32. Torch's use bf16, which is slow on a CPU that emulates it."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each matrix that has a gradient."""
        (group,) = self.param_groups
        (a, b, c), lr, momentum = group["ns_coefficients"], group["lr"], group["momentum"]
        for matrix in (parameter for parameter in group["params"] if parameter.grad is not None):
            buffer = self.state[matrix].setdefault("momentum_buffer", torch.zeros_like(matrix))
            x = matrix.grad.lerp(buffer.lerp_(matrix.grad, 1 - momentum), momentum)
            is_tall = len(x) > x.shape[1]
            x = (x.T if is_tall else x) / x.norm().clamp(min=group["eps"])
            for _ in range(group["ns_steps"]):
                gram = x @ x.T
                x = a * x + (b * gram + c * gram @ gram) @ x
            matrix.mul_(1 - lr * group["weight_decay"])
            matrix.sub_(x.T if is_tall else x, alpha=lr * 0.2 * max(x.shape) ** 0.5)  # "match_rms_adamw"


def build_optimizers(
    module: nn.Module, config: TrainConfig, parameters: Iterable[nn.Parameter] | None = None
) -> list[Optimizer]:
    """Return the optimizers of the trainable `parameters` of `module`, by default all of them.

    With `config.optimizer="muon"`, Muon takes the matrices of hidden linear layers. AdamW takes all others.
    """
    trainable = [parameter for parameter in parameters or module.parameters() if parameter.requires_grad]
    if config.optimizer == "adam":
        return [AdamW(trainable, config.lr, weight_decay=config.weight_decay, fused=True)]
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear) and not isinstance(layer, Classifier))
    eligible = {layer.weight for layer in layers if min(layer.weight.shape) >= _MIN_MUON_DIM}
    others = [parameter for parameter in trainable if parameter not in eligible]
    centroids = {parameter for name, parameter in module.named_parameters() if name.endswith("speaker.centroids")}
    groups: list[dict[str, Any]] = [{"params": [parameter for parameter in others if parameter not in centroids]}]
    for parameter in centroids.intersection(others):
        beta2 = max(_BETA2, 1 - _CLASSES_PER_AVERAGED_STEP / len(parameter))
        groups.append({"params": [parameter], "betas": (_BETA1, beta2)})
    adam = AdamW(groups, config.lr, (_BETA1, _BETA2), weight_decay=config.weight_decay, fused=True)
    optimizers: list[Optimizer] = [adam]
    if matrices := [parameter for parameter in trainable if parameter in eligible]:
        muon = Muon if has_fast_bf16(matrices[0].device) else Float32Muon
        optimizers.append(muon(matrices, config.lr, config.weight_decay, adjust_lr_fn="match_rms_adamw"))
    return optimizers


def compute_learning_rate(config: TrainConfig, step: int, total_steps: int) -> float:
    """Linear warmup, a plateau or Noam decay, and linear decay over the last `config.decay` of `total_steps`."""
    warmup = (step + 1) / (config.warmup + 1)
    plateau = warmup**-0.5 if config.schedule == "noam" else 1.0
    decay = (total_steps - step) / (config.decay * total_steps) if config.decay else 1.0
    return config.lr * min(warmup, plateau * min(decay, 1.0))


@torch.no_grad()
def update_ema(ema: nn.Module, module: nn.Module, decay: float, step: int) -> None:
    """Move the weights and buffers of `ema` towards `module` by 1 - `decay`, or by more at a low `step`."""
    averaged, current = ([x for x in m.state_dict().values() if x.is_floating_point()] for m in (ema, module))
    torch._foreach_lerp_(averaged, current, max(1 - decay, 9 / (step + 9)))
