"""The TTS decoder: the shared embedding, a voice and F0 to a mel spectrogram."""

import torch
from torch import Tensor, nn

from joint.config import DecoderConfig, MelConfig
from joint.models.tts.voice_encoder import REFERENCE_LOG_F0
from joint.nn.conformer import Conformer
from joint.nn.layers import ConvStack
from joint.nn.mel import LOG_MEL_STD, build_mel_filters

_COMB_COUNT, _COMB_OCTAVES, _MIN_F0_HZ = 1024, 4, 45.0  # the log F0 grid of the harmonic combs
_F0_FREQUENCY_COUNT = 8  # of the sinusoidal F0 encoding


class MelDecoder(nn.Module):
    """A Conformer over `input_dim` channels, conditioned on a voice vector of size `voice_dim`, and a postnet."""

    combs: Tensor

    def __init__(self, config: DecoderConfig, mel: MelConfig, input_dim: int, voice_dim: int) -> None:
        super().__init__()
        dim = config.encoder.dim
        self.input = nn.Linear(input_dim, dim)
        self.pitch = nn.Linear(2 * _F0_FREQUENCY_COUNT + mel.bins, dim, bias=False) if config.pitch else None
        self.encoder = Conformer(config.encoder, voice_dim)
        self.output = nn.Linear(dim, mel.bins * (2 if config.pitch else 1))
        self.postnet = ConvStack(mel.bins, config.postnet_channels, mel.bins, (5,) * 5)
        nn.init.zeros_(self.postnet.output.weight)
        if config.pitch:
            self.register_buffer("combs", _build_harmonic_combs(mel), persistent=False)

    def forward(self, z: Tensor, mask: Tensor, voice: Tensor, mean_mel: Tensor, f0: Tensor) -> tuple[Tensor, Tensor]:
        """`z` [batch, frames, input_dim] -> the log-mel [batch, frames, bins] before and after the postnet.

        Both are offsets from the voice's `mean_mel` [batch, bins]. The harmonic comb of `f0` [batch, frames], in Hz
        and 0 if unvoiced, comes from a lookup table; the network predicts only its gain in each bin.
        """
        x = self.input(z)
        if self.pitch:
            voiced, f0 = (f0 > 0)[..., None], f0.clamp(min=_MIN_F0_HZ)
            comb_index = ((f0 / _MIN_F0_HZ).log2() * _COMB_COUNT / _COMB_OCTAVES).round().long()
            comb = self.combs[comb_index.clamp(max=_COMB_COUNT - 1)] * voiced
            angles = (f0.log() - REFERENCE_LOG_F0)[..., None] * 1.6 ** torch.arange(
                _F0_FREQUENCY_COUNT, device=z.device
            )
            x = x + self.pitch(torch.cat([angles.sin() * voiced, angles.cos() * voiced, comb / 2], 2))
        offset = self.output(self.encoder(x, mask, voice)).float()
        if self.pitch:
            offset, comb_gain = offset.chunk(2, 2)
            offset = offset + comb * (0.5 + comb_gain / 2) / LOG_MEL_STD
        refined = offset + self.postnet(offset, mask)
        return mean_mel[:, None] + offset * LOG_MEL_STD, mean_mel[:, None] + refined * LOG_MEL_STD


def _build_harmonic_combs(mel: MelConfig) -> Tensor:
    """Return [_COMB_COUNT, bins]: the log-mel of equal-amplitude harmonics of each F0, relative to a flat spectrum."""
    f0 = _MIN_F0_HZ * 2 ** (torch.arange(_COMB_COUNT)[:, None] * _COMB_OCTAVES / _COMB_COUNT)
    hz = torch.linspace(0, mel.rate / 2, mel.window // 2 + 1)
    distance = hz - f0 * (hz / f0).round().clamp(min=1)
    peaks = (-0.5 * (distance * mel.window / mel.rate).square().clamp(max=50)).exp() + 0.02
    filters = build_mel_filters(mel)
    return (peaks @ filters.T / peaks.mean(1, keepdim=True) / filters.sum(1)).log()
