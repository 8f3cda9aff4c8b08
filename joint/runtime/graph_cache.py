"""The on-disk cache of optimized ONNX graphs, built from a model, encoder or vocoder directory on first use."""

import logging
import mmap
import threading
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime
from platformdirs import user_cache_path

import vocoder as vocoders
from joint.errors import INSTALL_TRAIN_EXTRA, JointError
from joint.files import write_atomically
from joint.integrity import compute_digest, verify_file
from joint.runtime.cache_eviction import Lease
from joint.runtime.graph_names import GraphName
from joint.runtime.graph_templates import EXTERNAL_DATA_LOCATION, TEMPLATE_DIRECTORY, SerializedGraph, fill_template
from joint.storage.model_directory import GRAPH_SUFFIX, GRAPH_WEIGHTS_SUFFIX

log = logging.getLogger(__name__)

type GraphBuilder = Callable[[Path, GraphName], bytes]  # (source directory, name) -> serialized graph

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_EXPORT_MODULES = ("fused_attention", "graphs", "quantize", "tracing", "whisper_graphs")
_RUNTIME_MODULES = ("graph_cache", "graph_templates", "stored_weights", "weight_encoding")
_GRAPH_SOURCE_FILES = [f"export/{x}.py" for x in _EXPORT_MODULES] + [f"runtime/{x}.py" for x in _RUNTIME_MODULES]
_MODEL_PACKAGES = ("models", "nn")
_DIGESTS_SUFFIX = ".sha256"
_build_lock = threading.Lock()  # torch's exporter keeps global state


class GraphCache:
    """The cached graphs of the model, encoder or vocoder directory `source`.

    A missing graph is filled in from its template, or else exported by `build_graph`.
    """

    def __init__(self, source: Path, build_graph: GraphBuilder) -> None:
        self.source, self._build_graph = source, build_graph
        self._lease: Lease | None = None

    @cached_property
    def directory(self) -> Path:
        """The cache entry, named by a CRC-32 of the ONNX Runtime version, export code, templates and model."""
        packages = [*(_PACKAGE_DIRECTORY / name for name in _MODEL_PACKAGES), Path(vocoders.__file__).parent]
        code_files = [path for package in packages for path in package.rglob("*.py")]
        code_files += [_PACKAGE_DIRECTORY / name for name in _GRAPH_SOURCE_FILES] + [*TEMPLATE_DIRECTORY.iterdir()]
        model_files = [*self.source.glob("*.json"), *self.source.glob("*.safetensors")]
        checksum = zlib.crc32(onnxruntime.__version__.encode())
        for path in [*sorted(code_files), *sorted(model_files)]:
            if path.stat().st_size:
                with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    checksum = zlib.crc32(data, checksum)
        return user_cache_path("joint") / "graphs" / f"{checksum:08x}"

    def get_graph(self, name: GraphName, force_verify: bool = False) -> Path | SerializedGraph:
        """Return the path of the optimized graph `name`, or the unoptimized graph if the cache is unwritable.

        A graph with a missing or corrupt file is rebuilt. `force_verify` hashes unmodified files too.
        """
        path = self.directory / f"{name}{GRAPH_SUFFIX}"
        with _build_lock:
            self._acquire_lease()
            return path if _is_intact(path, force_verify) else self._build_and_save(name, path)

    def _acquire_lease(self) -> None:
        if self._lease is None:
            with suppress(OSError):  # a read-only cache is still usable
                self._lease = Lease(self.directory, self.source)
                self._lease.evict_stale_entries()

    def _build_and_save(self, name: GraphName, path: Path) -> Path | SerializedGraph:
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError):  # saving the graph reports an unwritable cache
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            if _is_intact(path):  # built by another process while this one waited
                return path
            graph = fill_template(self.source, name) or self._export_graph(name)
            try:
                _save_optimized(graph, path)
                _save_digests(path)
            except JointError as error:
                log.warning("%s; it will be built again next time", error)
                return graph
        return path

    def _export_graph(self, name: GraphName) -> SerializedGraph:
        if not find_spec("torch"):
            cause = f"no shipped template fits the graph {name} of this architecture, so torch must export it once"
            raise JointError(f"{self.source}: {cause}: {INSTALL_TRAIN_EXTRA}, or use a bundle")
        return SerializedGraph(self._build_graph(self.source, name))


def create_session(graph: Path | SerializedGraph, options: Any) -> Any:
    """Return an ONNX Runtime session on the CPU for `graph`, with the `SessionOptions` `options`."""
    if isinstance(graph, SerializedGraph) and graph.external_data:
        data = np.frombuffer(graph.external_data, np.uint8)
        options.add_external_initializers_from_files_in_memory([EXTERNAL_DATA_LOCATION], [data], [len(data)])
    model = graph if isinstance(graph, Path) else graph.structure
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _list_graph_files(path: Path) -> list[Path]:
    return [path, path.with_suffix(GRAPH_WEIGHTS_SUFFIX)]


def _is_intact(path: Path, force_verify: bool = False) -> bool:
    try:
        digests = path.with_suffix(_DIGESTS_SUFFIX).read_text("ascii").split()
        return all(
            verify_file(file, digest, file.with_name(f"{file.name}.stamp"), force_verify)
            for file, digest in zip(_list_graph_files(path), digests, strict=True)
        )
    except (OSError, ValueError):
        return False


def _save_digests(path: Path) -> None:
    with write_atomically(path.with_suffix(_DIGESTS_SUFFIX)) as partial:
        partial.write_text("\n".join(map(compute_digest, _list_graph_files(path))), "ascii")


def _save_optimized(graph: SerializedGraph, path: Path) -> None:
    """Operator fusion and constant folding dominate a short job's time. The extended level suits every CPU."""
    options, weights_path = onnxruntime.SessionOptions(), path.with_suffix(GRAPH_WEIGHTS_SUFFIX)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights_path.name)
    with write_atomically(path) as partial, TemporaryDirectory(prefix=".partial", dir=path.parent) as staging:
        options.optimized_model_filepath = str(Path(staging, path.name))
        try:
            create_session(graph, options)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class
            raise JointError(f"{path}: cannot write: {type(error).__name__}") from None
        with write_atomically(weights_path) as partial_weights:
            Path(staging, weights_path.name).touch()  # a graph may have no large weights
            Path(staging, weights_path.name).replace(partial_weights)
        Path(staging, path.name).replace(partial)
