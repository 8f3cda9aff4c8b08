"""Inference with torch, on a model directory."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch.nn.utils.rnn import pad_sequence

from joint.config import HOP_LENGTH
from joint.environment import limit_onednn_cache
from joint.files import StrPath
from joint.models.encoders.speech_encoder import FrozenSpeechEncoder
from joint.models.inference import InferenceModel
from joint.models.weights import load_network, load_vocoder
from joint.models.whisper_inference import WhisperInferenceModel
from joint.nn.device import select_device
from joint.runtime.base import BaseRuntime
from joint.runtime.batcher import GPU_BATCH_SIZE, DynamicBatcher
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.runtime.protocol import FloatArray, IntArray


class TorchRuntime(BaseRuntime):
    """Runs `InferenceModel` on `device` with `threads` CPU threads. On a GPU, concurrent encoder calls are batched."""

    device: torch.device

    def __init__(
        self,
        directory: Path,
        device: str | None = None,
        threads: int | None = None,
        vocoder: StrPath | None = None,
        encoder: str | None = None,
    ) -> None:
        super().__init__(directory, vocoder, encoder)
        limit_onednn_cache()
        self.device = select_device(device)
        if threads:
            torch.set_num_threads(threads)
        self.network = load_network(directory, self.info).to(self.device)
        self.vocoder = load_vocoder(self.vocoder_directory).to(self.device) if self.vocoder_directory else None
        self.frozen_encoder = FrozenSpeechEncoder(self.info.config.speech, self.device)
        self._model = InferenceModel(self.info, self.network, self.frozen_encoder)
        self._whisper = self.encoder_directory and WhisperInferenceModel(self.encoder_directory, self.device)
        self._batcher = DynamicBatcher(self.run_encoder_batch, GPU_BATCH_SIZE) if self.device.type == "cuda" else None

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the config and the network's weights."""
        digest = hashlib.sha256(msgspec.json.encode(self.info.config))
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def run_graph(self, name: GraphName, *arrays: Any) -> list[Any]:
        """See `Runtime.run_graph`."""
        if name == GraphName.EXTRACT_FEATURES and self._batcher:
            return self._batcher(arrays[0])
        return [output.cpu().numpy() for output in self._run_on_device(name, *arrays)]

    def compute_cross_attention_cache(self, z: FloatArray) -> Any:
        """See `Runtime.compute_cross_attention_cache`. The result stays on the device."""
        return self._run_on_device(GraphName.COMPUTE_CROSS_ATTENTION_CACHE, z)[0]

    def decode_step(self, symbols: IntArray, memory: Any, kv_cache: Any) -> tuple[FloatArray, Any]:
        """See `Runtime.decode_step`. The extended cache stays on the device."""
        log_probs, kv_cache = self._run_on_device(GraphName.DECODE_STEP, symbols, memory, kv_cache)
        return log_probs.cpu().numpy(), kv_cache

    def _run_on_device(self, name: GraphName, *arrays: Any) -> list[torch.Tensor]:
        inputs = [(x if torch.is_tensor(x) else torch.tensor(x, device=self.device))[None] for x in arrays]
        if self.vocoder and name == GraphName.VOCODE:
            outputs = self.vocoder(*inputs)[:1]
        else:
            model = self._whisper if name in WHISPER_GRAPHS else self._model
            outputs = getattr(model, GraphName(name).method_name)(*inputs)
        return [output[0] for output in outputs]

    def move_to_device(self, array: FloatArray) -> torch.Tensor:
        """See `Runtime.move_to_device`."""
        return torch.from_numpy(array).to(self.device)

    def run_encoder_batch(self, waveforms: Sequence[FloatArray]) -> list[list[FloatArray]]:
        """Return the outputs of `GraphName.EXTRACT_FEATURES` for each of `waveforms`, from one padded batch."""
        lengths = [len(waveform) for waveform in waveforms]
        padded = pad_sequence([torch.tensor(waveform) for waveform in waveforms], batch_first=True).to(self.device)
        features = self._model.extract_features(padded, torch.tensor(lengths, device=self.device))[0].cpu().numpy()
        return [[features[row, : length // HOP_LENGTH]] for row, length in enumerate(lengths)]
