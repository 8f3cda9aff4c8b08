"""A vocoder that filters a pulse train and white noise with two predicted spectral envelopes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vocoder.fourier import frame_signal, irfft, rfft

_SUBFRAME_COUNT = 4  # STFT frames, and envelopes, per mel frame
ENVELOPES_PER_FRAME = 2 * _SUBFRAME_COUNT  # a periodic and an aperiodic one
_SMOOTHING_HZ = 120.0
_HIGH_BAND_SPACING_HZ = 250


class ConvNeXtBlock(nn.Module):
    """A depthwise convolution over time and a pointwise MLP, with a residual connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, (1, 7), padding=(0, 3), groups=channels)
        self.mix = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.GELU(), nn.Linear(2 * channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` [batch, frames, channels] to the same shape."""
        return x + self.mix(self.depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0])


class SourceFilter(nn.Module):
    """Generates `hop_length` samples at `sample_rate` Hz per frame of a mel computed at `mel_sample_rate` Hz.

    Envelopes are linear between knots: the mel filters' center frequencies `mel_hz` [bins], and evenly
    spaced ones in the band that the mel does not cover.
    """

    smoothing: Tensor
    to_gain: Tensor
    to_phase: Tensor
    window: Tensor
    mel_hz: Tensor

    def __init__(
        self, mel_hz: Tensor, mel_sample_rate: int, sample_rate: int, hop_length: int, channels: int, block_count: int
    ) -> None:
        super().__init__()
        self.sample_rate, self.hop_length = sample_rate, hop_length  # `hop_length` is also the STFT's window length
        self.stft_hop, self.fft_size = hop_length // _SUBFRAME_COUNT, hop_length * 8 // 5
        self.frame_offset = hop_length // 10  # zeros before each frame, for the noise filter, which has zero phase
        high_band_hz = torch.tensor(range(mel_sample_rate // 2, sample_rate // 2, _HIGH_BAND_SPACING_HZ))
        knot_hz = torch.cat([mel_hz, high_band_hz])
        self.knot_count = len(knot_hz)
        self.input = nn.Linear(2 * len(mel_hz) + 2, channels)
        self.blocks = nn.Sequential(*(ConvNeXtBlock(channels) for _ in range(block_count)), nn.LayerNorm(channels))
        self.output = nn.Linear(channels, ENVELOPES_PER_FRAME * self.knot_count)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        to_gain = _build_interpolation_matrix(knot_hz, torch.linspace(0, sample_rate / 2, self.fft_size // 2 + 1))
        smoothing = (-0.5 * ((mel_hz[:, None] - knot_hz) / _SMOOTHING_HZ).square()).softmax(0)
        buffers = {
            "smoothing": F.threshold(smoothing, 1e-6, 0.0),
            "to_gain": to_gain,
            "to_phase": _compute_minimum_phase(to_gain, self.fft_size),
            "window": torch.hann_window(hop_length),
            "mel_hz": mel_hz,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, mel: Tensor, contour: Tensor, voiced: Tensor, noise: Tensor) -> Tensor:
        """Map the log-mel `mel` [batch, frames, bins] to a waveform [batch, frames * hop_length].

        `contour` [batch, frames] is F0 in Hz, interpolated where the mask `voiced` is false. `noise` is
        white, with unit variance and the shape of the output.
        """
        voiced, contour = voiced[..., None].float(), contour[..., None]
        harmonics = (2 * math.pi * self.mel_hz / contour).cos() * (self.mel_hz < 2000) * voiced
        x = torch.cat([mel / 2 + 2, harmonics / 2, 4 * (contour / 150).log(), 2 * voiced], 2)
        offsets = self.output(self.blocks(self.input(x))).float().view(mel.shape[0], -1, 2, self.knot_count)
        with torch.autocast(mel.device.type, enabled=False):
            envelope = (mel.exp() @ self.smoothing).log()
            # With zero offsets, voiced frames are mostly pulses and the others mostly noise.
            prior = torch.cat([envelope - 4 * (1 - voiced), envelope - 0.5 - 2 * voiced], 2)
            prior = _upsample_linear(prior, _SUBFRAME_COUNT).view_as(offsets)
            periodic, aperiodic = (prior + offsets).clamp(max=5).unbind(2)
            pulses = self._generate_pulses(_upsample_linear(contour, self.hop_length)[..., 0])
            gain, phase = (periodic @ self.to_gain).exp(), periodic @ self.to_phase
            (real, imaginary), cos, sin = self._stft(pulses), gain * phase.cos(), gain * phase.sin()
            (noise_real, noise_imaginary), noise_gain = self._stft(noise), (aperiodic @ self.to_gain).exp()
            return self._istft(
                real * cos - imaginary * sin + noise_real * noise_gain,
                real * sin + imaginary * cos + noise_imaginary * noise_gain,
            )

    def _generate_pulses(self, f0: Tensor) -> Tensor:
        """Sum the harmonics of `f0` [batch, samples] up to the Nyquist frequency, at unit total power."""
        cycles = (f0.double() / self.sample_rate).cumsum(1)
        half_phase = (math.pi * (cycles - cycles.round())).float()
        half_phase = torch.where(half_phase.abs() < 1e-6, 1e-6, half_phase)
        harmonic_count = (self.sample_rate / 2 / f0).floor()
        return (((2 * harmonic_count + 1) * half_phase).sin() / half_phase.sin() - 1) * (2 * harmonic_count).rsqrt()

    def _stft(self, waveform: Tensor) -> tuple[Tensor, Tensor]:
        padding = (self.hop_length - self.stft_hop) // 2
        frames = frame_signal(F.pad(waveform, (padding, padding)), self.hop_length, self.stft_hop)
        return rfft(frames * self.window, self.fft_size, self.frame_offset)

    def _istft(self, real: Tensor, imaginary: Tensor) -> Tensor:
        """Overlap-add without a synthesis window: each frame's zero padding holds the filters' tails."""
        hop, last_index = self.stft_hop, self.fft_size // self.stft_hop
        frames = F.pad(irfft(real, imaginary, self.fft_size), (0, -self.fft_size % hop))
        shifted = [
            F.pad(frames[..., index * hop : (index + 1) * hop], (0, 0, index, last_index - index))
            for index in range(last_index + 1)
        ]
        start = self.frame_offset + (self.hop_length - hop) // 2
        return torch.stack(shifted).sum(0).flatten(1)[:, start : start + real.shape[1] * hop] * (2 / _SUBFRAME_COUNT)


def _upsample_linear(x: Tensor, factor: int) -> Tensor:
    """Map `x` [batch, steps, channels] to [batch, steps * factor, channels]."""
    previous, following = torch.cat([x[:, :1], x[:, :-1]], 1), torch.cat([x[:, 1:], x[:, -1:]], 1)
    offset = (torch.arange(factor, device=x.device)[:, None] + 0.5) / factor - 0.5
    right, left = (following - x)[:, :, None] * offset.clamp(min=0), (x - previous)[:, :, None] * offset.clamp(max=0)
    return (x[:, :, None] + right + left).flatten(1, 2)


def _build_interpolation_matrix(knots: Tensor, points: Tensor) -> Tensor:
    """Return the [knots, points] matrix of linear interpolation, constant beyond both ends."""
    right = torch.searchsorted(knots, points).clamp(1, len(knots) - 1)
    weight = ((points - knots[right - 1]) / (knots[right] - knots[right - 1])).clamp(0, 1)
    return F.one_hot(right, len(knots)).T * weight + F.one_hot(right - 1, len(knots)).T * (1 - weight)


def _compute_minimum_phase(log_gain: Tensor, fft_size: int) -> Tensor:
    """Return the phase of the minimum-phase filter for each row of `log_gain`. It is linear in `log_gain`."""
    cepstrum = torch.fft.irfft(log_gain, fft_size)
    return torch.fft.rfft(2 * cepstrum[:, : fft_size // 2], fft_size).imag.contiguous()
