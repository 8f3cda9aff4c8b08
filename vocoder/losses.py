"""Spectral and adversarial losses between a generated and a target waveform."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocoder.fourier import compute_spectrum_magnitude, frame_signal

Resolution = tuple[int, int, int]  # FFT size, hop length and window length, in samples

REFERENCE_RATE_HZ = 16_000  # of the resolution constants; `scale_resolutions` converts them to any other
FULL_BAND_RESOLUTIONS: tuple[Resolution, ...] = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))
SUB_BAND_RESOLUTIONS: tuple[Resolution, ...] = ((384, 30, 150), (683, 60, 300), (171, 10, 60))
_MIN_POWER = 1e-7


class DiscriminatorOutput(NamedTuple):
    """The outputs of a set of discriminators. Each tensor has the batch axis first."""

    scores: list[Tensor]  # trained towards 1 for real and 0 for generated input
    feature_maps: list[Tensor]  # of the hidden layers


class AdversarialLosses(NamedTuple):
    """Scalar GAN losses. `adversarial` and `feature_match` train the generator."""

    adversarial: Tensor
    discriminator: Tensor
    feature_match: Tensor


def scale_resolutions(resolutions: Sequence[Resolution], sample_rate: int) -> list[Resolution]:
    """Return `resolutions` with the same durations at `sample_rate` Hz."""
    ratio = sample_rate / REFERENCE_RATE_HZ
    return [(round(size * ratio), round(hop * ratio), round(window * ratio)) for size, hop, window in resolutions]


def compute_stft_loss(generated: Tensor, target: Tensor, resolutions: Sequence[Resolution]) -> Tensor:
    """Spectral convergence plus log-magnitude L1 of two [batch, samples], averaged over `resolutions`."""
    losses = []
    for resolution in resolutions:
        actual, expected = (compute_stft_magnitude(waveform, *resolution) for waveform in (generated, target))
        losses.append((expected - actual).norm() / expected.norm() + (expected.log() - actual.log()).abs().mean())
    return torch.stack(losses).mean()


def compute_adversarial_losses(discriminators: nn.Module, generated: Tensor, target: Tensor) -> AdversarialLosses:
    """Least-squares GAN losses and the relative L1 feature matching loss, for two batches of one shape.

    Each has a gradient only for the generator or only for `discriminators`, so one backward pass trains both.
    """
    detached = {name: parameter.detach() for name, parameter in discriminators.named_parameters()}
    generator_pass = torch.func.functional_call(discriminators, detached, (generated,))
    scores, feature_maps = discriminators(torch.cat([target, generated.detach()]))
    real_scores, fake_scores = zip(*(score.chunk(2) for score in scores), strict=True)
    pairs = zip(generator_pass.feature_maps, (x.detach()[: len(target)] for x in feature_maps), strict=True)
    distances = [(fake - real).abs().mean() / real.abs().mean() for fake, real in pairs]
    return AdversarialLosses(
        _compute_least_squares(generator_pass.scores, 1),
        _compute_least_squares(real_scores, 1) + _compute_least_squares(fake_scores, 0),
        torch.stack(distances).float().mean(),
    )


def compute_stft_magnitude(waveform: Tensor, fft_size: int, hop_length: int, window_length: int) -> Tensor:
    """Map `waveform` [batch, samples] to [batch, frames, fft_size // 2 + 1], framed as by `torch.stft`."""
    left = (fft_size - window_length) // 2  # the zeros around a window change only the phase
    padded = F.pad(waveform.float(), (fft_size // 2, fft_size // 2), "reflect")
    end = padded.shape[1] - (fft_size - window_length - left)
    frames = frame_signal(padded[:, left:end], window_length, hop_length)
    window = torch.hann_window(window_length, device=waveform.device)
    return compute_spectrum_magnitude(frames * window, fft_size, _MIN_POWER)


def _compute_least_squares(scores: Sequence[Tensor], label: int) -> Tensor:
    return torch.stack([(score - label).square().mean() for score in scores]).mean()
