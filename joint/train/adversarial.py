"""Adversarial training, which restores the detail that an L1 loss averages away."""

import logging
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from joint.config.training import GanTrainConfig
from joint.models.weights import read_weights
from joint.nn.mel import LOG_MEL_MEAN, LOG_MEL_STD
from joint.train.checkpoint import CHECKPOINT, DISCRIMINATOR_WEIGHTS, select_by_prefix
from vocoder.discriminators import PatchDiscriminator, merge_discriminator_outputs
from vocoder.losses import DiscriminatorOutput, compute_adversarial_losses

log = logging.getLogger(__name__)

_STRIDES = ((1, 2), (2, 4))  # in frames and bins: the first resolves harmonics, the second whole syllables


class MelDiscriminators(nn.Module):
    """The TTS decoder's discriminators, for a log-mel with `bin_count` bins."""

    def __init__(self, bin_count: int) -> None:
        super().__init__()
        self.views = nn.ModuleList(PatchDiscriminator(bin_count, stride) for stride in _STRIDES)

    def forward(self, mel: Tensor) -> DiscriminatorOutput:
        """Score `mel` [batch, frames, bins]."""
        # Level and spectral tilt would dominate the fine structure, so they are scaled down.
        smooth = F.avg_pool2d(mel[:, None], 5, 1, 2, count_include_pad=False)[:, 0]
        emphasized = (smooth - LOG_MEL_MEAN) / LOG_MEL_STD / 2 + 2 * (mel - smooth)
        return merge_discriminator_outputs(discriminator(emphasized) for discriminator in self.views)


def compute_gan_losses(discriminators: nn.Module, predicted: Tensor, target: Tensor) -> dict[str, Tensor]:
    """Return the unweighted losses of the `discriminators` and of the generator of `predicted`."""
    adversarial, discriminator, feature_match = compute_adversarial_losses(discriminators, predicted, target)
    return {"discriminator": discriminator, "feature_match": feature_match, "adversarial": adversarial}


def get_selection_score(config: GanTrainConfig, step_count: int, score: float) -> float:
    """Return `score`, or with GAN losses one that selects the newest weights: they trade spectral error for quality."""
    return -step_count if config.is_adversarial(step_count - 1) else score


def load_discriminators(discriminators: nn.Module, init: Path) -> None:
    """Load `discriminators` from the run directory `init`, if it has ones with the same tensor names and shapes."""
    weights = {}
    if (path := init / DISCRIMINATOR_WEIGHTS).exists():
        weights = read_weights(path)
    elif (path := init / CHECKPOINT).exists():  # release 0.5.1 stored them only there
        weights = select_by_prefix(read_weights(path), "weights/discriminators.")
    expected_shapes = {name: x.shape for name, x in discriminators.state_dict().items()}
    if {name: x.shape for name, x in weights.items()} == expected_shapes:
        discriminators.load_state_dict(weights)
        log.info("discriminators: loaded from %s", path)
    else:
        log.info("discriminators: newly initialized, since %s has none of this kind", init)
