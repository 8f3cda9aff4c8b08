"""Closed-form initialization of a distilled feature extractor, by channel pruning of the teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from joint.audio.level import SPEECH_RMS
from joint.models.encoders.conv_feature_extractor import CONV_PADDING, ConvFeatureExtractor, apply_conv_group_norm
from joint.models.encoders.distilled_feature_extractor import DistilledFeatureExtractor, unfold_conv_input
from joint.nn.layers import apply_conv_channels_last

_FIT_ROW_COUNT = 20_000  # time steps per least-squares fit; at twice as many, they are subsampled
_RIDGE = 1e-3


@torch.no_grad()
def prune_conv_channels(convs: ConvFeatureExtractor, front_end: DistilledFeatureExtractor, waveforms: Tensor) -> None:
    """Initialize `front_end` from the teacher `convs`, with statistics of `waveforms` [batch, samples].

    Each layer keeps a subset of the channels, and the next is fitted to the teacher's by least squares.
    """
    padded = F.pad(waveforms / SPEECH_RMS, (CONV_PADDING, CONV_PADDING))
    teacher_states = F.gelu(apply_conv_group_norm(padded, None, convs.convs[0], convs.norms[0]))
    conv_weights = [conv.get_parameter("weight") for conv in convs.convs]
    channels = _select_channels(teacher_states, conv_weights[1], front_end.input_conv.out_channels)
    for module, source in ((front_end.input_conv, convs.convs[0]), (front_end.norm, convs.norms[0])):
        for name, parameter in module.named_parameters():
            parameter.copy_(source.get_parameter(name)[channels])
    student_states = teacher_states[..., channels]
    for index, layer in enumerate(front_end.layers, 1):
        weight, target = layer.get_parameter("weight"), apply_conv_channels_last(teacher_states, convs.convs[index])
        teacher_states, windows = F.gelu(target), unfold_conv_input(student_states, index)
        if len(weight) < target.shape[2]:
            target = target[..., _select_channels(teacher_states, conv_weights[index + 1], len(weight))]
        target = _sample_rows(target)
        row_weights = _compute_row_weights(target)
        inputs, target = F.pad(_sample_rows(windows), (0, 1), value=1.0) * row_weights, target * row_weights
        gram = (inputs.T @ inputs).double()
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        solution = torch.linalg.solve(gram, (inputs.T @ target).double())
        weight.copy_(solution[:-1].T)
        layer.get_parameter("bias").copy_(solution[-1])
        student_states = F.gelu(layer(windows))


def _select_channels(x: Tensor, next_weight: Tensor, count: int) -> list[int]:
    """Greedily select `count` channels of `x` that best explain the output of the convolution `next_weight`."""
    rows = _sample_rows(x)
    covariance = (rows * _compute_row_weights(rows)).T.cov().double()
    unexplained, selected = next_weight.mT.flatten(0, 1).double() @ covariance, list[int]()
    for _ in range(count):
        gains = unexplained.square().sum(0) / (covariance.diagonal() + 1e-9)
        gains[selected] = -1
        selected.append(best := int(gains.argmax()))
        regression = covariance[best] / (covariance[best, best] + 1e-12)
        unexplained = unexplained - unexplained[:, best, None] * regression
        covariance = covariance - covariance[:, best, None] * regression
    return selected


def _sample_rows(x: Tensor) -> Tensor:
    rows = x.flatten(0, 1)
    return rows[:: max(len(rows) // _FIT_ROW_COUNT, 1)]


def _compute_row_weights(rows: Tensor) -> Tensor:
    """Weights that raise quiet `rows` relative to loud ones, since the speech encoder normalizes each frame."""
    return (rows.norm(dim=1, keepdim=True) + 1).rsqrt()
