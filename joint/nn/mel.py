"""The log-mel spectrogram."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import MelConfig
from vocoder.fourier import compute_spectrum_magnitude, frame_signal

MEL_FLOOR = 1e-4
# Approximate statistics of level-normalized speech, which standardize network inputs.
LOG_MEL_MEAN, LOG_MEL_STD = -4.5, 2.0

# Slaney's scale: linear up to 1 kHz (15 mel), logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def compute_mel_edges(config: MelConfig) -> Tensor:
    """Return the filter edges [bins + 2] in Hz. Filter i spans edges i to i + 2 and peaks at edge i + 1."""
    low, high = (
        hz * _KNEE_MEL / _KNEE_HZ if hz < _KNEE_HZ else _KNEE_MEL + math.log(hz / _KNEE_HZ) / _LOG_STEP
        for hz in (config.fmin, config.fmax)
    )
    mel = torch.linspace(low, high, config.bins + 2, dtype=torch.float64)
    return torch.where(mel < _KNEE_MEL, mel * _KNEE_HZ / _KNEE_MEL, _KNEE_HZ * ((mel - _KNEE_MEL) * _LOG_STEP).exp())


def build_mel_filters(config: MelConfig) -> Tensor:
    """Return the filterbank [bins, window // 2 + 1]. It equals librosa's, whose import takes seconds."""
    edges = compute_mel_edges(config)[:, None]
    hz = torch.linspace(0, config.rate / 2, config.window // 2 + 1, dtype=torch.float64)
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    triangle = torch.minimum((hz - low) / (peak - low), (high - hz) / (high - peak)).clamp(min=0)
    return (triangle * 2 / (high - low)).float()


class LogMel(nn.Module):
    """The log-mel spectrogram of `config`. Frame t is centered on sample (t + ½) hop."""

    filters: Tensor
    window: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("filters", build_mel_filters(config).T.contiguous(), persistent=False)
        self.register_buffer("window", torch.hann_window(config.window), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """`waveform` [batch, samples] -> [batch, samples // hop, bins]."""
        with torch.autocast(waveform.device.type, enabled=False):
            return (self.compute_magnitude(waveform) @ self.filters).clamp(min=MEL_FLOOR).log()

    def compute_magnitude(self, waveform: Tensor) -> Tensor:
        """`waveform` [batch, samples] -> the STFT magnitude [batch, samples // hop, window // 2 + 1]."""
        window_length, hop_length = self.config.window, self.config.hop
        padding = window_length - hop_length
        padded = F.pad(waveform.float(), (padding // 2, padding - padding // 2))
        frames = frame_signal(padded, window_length, hop_length) * self.window
        return compute_spectrum_magnitude(frames, window_length, 1e-12)
