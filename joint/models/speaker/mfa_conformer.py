"""MFA-Conformer (Zhang et al., 2022), the speaker embedding network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import HOP_LENGTH, SpeakerConfig
from joint.nn.conformer import Conformer
from joint.nn.layers import SameConv, make_length_mask
from joint.nn.mel import LOG_MEL_MEAN, LOG_MEL_STD, LogMel

_SUBSAMPLED_HOP_LENGTH = 2 * HOP_LENGTH  # in sample_lengths
_SHRINKAGE = 2.0


class Whitening(nn.Module):
    """The scoring back end. Without it, a few directions, such as the speaker's sex, dominate each cosine."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("matrix", torch.eye(dim))

    def forward(self, embeddings: Tensor) -> Tensor:
        """`embeddings` [batch, dim] -> whitened unit vectors [batch, dim]."""
        return F.normalize(((embeddings - self.mean) @ self.matrix).float())

    def fit(self, embeddings: Tensor) -> None:
        """Fit to `embeddings` [count, dim], with covariance shrinkage: few speakers do not span all directions."""
        variances, eigenvectors = torch.linalg.eigh(embeddings.double().T.cov(correction=0))
        scales = (variances / (variances.mean() + 1e-12) + _SHRINKAGE).rsqrt()
        self.mean.copy_(embeddings.mean(0))
        self.matrix.copy_(eigenvectors * scales @ eigenvectors.T)


class SpeakerHead(nn.Module):
    """It reads the log-mel `config.mel`, or else speech encoder features with `input_dim` channels."""

    def __init__(self, config: SpeakerConfig, input_dim: int) -> None:
        super().__init__()
        self.mel = LogMel(config.mel) if config.mel else None
        aggregated_dim = config.encoder.dim * config.encoder.blocks
        self.hop_length, input_dim = (config.mel.hop, config.mel.bins) if config.mel else (HOP_LENGTH, input_dim)
        self.stride = max(_SUBSAMPLED_HOP_LENGTH // self.hop_length, 1)
        self.subsample = SameConv(input_dim, config.encoder.dim, 2 * self.stride + 1, self.stride)
        self.encoder = Conformer(config.encoder)
        self.attention = nn.Sequential(nn.Linear(aggregated_dim, 128), nn.Tanh(), nn.Linear(128, aggregated_dim))
        self.norm = nn.LayerNorm(2 * aggregated_dim)
        self.output = nn.Linear(2 * aggregated_dim, config.dim)
        self.whitening = Whitening(config.dim) if config.whiten else nn.Identity()

    def forward(self, waveform: Tensor, sample_lengths: Tensor, features: Tensor | None) -> Tensor:
        """`waveform` [batch, samples] or `features` [batch, frames, input_dim] -> unit vectors [batch, dim]."""
        return self.embed_features(self.extract_features(waveform, features), sample_lengths)

    def extract_features(self, waveform: Tensor, features: Tensor | None) -> Tensor:
        """Return the standardized log-mel of `waveform`, or `features` if there is no `config.mel`."""
        if self.mel:
            return (self.mel(waveform) - LOG_MEL_MEAN) / LOG_MEL_STD
        assert features is not None
        return features

    def embed_features(self, features: Tensor, sample_lengths: Tensor) -> Tensor:
        """`features` [batch, frames, channels] -> unit vectors [batch, dim], by attentive statistics pooling."""
        mask = make_length_mask(sample_lengths // self.hop_length, features.shape[1])
        x, mask = self.subsample(features, mask), mask[:, :: self.stride]
        x = torch.cat(self.encoder.compute_block_outputs(x, mask), 2)
        weights = self.attention(x).float().masked_fill(~mask[..., None], -1e4).softmax(1)
        weighted = weights * x
        mean = weighted.sum(1)
        std = ((weighted * x).sum(1) - mean.square()).clamp(min=1e-4).sqrt()
        return F.normalize(self.output(self.norm(torch.cat([mean, std], 1))).float())
