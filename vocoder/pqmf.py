"""The pseudo-quadrature mirror filter bank of Multi-Band MelGAN."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BAND_COUNT = 4
_TAPS, _CUTOFF, _BETA = 62, 0.142, 9.0


class PQMF(nn.Module):
    """Converts a waveform to critically sampled sub-bands and back."""

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        time = torch.arange(_TAPS + 1, dtype=torch.float64) - _TAPS / 2
        window = torch.kaiser_window(_TAPS + 1, periodic=False, beta=_BETA, dtype=torch.float64)
        band = torch.arange(BAND_COUNT, dtype=torch.float64)[:, None]
        carrier = ((2 * band + 1) * math.pi / (2 * BAND_COUNT) * time + (-1) ** band * math.pi / 4).cos()
        filters = 2 * _CUTOFF * torch.sinc(_CUTOFF * time) * window * carrier
        self.register_buffer("filters", filters[:, None].float(), persistent=False)

    def analyze(self, waveform: Tensor) -> Tensor:
        """Map `waveform` [batch, samples] to [batch, 4, samples // 4]."""
        with torch.autocast(waveform.device.type, enabled=False):
            return F.conv1d(waveform[:, None].float(), self.filters, stride=BAND_COUNT, padding=_TAPS // 2)

    def synthesize(self, bands: Tensor) -> Tensor:
        """Invert `analyze` on `bands`. The synthesis filters are the analysis filters reversed in time."""
        with torch.autocast(bands.device.type, enabled=False):
            return F.conv_transpose1d(
                bands.float(), BAND_COUNT * self.filters, None, BAND_COUNT, _TAPS // 2, BAND_COUNT - 1
            )[:, 0]
