"""Whisper's encoder, with its padding to 30 s subsampled.

After the convolutions, all padding frames are one vector, which only the position embeddings tell apart. One of every
`padding_stride` is kept, and the logarithm of the number of frames that it represents is added to its attention logits.
About one padding position in 25 becomes an attention sink, at the same positions for all audio. So few samples may hit
none, and frames of the audio then become sinks. `sink_positions` are therefore always kept, and represent all sinks.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from joint.config import HOP_LENGTH, MelConfig, WhisperConfig
from joint.errors import JointError
from joint.nn.fused_attention import compute_fused_attention
from joint.nn.layers import apply_conv_channels_last
from joint.nn.mel import build_mel_filters
from joint.nn.whisper_layers import WhisperLayer, load_pretrained
from joint.storage.whisper_checkpoint import WhisperArchitecture, read_architecture
from vocoder.fourier import compute_spectrum_magnitude, frame_signal, is_exporting

_WINDOW_LENGTH, _MEL_HOP_LENGTH = 400, 160
_DYNAMIC_RANGE = 8.0  # of the mel, in powers of ten
_CONV_PADDING_FRAMES = 5  # the second last of these is beyond the receptive field of any sample
_DENSE_PADDING_FRAMES = 16  # the padding that directly follows the audio is not subsampled
_SINK_RATIO = 0.04


class WhisperEncoderOutput(NamedTuple):
    """The result of `WhisperEncoder`. The keys are the audio's frames, then the kept padding frames."""

    features: Tensor  # [1, frames, layers x dim]
    states: Tensor  # [1, keys, dim], which the decoder attends to
    key_bias: Tensor  # [1, keys], to add to attention logits


class WhisperEncoder(nn.Module):
    """The features are the outputs of the one-based `config.layers`; the last layer's is after the final norm."""

    mel_filters: Tensor
    window: Tensor
    sink_positions: Tensor

    def __init__(self, sizes: WhisperArchitecture, config: WhisperConfig) -> None:
        super().__init__()
        dim, bins = sizes.d_model, sizes.num_mel_bins
        self.feature_layers, self.padding_stride = config.layers, config.padding_stride
        self.head_count, self.position_count = sizes.encoder_attention_heads, sizes.max_source_positions
        self.conv1, self.conv2 = nn.Conv1d(bins, dim, 3, padding=1), nn.Conv1d(dim, dim, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(self.position_count, dim)
        self.layers: Any = nn.ModuleList(
            WhisperLayer(dim, sizes.encoder_ffn_dim, has_cross_attention=False) for _ in range(sizes.encoder_layers)
        )
        self.layer_norm = nn.LayerNorm(dim)
        with torch.device("cpu"):
            filters = build_mel_filters(MelConfig(hop=_MEL_HOP_LENGTH, window=_WINDOW_LENGTH, bins=bins))
            self.register_buffer("mel_filters", filters.T.contiguous(), persistent=False)
            self.register_buffer("window", torch.hann_window(_WINDOW_LENGTH), persistent=False)
            sinks = [position for position in config.sink_positions if position < self.position_count]
            self.register_buffer("sink_positions", torch.tensor(sinks, dtype=torch.int64), persistent=False)

    def forward(self, waveform: Tensor) -> WhisperEncoderOutput:
        """Encode `waveform` [1, samples] of at most 30 s."""
        x = self._compute_log_mel(waveform)
        for conv in (self.conv1, self.conv2):
            x = F.gelu(apply_conv_channels_last(x, conv))
        frame_count = waveform.shape[1] // HOP_LENGTH
        positions, key_bias = self._select_positions(torch.as_tensor(frame_count).to(x.device))
        # The last position has the convolutions' zero padding beside it, so it differs from the other padding.
        last_frame = torch.as_tensor(x.shape[1] - 1).to(x.device)
        frames = torch.where(positions == self.position_count - 1, last_frame, positions.minimum(last_frame - 1))
        x = x[:, frames].float() + self.embed_positions(positions)
        bias, features = key_bias.expand(1, 1, key_bias.shape[0], -1), []
        for depth, layer in enumerate(self.layers, 1):
            attention, normalized = layer.self_attn, layer.self_attn_layer_norm(x)
            q, k, v = attention.q_proj(normalized), attention.k_proj(normalized), attention.v_proj(normalized)
            x = x + attention.out_proj(compute_fused_attention(q, k, v, self.head_count, bias))
            x = layer.apply_feed_forward(x)
            x = self.layer_norm(x) if depth == len(self.layers) else x
            if depth in self.feature_layers:
                features.append(x[:, :frame_count])
        return WhisperEncoderOutput(torch.cat(features, 2), x, key_bias[None])

    def extract_features(self, waveform: Tensor, sample_lengths: Tensor | None = None) -> Tensor:
        """`waveform` [batch, samples] of any length, with `sample_lengths` if padded -> [batch, frames, width]."""
        if is_exporting():
            return self(waveform).features
        frame_count, rows = waveform.shape[1] // HOP_LENGTH, []
        for row, length in enumerate([waveform.shape[1]] * len(waveform) if sample_lengths is None else sample_lengths):
            chunks = waveform[row : row + 1, :length].split(self.position_count * HOP_LENGTH, 1)
            features = torch.cat([self(chunk).features for chunk in chunks], 1)
            rows.append(F.pad(features, (0, 0, 0, frame_count - features.shape[1])))
        return torch.cat(rows)

    def _compute_log_mel(self, waveform: Tensor) -> Tensor:
        """`waveform` [1, samples] -> the start of stock Whisper's input, [1, mel frames, bins]."""
        padded = F.pad(waveform, (0, (_CONV_PADDING_FRAMES + 1) * HOP_LENGTH))
        sample_count = (waveform.shape[1] // HOP_LENGTH + _CONV_PADDING_FRAMES + 1) * HOP_LENGTH
        padded = padded[:, :sample_count][:, : self.position_count * HOP_LENGTH]
        padded = F.pad(padded[None], (_WINDOW_LENGTH // 2, _WINDOW_LENGTH // 2), "reflect")[0]
        with torch.autocast(waveform.device.type, enabled=False):
            frames = frame_signal(padded, _WINDOW_LENGTH, _MEL_HOP_LENGTH)[:, :-1] * self.window
            power = compute_spectrum_magnitude(frames, _WINDOW_LENGTH, 1e-20).square()
            log_mel = (power @ self.mel_filters).clamp(min=1e-10).log10()
        return (log_mel.maximum(log_mel.max() - _DYNAMIC_RANGE) + 4) / 4

    def _select_positions(self, frame_count: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kept positions [keys] for `frame_count` frames of audio, and their logit biases [keys]."""
        dense_count = (frame_count + _DENSE_PADDING_FRAMES).clamp(max=self.position_count)
        padding_count = self.position_count - dense_count
        sparse_count = (padding_count + self.padding_stride - 1) // self.padding_stride
        indices = torch.arange(dense_count + sparse_count, device=frame_count.device)  # type: ignore[call-overload]
        ratio = (padding_count.float() / sparse_count.clamp(min=1).float()).clamp(min=1)
        is_dense = indices < dense_count
        sparse_positions = dense_count + (((indices - dense_count).float() + 0.5) * ratio).long()
        positions, sparse = torch.where(is_dense, indices, sparse_positions), (~is_dense).float()
        if self.padding_stride == 1 or not len(self.sink_positions):
            return positions, sparse * ratio.log()
        sinks = self.sink_positions[self.sink_positions >= dense_count]
        sink_count = torch.ones_like(sinks).sum().float()
        sink_ratio = _SINK_RATIO * sink_count.clamp(max=1)
        sink_bias = (sink_ratio * padding_count.float() / sink_count.clamp(min=1)).log().expand(sinks.shape)
        return torch.cat([positions, sinks]), torch.cat([sparse * (ratio * (1 - sink_ratio)).log(), sink_bias])


def load_whisper_encoder(directory: Path, config: WhisperConfig) -> WhisperEncoder:
    """Load the encoder of `config`, whose checkpoint is in `directory`."""
    sizes = read_architecture(directory)
    if config.channels != sizes.d_model or not 0 < max(config.layers, default=0) <= sizes.encoder_layers:
        raise JointError(
            f"{config.checkpoint}: this Whisper encoder has {sizes.encoder_layers} layers of {sizes.d_model} channels, "
            f"but the settings have channels={config.channels} and layers={list(config.layers)}"
        )
    return load_pretrained(lambda: WhisperEncoder(sizes, config), directory, "encoder")
