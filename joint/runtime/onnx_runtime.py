"""Inference with ONNX Runtime, on the graphs of a bundle or of the graph cache."""

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec
import onnxruntime

from joint.errors import JointError
from joint.files import StrPath
from joint.runtime.base import BaseRuntime, list_graph_names
from joint.runtime.graph_cache import GraphBuilder, GraphCache, create_session
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.runtime.graph_templates import SerializedGraph
from joint.storage.model_directory import GRAPH_SUFFIX, GRAPH_WEIGHTS_SUFFIX, is_bundle, read_bundle_info

_ARENA_BYTES = 2**28


class OnnxRuntime(BaseRuntime):
    """Loads each graph on first use, so a task loads only those it needs. See `GraphCache` for `build_graph`."""

    device = "cpu"

    def __init__(
        self,
        directory: Path,
        build_graph: GraphBuilder,
        threads: int | None = None,
        vocoder: StrPath | None = None,
        encoder: str | None = None,
    ) -> None:
        super().__init__(directory, vocoder, encoder)
        self.bundle = read_bundle_info(directory) if is_bundle(directory) else None
        self._threads = threads or _get_default_thread_count()
        self._sessions: dict[GraphName, tuple[Any, dict[str, int]]] = {}
        self._get_cache = cache(lambda source: GraphCache(source, build_graph))
        self._session_lock = threading.Lock()
        self._graph_directories = {GraphName.VOCODE: self.vocoder_directory} if self.vocoder_directory else {}
        if self.encoder_directory:
            self._graph_directories |= dict.fromkeys(WHISPER_GRAPHS, self.encoder_directory)

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the config and of the graphs that compute speaker embeddings."""
        digest = hashlib.sha256(msgspec.json.encode(self.info.config))
        for name in [GraphName.EXTRACT_FEATURES] * (not self.info.config.speaker.mel) + [GraphName.EMBED_SPEAKER]:
            if isinstance(graph := self._get_graph(name), Path):
                graph = SerializedGraph(graph.read_bytes(), graph.with_suffix(GRAPH_WEIGHTS_SUFFIX).read_bytes())
            digest.update(graph.structure + graph.external_data)
        return digest.hexdigest()

    def build_graphs(self) -> None:
        """Build every graph now, rather than on first use, and verify the checksums of cached ones."""
        for name in [*list_graph_names(self.info.config, bool(self.encoder_directory)), *self._graph_directories]:
            self._get_graph(name, force_verify=True)

    def run_graph(self, name: GraphName, *arrays: Any) -> list[Any]:
        """See `Runtime.run_graph`."""
        with self._session_lock:
            if name not in self._sessions:
                session = self._create_session(name)
                # An input's name starts with its position. The exporter drops unused inputs.
                self._sessions[name] = session, {x.name: int(x.name.split("_")[0]) for x in session.get_inputs()}
        session, input_indices = self._sessions[name]
        inputs = {input_name: arrays[index][None] for input_name, index in input_indices.items()}
        return [output[0] for output in session.run(None, inputs)]

    def _create_session(self, name: GraphName) -> Any:
        graph, options = self._get_graph(name), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        options.enable_mem_pattern = False
        _register_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # Each session has a separate thread pool, which must not spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if isinstance(graph, Path) and graph.parent != self._graph_directories.get(name, self.directory):
            # Cached graphs are already optimized.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            return create_session(graph, options)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base class
            path = graph if isinstance(graph, Path) else self.directory
            raise JointError(f"{path}: cannot load this graph: {type(error).__name__}") from None

    def _get_graph(self, name: GraphName, force_verify: bool = False) -> Path | SerializedGraph:
        directory = self._graph_directories.get(name, self.directory)
        if (path := directory / f"{name}{GRAPH_SUFFIX}").exists():
            return path
        if self.bundle and directory.is_relative_to(self.directory):
            raise JointError(f"{directory}: the bundle lacks {path.name}: export it again")
        return self._get_cache(directory).get_graph(name, force_verify)


@cache
def _register_arena() -> None:
    """One arena serves all graphs, so memory is the largest of their peaks and not the sum.

    Its large initial size is free until pages are touched, whereas a growing arena fragments.
    """
    allocator_type, memory_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    arena_config = onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": _ARENA_BYTES})
    with suppress(RuntimeError):  # the application has already registered an allocator
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", allocator_type, 0, memory_type), arena_config
        )


def _get_default_thread_count() -> int:
    """As in torch: `OMP_NUM_THREADS`, or else the number of physical cores available to this process."""
    if (variable := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(variable)
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return core_count if core_count and core_count != os.cpu_count() else 0  # 0: ONNX Runtime's default
