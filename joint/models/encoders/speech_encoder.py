"""The speech encoder: convolutions alone, or with the Transformer layers of a pretrained checkpoint."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from joint.audio.level import SPEECH_RMS
from joint.config import HOP_LENGTH, MelConfig, SpeechEncoderConfig, WhisperConfig
from joint.errors import JointError
from joint.models.encoders.conv_feature_extractor import KERNELS, STRIDES, ConvFeatureExtractor
from joint.models.encoders.conv_subsampling import ConvSubsampling
from joint.models.encoders.distilled_feature_extractor import ApproximatePositionalConv, DistilledFeatureExtractor
from joint.models.encoders.pretrained import fetch_checkpoint
from joint.models.encoders.pruned_layers import LayerWeights
from joint.models.encoders.whisper_encoder import WhisperEncoder, load_whisper_encoder
from joint.nn.attention import MASK_BIAS
from joint.nn.device import has_fast_bf16
from joint.nn.layers import make_length_mask
from joint.registry import ENCODERS, register_encoder
from joint.storage.whisper_checkpoint import is_whisper_checkpoint


@register_encoder("wav2vec2")
def build_conv_encoder(config: SpeechEncoderConfig) -> nn.Module:
    """wav2vec2's convolutional feature extractor, `config.channels` wide."""
    return ConvFeatureExtractor(config.channels)


@register_encoder("mel")
def build_mel_encoder(config: SpeechEncoderConfig) -> nn.Module:
    """The log-mel `config.mel`, subsampled to the frame rate."""
    return ConvSubsampling(config.mel or MelConfig(), config.channels)


class SpeechEncoderOutput(NamedTuple):
    """The result of `SpeechEncoder`."""

    features: Tensor  # [batch, frames, width]
    logits: Tensor | None  # [batch, frames, classes] from the checkpoint's CTC head, if any: a teacher and a baseline


class SpeechEncoder(nn.Module):
    """The features are the outputs of the Transformer layers `config.layers`, or else of the convolutions."""

    def __init__(self, config: SpeechEncoderConfig) -> None:
        super().__init__()
        self.layers = config.layers
        self.ctc_head: nn.Module | None = None
        self.whisper: WhisperEncoder | None = None
        self.convs: nn.Module
        if config.checkpoint is None:
            name = config.encoder or ("mel" if config.mel else "wav2vec2")
            self.convs = ENCODERS.bind(name, config.options)(config)
        elif is_whisper_checkpoint(directory := fetch_checkpoint(config)):
            whisper_config = WhisperConfig(checkpoint=config.checkpoint, channels=config.channels, layers=config.layers)
            self.whisper = load_whisper_encoder(directory, whisper_config)
        else:
            self._load_checkpoint(config, directory)
        self.requires_grad_(not config.frozen)

    def forward(
        self,
        waveform: Tensor,
        sample_lengths: Tensor | None = None,
        front_end: DistilledFeatureExtractor | None = None,
        with_logits: bool = True,
    ) -> SpeechEncoderOutput:
        """Encode the level-normalized `waveform` [batch, samples], with `sample_lengths` if it is padded.

        `front_end` replaces the convolutions. Without `with_logits`, layers above `config.layers` are skipped.
        """
        if self.whisper:
            return SpeechEncoderOutput(self.whisper.extract_features(waveform, sample_lengths), None)
        x = self.embed_waveform(waveform, sample_lengths, front_end)
        return self.run_transformer(x, sample_lengths, with_logits) if self.layers else SpeechEncoderOutput(x, None)

    def embed_waveform(
        self, waveform: Tensor, sample_lengths: Tensor | None = None, front_end: DistilledFeatureExtractor | None = None
    ) -> Tensor:
        """Return the Transformer's input [batch, frames, channels], or the features if it has no layers."""
        lengths = torch.ones_like(waveform, dtype=torch.int64).sum(1) if sample_lengths is None else sample_lengths
        x = front_end(waveform) if front_end else self.convs(waveform / SPEECH_RMS, lengths)
        if not self.layers:
            return x
        x, encoder = self.backbone.feature_projection(x), self.backbone.encoder
        x = x[0] if isinstance(x, tuple) else x
        if sample_lengths is not None:
            x = x * make_length_mask(sample_lengths // HOP_LENGTH, x.shape[1])[..., None]
        x = x + (self.approximate_pos_conv if front_end else encoder.pos_conv_embed)(x)
        return encoder.dropout(x if self.backbone.config.do_stable_layer_norm else encoder.layer_norm(x))

    def compute_hidden_states(
        self, x: Tensor, sample_lengths: Tensor | None, depth: int | None, weights: Sequence[LayerWeights] = ()
    ) -> list[Tensor]:
        """Return `x` [batch, frames, channels] and the outputs of the first `depth` Transformer layers.

        `weights`, if given, replaces the parameters of each layer.
        """
        states, bias = [x], None
        if sample_lengths is not None:
            bias = ~make_length_mask(sample_lengths // HOP_LENGTH, x.shape[1])[:, None, None] * MASK_BIAS
        for index, layer in enumerate(self.backbone.encoder.layers[:depth]):
            states.append(
                torch.func.functional_call(layer, weights[index], states[-1], {"attention_mask": bias})
                if weights
                else layer(states[-1], attention_mask=bias)
            )
        return states

    def run_transformer(
        self, x: Tensor, sample_lengths: Tensor | None = None, with_logits: bool = True
    ) -> SpeechEncoderOutput:
        """As `forward`, from the output `x` of `embed_waveform`."""
        ctc_head = self.ctc_head if with_logits else None
        states = self.compute_hidden_states(x, sample_lengths, None if ctc_head else self.layers[-1])
        features = torch.cat([states[layer] for layer in self.layers], 2)
        if not ctc_head:
            return SpeechEncoderOutput(features, None)
        x = self.backbone.encoder.layer_norm(states[-1]) if self.backbone.config.do_stable_layer_norm else states[-1]
        with torch.autocast(x.device.type, enabled=False):
            return SpeechEncoderOutput(features, ctc_head(x.float()))

    def _load_checkpoint(self, config: SpeechEncoderConfig, directory: Path) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # On a CPU, plain attention is faster than the fused kernel.
        backbone: Any = transformers.AutoModel.from_pretrained(
            directory, attn_implementation="eager", use_safetensors=True
        )
        hf_config = backbone.config
        if [tuple(getattr(hf_config, key, ())) for key in ("conv_kernel", "conv_stride")] != [KERNELS, STRIDES]:
            raise JointError(f"{config.checkpoint}: not a wav2vec2, HuBERT or Whisper model")
        width = hf_config.hidden_size if config.layers else hf_config.conv_dim[-1]
        if width != config.channels or max(config.layers, default=0) > hf_config.num_hidden_layers:
            raise JointError(
                f"{config.checkpoint} has {hf_config.num_hidden_layers} layers and gives {width} channels: "
                "set model.speech.layers and model.speech.channels to match"
            )
        convs = ConvFeatureExtractor(hf_config.conv_dim[0], hf_config.feat_extract_norm, hf_config.conv_bias)
        self.convs, layers = convs, backbone.feature_extractor.conv_layers
        for conv, layer in zip(convs.convs, layers, strict=True):
            conv.load_state_dict(layer.conv.state_dict())
        for norm, layer in zip(convs.norms, layers, strict=False):
            norm.load_state_dict(layer.layer_norm.state_dict())
        if config.layers:
            del backbone.feature_extractor
            # The weight norm's rounding depends on torch's thread count, and int8 graphs amplify that difference.
            nn.utils.parametrize.remove_parametrizations(backbone.encoder.pos_conv_embed.conv, "weight")
            self.backbone = backbone
            if config.frozen:
                self.approximate_pos_conv = ApproximatePositionalConv(backbone.encoder.pos_conv_embed.conv)
                self.ctc_head = _load_ctc_head(load_file(directory / "model.safetensors"))


class FrozenSpeechEncoder:
    """A lazily loaded pretrained encoder for inference, in bfloat16 if `bf16` and `device` allow it."""

    def __init__(self, config: SpeechEncoderConfig, device: torch.device, bf16: bool = True) -> None:
        self.config, self.device, self.bf16 = config, device, bf16 and has_fast_bf16(device)

    @cached_property
    def module(self) -> SpeechEncoder:
        """The encoder, which is fetched and loaded on first use."""
        encoder = SpeechEncoder(self.config).eval().to(self.device)
        for layer in encoder.modules():
            if self.bf16 and isinstance(layer, nn.Linear) and layer is not encoder.ctc_head:
                layer.bfloat16()  # autocast would otherwise convert the weights on every call
        return encoder

    def autocast(self) -> torch.autocast:
        """Return the autocast context in which `module` must run."""
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16)

    def __call__(
        self,
        waveform: Tensor,
        sample_lengths: Tensor | None = None,
        front_end: DistilledFeatureExtractor | None = None,
        with_logits: bool = True,
    ) -> SpeechEncoderOutput:
        """As `SpeechEncoder.forward`, without gradients and from a `waveform` on any device."""
        encoder, waveform = self.module, waveform.to(self.device, torch.float32)
        with torch.no_grad(), self.autocast():
            features, logits = encoder(waveform, sample_lengths, front_end, with_logits)
        return SpeechEncoderOutput(features.float(), logits)


def _load_ctc_head(weights: Mapping[str, Tensor]) -> nn.Module | None:
    if "lm_head.weight" not in weights:
        return None
    head = nn.Linear(*reversed(weights["lm_head.weight"].shape))  # type: ignore[arg-type]
    head.load_state_dict({name: weights[f"lm_head.{name}"] for name in ("weight", "bias")})
    return head
