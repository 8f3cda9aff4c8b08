"""Tracing of a function of tensors into an ONNX graph with dynamic lengths."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn


class TracedFunction(nn.Module):
    """`function` as a module. The exporter stores the weights of its `submodules` as initializers."""

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], *submodules: nn.Module) -> None:
        super().__init__()
        self.function, self.submodules = function, nn.ModuleList(submodules)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)


def trace_graph(
    module: nn.Module, inputs: Mapping[str, Tensor], dynamic_axes: Mapping[str, Sequence[int]]
) -> onnx.ModelProto:
    """Trace `module` on the example `inputs`. An input that `dynamic_axes` does not name has a dynamic axis 1.

    The graph's inputs are named `INDEX_KEY`.
    """
    axis_names = {
        f"{index}_{key}": {axis: f"{key}_length{axis}" for axis in dynamic_axes.get(key, [1])}
        for index, key in enumerate(inputs)
    }
    file = io.BytesIO()
    # Tracing takes 0.5 s per graph against 8 s for torch.export, and the first inference call waits for it.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (*inputs.values(),),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=20,
            input_names=[*axis_names],
            dynamic_axes=axis_names,
        )
    return onnx.load_from_string(file.getvalue())
