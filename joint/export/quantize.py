"""Weight quantization of ONNX graphs."""

import re
from typing import Any, cast

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from joint.runtime.weight_encoding import Encoding, encode_weight

_MIN_ELEMENT_COUNT = 8192  # smaller tensors stay in float32
_CONTRIB_DOMAIN = "com.microsoft"


def quantize_graph(model: ModelProto, int8_pattern: str | None, per_row_pattern: str | None = None) -> ModelProto:
    """Return `model` with float16 weights, and dynamic int8 in the MatMul nodes whose names match `int8_pattern`.

    Those that also match `per_row_pattern` scale each row of their input separately. That is slower, but tolerates
    outliers, and a row's result does not depend on the other rows.
    """
    graph = model.graph
    weights = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _MIN_ELEMENT_COUNT
    }
    initializers = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in weights}
    nodes: list[NodeProto] = []
    added_outputs: set[str] = set()

    def add_node(op_type: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        if outputs[0] not in added_outputs:
            added_outputs.add(outputs[0])
            nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))

    def add_initializer(name: str, values: np.ndarray) -> str:
        initializers[name] = numpy_helper.from_array(values, name)
        return name

    def add_weight(name: str, encoding: Encoding) -> str:
        return add_initializer(f"{name}:{encoding}", encode_weight(weights[name], encoding))

    def add_per_row_product(x: str, int8_name: str, scale_name: str, y: str) -> None:
        last_axis = add_initializer("last_axis", np.array([-1], np.int64))
        step = add_initializer("row_step", np.array(1 / 127, np.float32))
        zero_point = add_initializer("row_zero_point", np.array(128, np.uint8))
        add_node("ReduceMax", [x, last_axis], [f"{x}:max"])
        add_node("ReduceMin", [x, last_axis], [f"{x}:min"])
        add_node("Neg", [f"{x}:min"], [f"{x}:negated_min"])
        epsilon = add_initializer("row_epsilon", np.array(1e-12, np.float32))
        add_node("Max", [f"{x}:max", f"{x}:negated_min", epsilon], [f"{x}:peak"])
        add_node("Div", [x, f"{x}:peak"], [f"{x}:unit"])
        add_node("QuantizeLinear", [f"{x}:unit", step, zero_point], [f"{x}:row_bytes"])
        inputs = [f"{x}:row_bytes", int8_name, step, scale_name, zero_point]
        add_node("MatMulIntegerToFloat", inputs, [f"{y}:unit_product"], domain=_CONTRIB_DOMAIN)
        add_node("Mul", [f"{y}:unit_product", f"{x}:peak"], [y])

    def is_int8_product(node: NodeProto) -> bool:
        is_selected = int8_pattern and node.op_type == "MatMul" and re.search(int8_pattern, node.name)
        return bool(is_selected) and node.input[1] in weights and weights[node.input[1]].ndim == 2

    int8_weights = {}  # the names of each matrix's int8 values and of its columns' scales
    for name in dict.fromkeys(node.input[1] for node in graph.node if is_int8_product(node)):
        int8_weights[name] = add_weight(name, "int8"), add_weight(name, "scale")

    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] in int8_weights and [x.i for x in node.attribute] == [1]:
            (int8_name, scale_name), indices, y = int8_weights[node.input[0]], node.input[1], node.output[0]
            add_node("Gather", [int8_name, indices], [f"{y}:int8"], axis=1)  # embeddings tied to an output layer
            add_node("Cast", [f"{y}:int8"], [f"{y}:float"], to=TensorProto.FLOAT)
            add_node("Gather", [scale_name, indices], [f"{y}:scale"])
            add_node("Mul", [f"{y}:float", f"{y}:scale"], [y])
            continue
        if is_int8_product(node):
            x, y, (int8_name, scale_name) = node.input[0], node.output[0], int8_weights[node.input[1]]
            if per_row_pattern and re.search(per_row_pattern, node.name):
                add_per_row_product(x, int8_name, scale_name, y)
                continue
            # ONNX Runtime fuses these, and the bias that follows them, into one operator.
            add_node("DynamicQuantizeLinear", [x], [f"{x}:bytes", f"{x}:scale", f"{x}:zero"])
            add_node("MatMulInteger", [f"{x}:bytes", int8_name, f"{x}:zero"], [f"{y}:int32"])
            add_node("Cast", [f"{y}:int32"], [f"{y}:float"], to=TensorProto.FLOAT)
            add_node("Mul", [f"{x}:scale", scale_name], [f"{y}:step"])
            add_node("Mul", [f"{y}:float", f"{y}:step"], [y])
            continue
        for name in [name for name in node.input if name in weights]:
            add_node("Cast", [add_weight(name, "half")], [name], to=TensorProto.FLOAT)
        nodes.append(node)
    quantized = helper.make_graph(nodes, graph.name, graph.input, graph.output, [*initializers.values()])
    versions = ({_CONTRIB_DOMAIN: 1} if per_row_pattern else {}) | {x.domain: x.version for x in model.opset_import}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(quantized, opset_imports=opsets, ir_version=model.ir_version)


def split_encoded_name(name: str) -> tuple[str, Encoding]:
    """Return the name before quantization of the initializer `name`, and its encoding."""
    original_name, _, suffix = name.rpartition(":")
    return (original_name, cast(Encoding, suffix)) if suffix in ("half", "int8", "scale") else (name, "float")
