"""Export of the inference functions as ONNX graphs with dynamic lengths."""

import copy
import inspect
import logging
from pathlib import Path

import onnx
import torch
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data
from torch import Tensor, nn

from joint.config import HOP_LENGTH
from joint.export.fused_attention import fuse_attention
from joint.export.quantize import quantize_graph
from joint.export.tracing import TracedFunction, trace_graph
from joint.export.whisper_graphs import ENCODER_INT8_PATTERN, ENCODER_PER_ROW_PATTERN, trace_whisper_graph
from joint.files import write_atomically
from joint.models.encoders.speech_encoder import FrozenSpeechEncoder
from joint.models.inference import InferenceModel
from joint.models.tts.voice_encoder import get_voice_dim
from joint.models.weights import load_distilled_extractor, load_network, load_pruning, load_vocoder
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.runtime.graph_templates import fill_template
from joint.storage.model_directory import GRAPH_WEIGHTS_SUFFIX, read_model_info, read_vocoder_info

log = logging.getLogger(__name__)

_MAX_INLINE_BYTES, ALIGNMENT_BYTES = 16384, 64
_FRAME_COUNT, _TOKEN_COUNT = 37, 11  # of the example inputs for tracing
_DYNAMIC_AXES = {"voice": [], "embedding": [], "kv_cache": [1, 2]}  # for other inputs, axis 1
# Patterns of the node names that run in int8. The speech encoder's convolutions do not: one scale for a whole
# recording would round its quiet frames to zero. The other graphs are cheap, and end in a standardization or
# a whitening that amplifies rounding errors.
_INT8_PATTERNS = {
    GraphName.EXTRACT_FEATURES: f"attention|feed_forward|{ENCODER_INT8_PATTERN}",
    GraphName.ENCODE_WHISPER: ENCODER_INT8_PATTERN,
    GraphName.COMPUTE_WHISPER_MEMORY: ".",
    GraphName.DECODE_WHISPER_STEP: ".",
    GraphName.COMPUTE_CROSS_ATTENTION_CACHE: ".",
    GraphName.DECODE_STEP: ".",
    GraphName.DECODE_MEL: ".",
    GraphName.VOCODE: ".",
}
# With a scale for each row, the result for a token of Whisper depends on neither the draft nor the batch around it.
_PER_ROW_PATTERNS = {
    GraphName.EXTRACT_FEATURES: ENCODER_PER_ROW_PATTERN,
    GraphName.ENCODE_WHISPER: ENCODER_PER_ROW_PATTERN,
    GraphName.DECODE_WHISPER_STEP: ".",
}


def build_graph(directory: Path, name: GraphName, exact: bool = False) -> onnx.ModelProto:
    """Return graph `name` of the model, encoder or vocoder in `directory`, from its template if it has one.

    `exact` keeps float32 weights, and skips the distilled feature extractor and the pruning.
    """
    if exact:
        return trace_float_graph(directory, name, exact)
    if not (filled := fill_template(directory, name)):
        return quantize_graph(trace_float_graph(directory, name), *plan_quantization(directory, name))
    graph = onnx.load_from_string(filled.structure)
    for tensor in filter(uses_external_data, graph.graph.initializer):
        location = ExternalDataInfo(tensor)
        tensor.raw_data = bytes(memoryview(filled.external_data)[location.offset :][: location.length])
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return graph


def trace_float_graph(directory: Path, name: GraphName, exact: bool = False) -> onnx.ModelProto:
    """As `build_graph`, but always exported with torch, and in float32."""
    if name in WHISPER_GRAPHS:
        return trace_whisper_graph(directory, name)
    module, inputs = _prepare_vocoder(directory) if name == GraphName.VOCODE else _prepare_model(directory, name, exact)
    return trace_graph(module, inputs, _DYNAMIC_AXES)


def plan_quantization(directory: Path, name: GraphName) -> tuple[str | None, str | None]:
    """Return the `int8_pattern` and `per_row_pattern` of `quantize_graph` for graph `name` of `directory`."""
    # If the speech encoder has no Transformer layers, the shared encoder dominates the cost.
    is_dominant = name == GraphName.ENCODE_SPEECH and not read_model_info(directory).config.speech.layers
    return "." if is_dominant else _INT8_PATTERNS.get(name), _PER_ROW_PATTERNS.get(name)


def save_graph(graph: onnx.ModelProto, path: Path) -> None:
    """Write `graph` to `path`, with its large weights in an external file that the runtime memory-maps."""
    graph, weights_path = copy.deepcopy(graph), path.with_suffix(GRAPH_WEIGHTS_SUFFIX)
    with write_atomically(weights_path) as temporary_path, temporary_path.open("wb") as file:
        for tensor in graph.graph.initializer:
            if len(data := tensor.raw_data) > _MAX_INLINE_BYTES:
                set_external_data(tensor, weights_path.name, file.tell(), len(data))
                file.write(data + bytes(-len(data) % ALIGNMENT_BYTES))
                tensor.ClearField("raw_data")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())


def _prepare_vocoder(directory: Path) -> tuple[nn.Module, dict[str, Tensor]]:
    """Return the module to trace, and its example inputs by name."""
    vocoder, config = load_vocoder(directory), read_vocoder_info(directory).config
    inputs = {
        "mel": torch.zeros(1, _FRAME_COUNT, config.mel.bins),
        "contour": torch.full((1, _FRAME_COUNT), 100.0),
        "voiced": torch.ones(1, _FRAME_COUNT, dtype=torch.bool),
        "noise": torch.ones(1, _FRAME_COUNT * config.hop_length),
    }
    return TracedFunction(lambda *tensors: vocoder(*tensors)[:1], vocoder), inputs


def _prepare_model(directory: Path, name: GraphName, exact: bool) -> tuple[nn.Module, dict[str, Tensor]]:
    """Return the module to trace, and its example inputs by name."""
    info = read_model_info(directory)
    config, network = info.config, load_network(directory, info)
    frozen_encoder = FrozenSpeechEncoder(config.speech, torch.device("cpu"), bf16=False)
    cache_shape = (config.attention.blocks if config.attention else 0, 2 * config.shared.dim)
    examples = {
        "waveform": torch.ones(1, _FRAME_COUNT * HOP_LENGTH),
        "features": torch.ones(1, _FRAME_COUNT, config.speech.width),
        "embedding": torch.ones(1, config.speaker.dim),
        "voice": torch.ones(1, get_voice_dim(config)),
        "mel": torch.ones(1, _FRAME_COUNT, config.mel.bins),
        "f0": torch.ones(1, _FRAME_COUNT),
        "z": torch.ones(1, _FRAME_COUNT, config.shared.dim),
        "frame_mask": torch.ones(1, _FRAME_COUNT, dtype=torch.bool),
        "frame_marks": torch.ones(1, _FRAME_COUNT, dtype=torch.int64),
        "token_marks": torch.ones(1, _TOKEN_COUNT, dtype=torch.int64),
        "states": torch.ones(1, _TOKEN_COUNT, config.shared.dim),
        "memory": torch.ones(1, _FRAME_COUNT, *cache_shape),
        "kv_cache": torch.ones(1, _TOKEN_COUNT, 3, *cache_shape),
    } | {key: torch.ones(1, _TOKEN_COUNT, dtype=torch.int64) for key in ("tokens", "durations", "symbols")}
    examples["speech"] = examples["waveform" if config.speaker.mel else "features"]
    front_end = None if exact else load_distilled_extractor(directory, info)
    method = getattr(InferenceModel(info, network, frozen_encoder, front_end), GraphName(name).method_name)
    inputs = {key: examples[key] for key in inspect.signature(method).parameters if key != "sample_lengths"}
    if name != GraphName.EXTRACT_FEATURES or not config.speech.frozen:
        return TracedFunction(method, network), inputs
    if config.speech.layers and not frozen_encoder.module.whisper:
        transformer = frozen_encoder.module.backbone.encoder
        if front_end and info.front_end and info.front_end.has_pruning:
            load_pruning(directory, info.front_end, transformer.layers).prune_layers(transformer.layers)
        fuse_attention(transformer)
    log.info("exporting the speech encoder's graph")
    return TracedFunction(method, frozen_encoder.module, *filter(None, [front_end])), inputs
