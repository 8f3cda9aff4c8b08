"""Selection of the runtime for a model directory or a bundle."""

import shutil
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from joint.errors import INSTALL_TRAIN_EXTRA, JointError
from joint.files import StrPath
from joint.runtime.protocol import Runtime
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, is_bundle, resolve_model_directory

if TYPE_CHECKING:
    from joint.runtime.graph_cache import GraphBuilder

RuntimeName = Literal["onnx", "torch"]


def open_runtime(
    model: StrPath | None,
    device: str | None,
    threads: int | None,
    vocoder: StrPath | None,
    runtime: RuntimeName | None,
    build_graph: "GraphBuilder",
    encoder: str | None = None,
) -> Runtime:
    """Open `model` with the options of `joint.load`. `build_graph` fills the ONNX graph cache.

    The default `runtime` is ONNX for a bundle and for the shipped model on a CPU, since both are validated in int8,
    and for every model if torch is not installed.
    """
    directory = resolve_model_directory(model)
    is_auto_device = device in (None, "auto")
    if runtime not in (None, "onnx", "torch"):
        raise JointError(f"the runtime must be onnx or torch, not {runtime!r}")
    if is_bundle(directory):
        runtime = runtime or "onnx"
    elif not find_spec("torch"):
        if runtime == "torch" or not (is_auto_device or device == "cpu"):
            request = "the runtime torch" if runtime == "torch" else f"the device {device!r}"
            raise JointError(f"{request} needs torch, which is not installed: {INSTALL_TRAIN_EXTRA}")
        runtime = "onnx"
    elif not runtime and directory == SHIPPED_MODEL_DIRECTORY:
        runtime = "onnx" if device == "cpu" or (is_auto_device and not _has_gpu()) else "torch"
    if runtime != "onnx":
        from joint.runtime.torch_runtime import TorchRuntime

        return TorchRuntime(directory, device, threads, vocoder, encoder)
    if not is_auto_device and device != "cpu":
        raise JointError(f"ONNX graphs run on the cpu, not on {device!r}: use a model directory with torch")
    from joint.runtime.onnx_runtime import OnnxRuntime

    return OnnxRuntime(directory, build_graph, threads, vocoder, encoder)


def _has_gpu() -> bool:
    """Importing torch takes longer than most jobs, so it is queried only if a GPU driver is installed."""
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        return False
    import torch

    return torch.cuda.is_available()
