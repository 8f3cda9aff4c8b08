"""The optimizers' parameter groups."""

import torch
from torch import nn

from joint.config import load_config
from joint.train.optim import build_optimizers


def test_small_gradient_barely_moves_the_centroid_of_a_rare_class():
    config = load_config("finetune_speaker", ["train.weight_decay=0"]).train
    module = nn.ModuleDict(
        {"speaker": nn.ParameterDict({name: torch.zeros(15_000) for name in ("centroids", "other")})}
    )
    (optimizer,) = build_optimizers(module, config)

    def apply_gradient(value):
        before = {name: parameter[0].item() for name, parameter in module.speaker.items()}
        for parameter in module.parameters():
            parameter.grad = torch.full_like(parameter, value)
        optimizer.step()
        return {name: (before[name] - parameter[0].item()) / config.lr for name, parameter in module.speaker.items()}

    for value in (1.0, *[0.0] * 400):
        apply_gradient(value)
    step_sizes = apply_gradient(0.01)
    assert step_sizes["centroids"] < 0.05 and step_sizes["other"] > 0.3
