"""A complete vocoder: source-filter, Multi-Band MelGAN, or the first corrected by the second."""

import torch
from torch import Tensor, nn

from vocoder.melgan import MelGAN
from vocoder.pqmf import PQMF
from vocoder.source_filter import SourceFilter


class Vocoder(nn.Module):
    """With both parts, `melgan` adds a residual to the draft waveform of `source_filter`."""

    def __init__(self, source_filter: SourceFilter | None, melgan: MelGAN | None) -> None:
        super().__init__()
        self.source_filter, self.melgan, self.pqmf = source_filter, melgan, PQMF()

    def forward(
        self, mel: Tensor, contour: Tensor, voiced: Tensor, noise: Tensor, uncorrected_count: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """Return the waveform [batch, samples], and its sub-bands [batch, 4, samples // 4] if MelGAN made all rows.

        The inputs are those of `SourceFilter`. The first `uncorrected_count` rows bypass MelGAN, so that
        training also optimizes the draft as a vocoder of its own.
        """
        draft = self.source_filter(mel, contour, voiced, noise) if self.source_filter else None
        if self.melgan is None:
            assert draft is not None
            return draft, None
        if draft is not None and uncorrected_count:
            corrected = self.melgan(mel[uncorrected_count:] / 2 + 2, self.pqmf.analyze(draft[uncorrected_count:]))
            return torch.cat([draft[:uncorrected_count], self.pqmf.synthesize(corrected)]), None
        bands = self.melgan(mel / 2 + 2, None if draft is None else self.pqmf.analyze(draft))
        return self.pqmf.synthesize(bands), bands
