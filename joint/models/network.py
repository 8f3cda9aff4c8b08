"""The joint model's stored modules. A disabled task has none."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from joint.errors import JointError
from joint.models.asr.attention_decoder import AttentionDecoder
from joint.models.encoders.shared_encoder import SharedEncoder
from joint.models.encoders.speech_encoder import SpeechEncoder
from joint.models.speaker.mfa_conformer import SpeakerHead
from joint.models.tts.synthesizer import Synthesizer
from joint.nn.layers import Classifier, MaskedBatchNorm
from joint.nn.mel import LogMel
from joint.registry import HEADS
from joint.storage.model_directory import ModelInfo

# The built-in top-level modules. These are stored names: `train.freeze` and the weight files use them.
MODULE_NAMES = (
    *("mel", "trunk", "standardize", "shared", "speech_input", "ctc", "attention", "speaker", "panel"),
    *("voice_head", "text", "aligner", "voice", "durations", "decoder", "pitch", "punctuation"),
)
_MAX_ALPHABET_SIZE = 64  # more CTC classes are syllables
_BLANK_ODDS = 10  # blank frames per syllable


def concatenate_embeddings(embeddings: Sequence[Tensor]) -> Tensor:
    """Concatenate unit vectors [batch, dim], scaled so that a dot product is the mean of their cosines."""
    return torch.cat([*embeddings], 1) * len(embeddings) ** -0.5


class JointNetwork(Synthesizer):
    """A frozen speech encoder is not a submodule: its features are an input."""

    def __init__(self, info: ModelInfo) -> None:
        super().__init__()
        config = self.config = info.config
        dim, width, class_count = config.shared.dim, config.speech.width, len(info.characters)
        self.mel = LogMel(config.mel)
        if config.uses_speech_encoder:
            if not config.speech.frozen:
                self.trunk = SpeechEncoder(config.speech)
            self.standardize = MaskedBatchNorm(width, affine=False)
        if "asr" in config.tasks or "tts" in config.tasks:
            self.shared = SharedEncoder(config.shared, config.modality_film)
        if "asr" in config.tasks:
            self.speech_input = nn.Linear(width, dim)
            self.ctc = Classifier(dim, class_count)
            if class_count > _MAX_ALPHABET_SIZE:
                # z_speech has zero mean, so only the bias can make most frames blank, and it grows slowly.
                nn.init.constant_(self.ctc.bias[:1], math.log(_BLANK_ODDS * class_count))
            if config.attention:
                self.attention = AttentionDecoder(config.attention, dim, class_count)
        if "speaker" in config.tasks:
            self.speaker = SpeakerHead(config.speaker, width)
            ensemble = (SpeakerHead(config.speaker, width) for _ in range(config.speaker.extra_head_count))
            self.panel = nn.ModuleList(ensemble).requires_grad_(False)
            if config.speaker.has_voice_head:
                self.voice_head = SpeakerHead(config.speaker, width).requires_grad_(False)
        if "tts" in config.tasks:
            self.build_tts_modules(len(info.tokens))
        for name, options in config.heads.items():
            if name in MODULE_NAMES or hasattr(self, name) or not name.isidentifier():
                raise JointError(f"model.heads: {name!r} is reserved or not an identifier")
            self.add_module(name, HEADS.bind(name, options)(info))

    def embed_speech(self, features: Tensor, frame_mask: Tensor) -> Tensor:
        """Standardised encoder `features` [batch, frames, width] -> z_speech [batch, frames, dim]."""
        return self.shared(self.speech_input(features), frame_mask, "speech")

    def embed_speaker(self, waveform: Tensor, sample_lengths: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the ensemble's public embedding, and the raw one that synthesis reads without a `voice_head`."""
        heads: list[Any] = [self.speaker, *self.panel]
        frames = self.speaker.extract_features(waveform, features)
        raw = [head.embed_features(frames, sample_lengths) for head in heads]
        return concatenate_embeddings([head.whitening(x) for head, x in zip(heads, raw, strict=True)]), raw[0]
