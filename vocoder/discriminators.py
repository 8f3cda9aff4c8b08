"""Discriminators: MelGAN's multi-scale one, cheaper ones on spectrograms, and HiFi-GAN's multi-period one."""

from collections.abc import Iterable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocoder.losses import REFERENCE_RATE_HZ, DiscriminatorOutput, Resolution, compute_stft_magnitude, scale_resolutions
from vocoder.melgan import LEAKY_RELU_SLOPE, apply_weight_norm, build_reflect_conv

_SCALE_COUNT, _DOWNSAMPLING_COUNT, _MAX_CHANNELS = 3, 3, 512
_RESOLUTIONS: tuple[Resolution, ...] = ((512, 160, 400), (128, 40, 128))  # for harmonics, and for glottal pulses
_LONG_RESOLUTION: Resolution = (1024, 160, 1024)
_PERIODS, _PERIOD_CHANNELS = (2, 3, 5, 7, 11), (1, 32, 128, 256, 512)


class MultiScaleDiscriminator(nn.Module):
    """MelGAN's discriminators, on the waveform at its full, half and quarter sample rate."""

    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_build_scale_discriminator() for _ in range(_SCALE_COUNT))

    def forward(self, waveform: Tensor) -> DiscriminatorOutput:
        """Score `waveform` [batch, samples]."""
        x, result = waveform[:, None], DiscriminatorOutput([], [])
        for discriminator in self.scales:
            assert isinstance(discriminator, nn.Sequential)
            *layers, output = discriminator
            features = x
            for conv, activation in zip(layers[::2], layers[1::2], strict=True):
                result.feature_maps.append(features := activation(conv(features)))
            result.scores.append(output(features).float())
            x = F.avg_pool1d(x, 4, 2, 1, count_include_pad=False)
        return result


class PatchDiscriminator(nn.Module):
    """Scores patches of a log spectrogram with `bin_count` bins. `stride` is in frames and bins."""

    def __init__(self, bin_count: int, stride: tuple[int, int], channels: int = 32) -> None:
        super().__init__()
        (frame_stride, bin_stride), hidden = stride, 2 * channels
        padding = (-(-frame_stride // 2), bin_stride // 2)
        self.stem = nn.Conv2d(1, channels, (2 * frame_stride, 2 * bin_stride), stride, padding)
        # A frequency position embedding, since texture varies with frequency. Its name is a checkpoint key.
        self.place = nn.Parameter(torch.zeros(channels, 1, bin_count // bin_stride))
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, hidden, 3, step, 1) for inputs, step in ((channels, (1, 2)), (hidden, 2), (hidden, 2))
        )
        self.outputs = nn.ModuleList(nn.Conv2d(hidden, 1, 1) for _ in self.convs[1:])
        for conv in (self.stem, *self.convs):
            nn.init.kaiming_normal_(conv.get_parameter("weight"), LEAKY_RELU_SLOPE)
        self.to(memory_format=torch.channels_last)

    def forward(self, spectrogram: Tensor) -> DiscriminatorOutput:
        """Score `spectrogram` [batch, frames, bins]."""
        x = self.stem(spectrogram[:, None])
        maps = [F.leaky_relu_(x.add_(self.place.to(x.dtype)), LEAKY_RELU_SLOPE)]
        for conv in self.convs:
            maps.append(F.leaky_relu_(conv(maps[-1]), LEAKY_RELU_SLOPE))
        return DiscriminatorOutput([head(x).float() for head, x in zip(self.outputs, maps[2:], strict=True)], maps)


class _StftDiscriminator(PatchDiscriminator):
    def __init__(self, resolution: Resolution, channels: int = 32) -> None:
        super().__init__(resolution[0] // 2, (2, 4), channels)
        self.resolution = resolution

    def forward(self, waveform: Tensor) -> DiscriminatorOutput:
        return super().forward((compute_stft_magnitude(waveform, *self.resolution)[..., :-1] + 1e-3).log() / 2 + 1.5)


class _PeriodDiscriminator(nn.Module):
    """Convolves over every `period`-th sample, for each offset (Kong et al., 2020)."""

    def __init__(self, period: int) -> None:
        super().__init__()
        self.period, channels = period, _PERIOD_CHANNELS[-1]
        self.convs = nn.ModuleList(
            nn.Conv2d(inputs, outputs, (5, 1), (3, 1), (2, 0)) for inputs, outputs in pairwise(_PERIOD_CHANNELS)
        ).append(nn.Conv2d(channels, channels, (5, 1), padding=(2, 0)))
        self.output = nn.Conv2d(channels, 1, (3, 1), padding=(1, 0))
        self.to(memory_format=torch.channels_last)

    def forward(self, waveform: Tensor) -> DiscriminatorOutput:
        x = F.pad(10 * waveform, (0, -waveform.shape[1] % self.period)).view(len(waveform), 1, -1, self.period)
        feature_maps = [x := F.leaky_relu_(conv(x), LEAKY_RELU_SLOPE) for conv in self.convs]
        return DiscriminatorOutput([self.output(x).float()], feature_maps)


class SpectrogramDiscriminators(nn.Module):
    """STFT magnitude discriminators for `sample_rate` Hz. They ignore phase, and quickly detect over-smoothing."""

    def __init__(self, sample_rate: int = REFERENCE_RATE_HZ) -> None:
        super().__init__()
        self.views = nn.ModuleList(map(_StftDiscriminator, scale_resolutions(_RESOLUTIONS, sample_rate)))

    def forward(self, waveform: Tensor) -> DiscriminatorOutput:
        """Score `waveform` [batch, samples]."""
        return merge_discriminator_outputs(discriminator(waveform) for discriminator in self.views)


class PeriodDiscriminators(nn.Module):
    """HiFi-GAN's phase-sensitive period discriminators, and wide STFT discriminators for `sample_rate` Hz."""

    def __init__(self, sample_rate: int = REFERENCE_RATE_HZ) -> None:
        super().__init__()
        self.parts = nn.ModuleList(map(_PeriodDiscriminator, _PERIODS))
        for resolution in scale_resolutions((_LONG_RESOLUTION, *_RESOLUTIONS), sample_rate):
            self.parts.append(_StftDiscriminator(resolution, 64))

    def forward(self, waveform: Tensor) -> DiscriminatorOutput:
        """Score `waveform` [batch, samples]."""
        return merge_discriminator_outputs(discriminator(waveform) for discriminator in self.parts)


def merge_discriminator_outputs(outputs: Iterable[DiscriminatorOutput]) -> DiscriminatorOutput:
    """Concatenate the score lists, and the feature map lists, of `outputs`."""
    return DiscriminatorOutput(*([x for tensors in field for x in tensors] for field in zip(*outputs, strict=True)))


def _build_scale_discriminator(channels: int = 16) -> nn.Sequential:
    convs = [build_reflect_conv(1, channels, 15)]
    for _ in range(_DOWNSAMPLING_COUNT):
        inputs, channels = channels, min(4 * channels, _MAX_CHANNELS)
        convs.append(apply_weight_norm(nn.Conv1d(inputs, channels, 41, stride=4, padding=20, groups=inputs // 4)))
    convs.append(apply_weight_norm(nn.Conv1d(channels, channels, 5, padding=2)))
    layers = [layer for conv in convs for layer in (conv, nn.LeakyReLU(LEAKY_RELU_SLOPE))]
    return nn.Sequential(*layers, apply_weight_norm(nn.Conv1d(channels, 1, 3, padding=1)))
