"""Inference as functions from tensors to tensors. Torch runs them, and each exports as one ONNX graph."""

from dataclasses import dataclass

import torch
from torch import Tensor

from joint.config import HOP_LENGTH
from joint.models.encoders.distilled_feature_extractor import DistilledFeatureExtractor
from joint.models.encoders.speech_encoder import FrozenSpeechEncoder
from joint.models.network import JointNetwork
from joint.models.tts.voice_encoder import compute_voice_vector
from joint.storage.model_directory import ModelInfo

Tensors = tuple[Tensor, ...]


@dataclass(eq=False)
class InferenceModel:
    """The methods that `GraphName` lists. The batch size is 1, except that `extract_features` takes any."""

    info: ModelInfo
    network: JointNetwork
    frozen_encoder: FrozenSpeechEncoder
    front_end: DistilledFeatureExtractor | None = None

    def extract_features(self, waveform: Tensor, sample_lengths: Tensor | None = None) -> Tensors:
        """`waveform` [batch, samples], with `sample_lengths` if it is padded -> features [batch, frames, width]."""
        encoder = self.frozen_encoder if self.info.config.speech.frozen else self.network.trunk
        return (encoder(waveform, sample_lengths, self.front_end, with_logits=False).features,)

    def encode_speech(self, features: Tensor) -> Tensors:
        """`features` [1, frames, width] -> z_speech [1, frames, dim] and CTC log probabilities [1, frames, classes]."""
        standardized = self.network.standardize(features, make_full_mask(features))
        return self.encode_shared(self.network.speech_input(standardized))

    def encode_shared(self, z: Tensor) -> Tensors:
        """As `encode_speech`, from the shared encoder's input `z` [1, frames, dim], which an adapter gives."""
        z = self.network.shared(z, make_full_mask(z), "speech")
        return z, self.network.ctc(z).log_softmax(2)

    def compute_cross_attention_cache(self, z: Tensor) -> Tensors:
        """`z` [1, frames, dim] -> the attention decoder's `memory` [1, frames, layers, 2 dim]."""
        return (self.network.attention.compute_cross_attention_cache(z),)

    def decode_step(self, symbols: Tensor, memory: Tensor, kv_cache: Tensor) -> Tensors:
        """The last `symbols` [1, hypotheses] -> log probabilities [1, hypotheses, classes] and the extended cache.

        `kv_cache` is [1, hypotheses, steps, layers, 2 dim].
        """
        logits, new_cache = self.network.attention(symbols[0, :, None], memory, make_full_mask(memory), kv_cache[0])
        return logits[None, :, 0].log_softmax(2), torch.cat([kv_cache[0], new_cache], 1)[None]

    def embed_speaker(self, speech: Tensor) -> Tensors:
        """Return the public and the raw embedding. `speech` is a waveform with `speaker.mel`, else features."""
        if self.info.config.speaker.mel:
            return self.network.embed_speaker(speech, _get_lengths(speech), None)
        features = self.network.standardize(speech, make_full_mask(speech))
        return self.network.embed_speaker(speech, _get_lengths(speech) * HOP_LENGTH, features)

    def embed_voice(self, waveform: Tensor) -> Tensors:
        """`waveform` [1, samples] -> the raw embedding [1, dim] of the network's `voice_head`."""
        return (self.network.voice_head(waveform, _get_lengths(waveform), None),)

    def compute_mel(self, waveform: Tensor) -> Tensors:
        """`waveform` [1, samples] -> the log-mel [1, frames, bins]."""
        return (self.network.mel(waveform),)

    def compute_voice_vector(self, embedding: Tensor, mel: Tensor, f0: Tensor) -> Tensors:
        """The raw speaker `embedding`, `mel` [1, frames, bins] and `f0` [1, frames] in Hz -> [1, voice_dim]."""
        return (compute_voice_vector(embedding, mel, f0, make_full_mask(f0)),)

    def encode_text(self, tokens: Tensor, voice: Tensor, token_marks: Tensor) -> Tensors:
        """`tokens` and `token_marks` [1, tokens] -> states [1, tokens, dim] and durations [1, tokens] in frames."""
        states, log_durations = self.network.encode_text(tokens, make_full_mask(tokens), voice, token_marks)
        return states, log_durations.exp()

    def embed_text(self, states: Tensor, durations: Tensor, frame_mask: Tensor) -> Tensors:
        """`states` and `durations` -> z_text [1, frames, dim]. `frame_mask` [1, frames] is all true."""
        return (self.network.embed_text(states, durations, make_full_mask(durations), frame_mask),)

    def predict_pitch(self, z: Tensor, voice: Tensor, frame_marks: Tensor) -> Tensors:
        """`z` [1, frames, dim] and `frame_marks` [1, frames] -> F0 in Hz and the voicing flags, both [1, frames]."""
        log_f0, voicing_logits = self.network.predict_pitch(z, make_full_mask(z), voice, frame_marks)
        return log_f0.exp(), voicing_logits > 0

    def decode_mel(self, z: Tensor, voice: Tensor, f0: Tensor) -> Tensors:
        """`z` [1, frames, dim] and `f0` in Hz, 0 if unvoiced -> the log-mel [1, frames, bins] after the postnet."""
        return self.network.decode(z, make_full_mask(z), voice, f0)[1:]

    def score_alignment(self, mel: Tensor, tokens: Tensor) -> Tensors:
        """`mel` [1, frames, bins] and `tokens` [1, tokens] -> log scores [1, frames, tokens]."""
        return (self.network.aligner(mel, _get_lengths(mel), tokens, _get_lengths(tokens)),)


def make_full_mask(x: Tensor) -> Tensor:
    """Return the mask [batch, time] of `x` [batch, time, ...] without padding."""
    return torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)


def _get_lengths(x: Tensor) -> Tensor:
    return make_full_mask(x).sum(1)
