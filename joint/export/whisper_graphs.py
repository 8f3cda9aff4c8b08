"""Export of a Whisper checkpoint and its adapter as ONNX graphs."""

import logging
from pathlib import Path

import onnx
import torch

from joint.config import HOP_LENGTH
from joint.export.quantize import quantize_graph
from joint.export.tracing import TracedFunction, trace_graph
from joint.models.asr.whisper_decoder import WhisperDecoder
from joint.models.encoders.whisper_encoder import WhisperEncoder
from joint.models.whisper_inference import WhisperInferenceModel
from joint.runtime.graph_names import GraphName

log = logging.getLogger(__name__)

# In `fc2`, a few frames have inputs hundreds of times those of the others.
ENCODER_INT8_PATTERN, ENCODER_PER_ROW_PATTERN = "_proj(?!ection)|/fc", "/fc2"
_FRAME_COUNT = 37  # of the example inputs for tracing


def trace_whisper_graph(directory: Path, name: GraphName) -> onnx.ModelProto:
    """Export graph `name` of the adapter in `directory`, in float32."""
    model = WhisperInferenceModel(directory, torch.device("cpu"))
    if name == GraphName.ADAPT_FEATURES:
        module = TracedFunction(model.adapt_features, model.adapter)
        return trace_graph(module, {"features": torch.ones(1, _FRAME_COUNT, model.adapter.width)}, {})
    log.info("exporting the graph %s of %s", name, directory.name)
    if name == GraphName.ENCODE_WHISPER:
        return build_encoder_graph(model.encoder, exact=True)
    decoder = model.decoder
    if name == GraphName.COMPUTE_WHISPER_MEMORY:
        states = torch.ones(1, _FRAME_COUNT, decoder.head_count * decoder.head_dim)
        return trace_graph(TracedFunction(decoder.compute_memory, decoder), {"states": states}, {})
    return _trace_decoder_step(decoder)


def build_encoder_graph(encoder: WhisperEncoder, exact: bool = False) -> onnx.ModelProto:
    """Export `encoder`. Unless `exact`, its linear layers run in int8."""
    module = TracedFunction(lambda waveform: tuple(encoder(waveform)), encoder)
    graph = trace_graph(module, {"waveform": torch.ones(1, _FRAME_COUNT * HOP_LENGTH)}, {})
    return graph if exact else quantize_graph(graph, ENCODER_INT8_PATTERN, ENCODER_PER_ROW_PATTERN)


def _trace_decoder_step(decoder: WhisperDecoder) -> onnx.ModelProto:
    row_count, query_count, cached_count, token_count, output_count = 2, 3, 7, 5, 4
    inputs = {name: torch.zeros(1, token_count, dtype=torch.int64) for name in ("tokens", "positions")}
    inputs["padded_indices"] = torch.zeros(1, row_count, query_count, dtype=torch.int64)
    inputs["flat_indices"] = torch.arange(token_count)[None]
    inputs["output_indices"] = torch.arange(output_count)[None]
    inputs["self_bias"] = torch.zeros(1, row_count, query_count, cached_count + query_count)
    inputs["memory_bias"] = torch.zeros(1, row_count, _FRAME_COUNT)
    dynamic_axes = {"padded_indices": [1, 2], "self_bias": [1, 2, 3], "memory_bias": [1, 2]}
    for kind, length in (("cache", cached_count), ("memory", _FRAME_COUNT)):
        for index in range(2 * len(decoder.layers)):
            inputs[f"{kind}{index}"] = torch.zeros(1, row_count, decoder.head_count, length, decoder.head_dim)
            dynamic_axes[f"{kind}{index}"] = [1, 3]
    return trace_graph(TracedFunction(decoder, decoder), inputs, dynamic_axes)
