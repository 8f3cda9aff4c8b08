"""Inference with a Whisper checkpoint and its adapter, as functions that each export as one ONNX graph."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from joint.models.asr.whisper_decoder import WhisperDecoder, load_whisper_decoder
from joint.models.encoders.adapter import Adapter
from joint.models.encoders.whisper_encoder import WhisperEncoder, load_whisper_encoder
from joint.models.inference import Tensors, make_full_mask
from joint.models.weights import load_adapter
from joint.storage.model_directory import read_encoder_info
from joint.storage.whisper_checkpoint import fetch_whisper


@dataclass(eq=False)
class WhisperInferenceModel:
    """The methods that `WHISPER_GRAPHS` lists, for the adapter in `directory`. Each part loads on first use."""

    directory: Path
    device: torch.device

    @cached_property
    def encoder(self) -> WhisperEncoder:
        """The pretrained encoder."""
        config = read_encoder_info(self.directory).config.whisper
        encoder = load_whisper_encoder(fetch_whisper(config), config)
        return encoder.requires_grad_(False).to(self.device)

    @cached_property
    def decoder(self) -> WhisperDecoder:
        """The pretrained decoder."""
        checkpoint = fetch_whisper(read_encoder_info(self.directory).config.whisper)
        return load_whisper_decoder(checkpoint).requires_grad_(False).to(self.device)

    @cached_property
    def adapter(self) -> Adapter:
        """The trained adapter."""
        return load_adapter(self.directory).to(self.device)

    def encode_whisper(self, waveform: Tensor) -> Tensors:
        """`waveform` [1, samples] -> the fields of `WhisperEncoderOutput`."""
        return tuple(self.encoder(waveform))

    def adapt_features(self, features: Tensor) -> Tensors:
        """`features` [1, frames, width] -> the shared encoder's input [1, frames, dim]."""
        return (self.adapter(features, make_full_mask(features)),)

    def compute_whisper_memory(self, states: Tensor) -> Tensors:
        """See `WhisperDecoder.compute_memory`."""
        return self.decoder.compute_memory(states)

    def decode_whisper_step(self, *inputs: Tensor) -> Tensors:
        """See `WhisperDecoder.forward`."""
        return self.decoder(*inputs)
