"""The losses that tie the speech and text embeddings together."""

from typing import Literal

import torch
from torch import Tensor

from joint.errors import JointError
from joint.models.asr.losses import compute_ctc_loss
from joint.models.head import ForwardOutput
from joint.nn.layers import compute_l1_loss
from joint.registry import register_loss


@register_loss("match", inputs=("z_speech", "z_text"))
def compute_matching_loss(output: ForwardOutput, *, stop_gradient: Literal["speech", "text"] | None = None) -> Tensor:
    """L1 distance between the two modalities, per frame and channel. The modality `stop_gradient` is a fixed target."""
    speech, text = (
        output[f"z_{name}"].detach() if name == stop_gradient else output[f"z_{name}"] for name in ("speech", "text")
    )
    return compute_l1_loss(speech, text, output.frame_mask)


@register_loss("text_ctc", task="asr")
def compute_text_ctc_loss(output: ForwardOutput) -> Tensor:
    """The recognizer's CTC loss on `z_text`, which ties the modalities through their labels."""
    if "logits" not in output:
        raise JointError("train.weights.text_ctc needs the task `asr`, without train.synthesis_only")
    logits = output.network.ctc(output["z_text"])
    return compute_ctc_loss(logits, output.frame_lengths, output["characters"], output["character_lengths"])


@register_loss("decorrelate", task="match", inputs=("z_speech", "z_text"))
def compute_decorrelation_loss(output: ForwardOutput) -> Tensor:
    """Mean squared correlation between two channels of the standardised embeddings.

    Without it, matching rewards copying one easily matched signal into most channels. The variance term is
    zero under batch statistics; under frozen statistics it stops matching from shrinking the embeddings.
    """
    mask = output.frame_mask.repeat(2, 1)
    frames = (torch.cat([output["z_speech"], output["z_text"]]) * mask[..., None]).flatten(0, 1)
    correlation = (frames.T @ frames).float() / mask.sum()
    variance = correlation.diag()
    return (correlation - variance.diag()).square().mean() + 0.1 * (variance - 1).square().mean()
