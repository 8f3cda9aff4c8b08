"""Export of the shipped model's graph templates: `python -m joint.export.templates [--missing]`.

The exporter folds transposes into anonymous initializers and merges equal ones. So a graph is exported with random
weights, and each initializer is traced back to its stored tensor by value. Pretrained checkpoints keep their weights,
since a template is tied to their revision.
"""

import argparse
import gzip
import shutil
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import onnx
from msgspec.structs import replace
from onnx.external_data_helper import set_external_data
from safetensors.numpy import load_file, save_file

from joint.export.graphs import ALIGNMENT_BYTES, plan_quantization, trace_float_graph
from joint.export.quantize import quantize_graph, split_encoded_name
from joint.files import write_atomically
from joint.models.network import JointNetwork
from joint.models.weights import build_vocoder, save_weights
from joint.runtime.base import list_graph_names
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.runtime.graph_templates import (
    EXTERNAL_DATA_LOCATION,
    TEMPLATE_DIRECTORY,
    GraphTemplate,
    WeightSlot,
    get_template_path,
)
from joint.runtime.stored_weights import Tensor, open_stored_weights
from joint.storage import model_directory as storage
from joint.storage.earlier_releases import EARLIER_VOCODER_CONFIGS, build_earlier_info
from joint.storage.encoders import list_encoder_directories

_SAMPLE_SIZE = 64  # the leading values that are compared before a whole tensor is
_RELATIVE_TOLERANCE = 1e-5  # NumPy and torch round a derived tensor differently


def list_shipped_graphs() -> list[tuple[Path, GraphName]]:
    """Return the source directory and the name of each graph of the shipped model, its encoders and its vocoders."""
    model = storage.SHIPPED_MODEL_DIRECTORY
    config = storage.read_model_info(model).config
    return [
        *((model, name) for name in dict.fromkeys([*list_graph_names(config, True), *list_graph_names(config)])),
        *((vocoder, GraphName.VOCODE) for vocoder in storage.list_vocoder_directories(model).values()),
        *((adapter, name) for adapter in list_encoder_directories(model).values() for name in WHISPER_GRAPHS),
    ]


def write_earlier_graphs(root: Path) -> list[tuple[Path, GraphName]]:
    """Write the shipped architectures of earlier releases under `root`, untrained, and return their graphs.

    Users' fine-tuned models have them, so their templates ship too.
    """
    graphs = []
    for release in ("0.9", "0.8"):  # 0.10 has no graph that the shipped model lacks
        directory, info = root / f"model{release}", replace(build_earlier_info(release), voices=())
        save_weights(directory / storage.MODEL_WEIGHTS, JointNetwork(info))
        storage.write_info(directory, replace(info, front_end=None))
        graphs += [(directory, name) for name in list_graph_names(info.config, uses_adapter=True)]
    for index, config in enumerate(EARLIER_VOCODER_CONFIGS):
        save_weights((directory := root / f"vocoder{index}") / storage.VOCODER_WEIGHTS, build_vocoder(config))
        storage.write_info(directory, storage.VocoderInfo(config=config))
        graphs.append((directory, GraphName.VOCODE))
    return graphs


def copy_with_random_weights(source: Path, target: Path, seed: int) -> None:
    """Copy the settings in `source` to `target`, with positive random values for each floating-point tensor."""
    rng = np.random.default_rng(seed)
    for path in source.glob("*.json"):
        shutil.copy(path, target)
    for path in filter(Path.exists, (source / filename for filename in storage.WEIGHT_FILES)):
        tensors = load_file(path)
        for key in sorted(key for key, tensor in tensors.items() if tensor.dtype.kind == "f"):
            tensors[key] = np.asarray(0.01 + 0.01 * rng.random(tensors[key].shape, np.float32))
        save_file(tensors, target / path.name)


def export_template(directory: Path, name: GraphName) -> GraphTemplate:
    """Return the template of graph `name` for the architecture in `directory`."""
    with TemporaryDirectory() as temporary_directory:
        copy_with_random_weights(directory, source := Path(temporary_directory), seed=0)
        float_graph = trace_float_graph(source, name)
        stored = {key: load_tensor() for key, load_tensor in open_stored_weights(source, name).items()}
    weights = {x.name: x for x in float_graph.graph.initializer if x.data_type == onnx.TensorProto.FLOAT}
    graph, slots, offset = quantize_graph(float_graph, *plan_quantization(directory, name)), [], 0
    for tensor in graph.graph.initializer:
        weight_name, encoding = split_encoded_name(tensor.name)
        if weight_name in weights:
            weight, byte_count = onnx.numpy_helper.to_array(weights[weight_name]), len(tensor.raw_data)
            key, axes = _find_stored_tensor(weight_name, weight, stored)
            slots.append(WeightSlot(key, stored[key].shape, axes, weight.shape, encoding, offset))
            set_external_data(tensor, EXTERNAL_DATA_LOCATION, offset, byte_count)
            tensor.ClearField("raw_data")
            offset += byte_count + -byte_count % ALIGNMENT_BYTES
    return GraphTemplate(graph.SerializeToString(), slots, offset)


def _find_stored_tensor(name: str, weight: Tensor, stored: Mapping[str, Tensor]) -> tuple[str, tuple[int, ...]]:
    """Return the key of the tensor in `stored` that has the values of `weight`, and the order of its axes."""
    expected, tolerance = weight.ravel(), _RELATIVE_TOLERANCE * np.abs(weight).max()
    for key, tensor in stored.items():
        for axes in permutations(range(tensor.ndim)) if tensor.size == weight.size else ():
            transposed = tensor.transpose(axes)
            is_candidate = np.abs(transposed.flat[:_SAMPLE_SIZE] - expected[:_SAMPLE_SIZE]).max() <= tolerance
            if is_candidate and np.abs(transposed.ravel() - expected).max() <= tolerance:
                return key, axes
    raise LookupError(f"no stored tensor has the values of {name} {weight.shape}: derive it in stored_weights.py")


def main() -> None:
    """Write the templates of the shipped model, and delete all others."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--missing", action="store_true", help="only the graphs whose settings changed")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        graphs = {get_template_path(*x): x for x in [*write_earlier_graphs(Path(directory)), *list_shipped_graphs()]}
        for path, graph in graphs.items():
            if not (args.missing and path.exists()):
                content = gzip.compress(msgspec.msgpack.encode(export_template(*graph)), mtime=0)
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(content)
                print(path, flush=True)
    for path in {*TEMPLATE_DIRECTORY.iterdir()} - graphs.keys():
        path.unlink()


if __name__ == "__main__":
    main()
