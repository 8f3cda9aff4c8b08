"""The shipped graph templates. After a change to a network, run `make templates`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import joint
from joint.export.graphs import build_graph, plan_quantization, trace_float_graph
from joint.export.quantize import quantize_graph
from joint.export.templates import copy_with_random_weights, list_shipped_graphs, write_earlier_graphs
from joint.runtime.graph_names import GraphName
from joint.runtime.graph_templates import TEMPLATE_DIRECTORY, fill_template, get_template_path
from joint.storage.migrations import migrate_weight_keys
from joint.storage.model_directory import MODEL_JSON, MODEL_WEIGHTS, SHIPPED_MODEL_DIRECTORY

# These export in about a second each, and cover the Conformer, the log-mel and a derived tensor.
QUICK_GRAPHS = {GraphName.COMPUTE_MEL, GraphName.PREDICT_PITCH, GraphName.SCORE_ALIGNMENT}
GRAPHS = [
    pytest.param(directory, name, id=f"{directory.name}-{name}", marks=() if name in QUICK_GRAPHS else pytest.mark.slow)
    for directory, name in list_shipped_graphs()
]


def pop_tensors(graph):
    """Remove the values of the initializers and Constant nodes from `graph`, and return them."""
    constants = [x.t for node in graph.graph.node for x in node.attribute if x.type == onnx.AttributeProto.TENSOR]
    arrays = []
    for tensor in [*graph.graph.initializer, *constants]:
        arrays.append(onnx.numpy_helper.to_array(tensor))
        tensor.ClearField("raw_data")
    return arrays


def edit_model_json(directory, edit):
    info = json.loads((directory / MODEL_JSON).read_text())
    edit(info)
    (directory / MODEL_JSON).write_text(json.dumps(info))


def run_without_torch(*arguments):
    program = "import sys; sys.modules.update(torch=None, onnx=None); from joint.cli.main import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def model_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "model", ignore=shutil.ignore_patterns("calibration"))


@pytest.fixture(scope="module")
def earlier_graphs(tmp_path_factory):
    return write_earlier_graphs(tmp_path_factory.mktemp("earlier"))


def test_each_shipped_graph_has_a_template_and_none_is_stale(earlier_graphs):
    graphs = [*list_shipped_graphs(), *earlier_graphs]
    assert {get_template_path(*graph) for graph in graphs} == {*TEMPLATE_DIRECTORY.iterdir()}


def test_earlier_architectures_need_no_export(earlier_graphs):
    assert {GraphName.EMBED_VOICE, GraphName.VOCODE} < {name for _, name in earlier_graphs}
    assert all(fill_template(*graph) for graph in earlier_graphs)


@pytest.mark.slow
def test_earlier_templates_equal_a_fresh_export(earlier_graphs, tmp_path_factory):
    shipped_paths = {get_template_path(*graph) for graph in list_shipped_graphs()}
    graphs = {get_template_path(*graph): graph for graph in earlier_graphs}
    assert len(graphs.keys() - shipped_paths) == 5
    for path in graphs.keys() - shipped_paths:
        test_filled_template_equals_a_fresh_export_of_other_weights(*graphs[path], tmp_path_factory.mktemp("random"))


@pytest.mark.parametrize(("directory", "name"), GRAPHS)
def test_filled_template_equals_a_fresh_export_of_other_weights(directory, name, tmp_path):
    copy_with_random_weights(directory, tmp_path, seed=1)
    assert get_template_path(tmp_path, name).exists()
    filled = build_graph(tmp_path, name)
    exported = quantize_graph(trace_float_graph(tmp_path, name), *plan_quantization(tmp_path, name))
    actual_arrays, expected_arrays = pop_tensors(filled), pop_tensors(exported)
    is_same_structure = filled == exported  # pytest would print a diff of megabytes
    assert is_same_structure
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        if not np.array_equal(actual, expected):  # a derived tensor or a constant may differ in rounding
            assert actual.dtype.kind == "f"
            np.testing.assert_allclose(actual, expected, 2 * np.finfo(actual.dtype).eps, 1e-6 * np.abs(expected).max())


def test_fine_tuned_model_speaks_without_torch(model_copy, tmp_path):
    weights = migrate_weight_keys(load_file(model_copy / MODEL_WEIGHTS))
    weights["durations.convs.output.bias"] += np.log(2)
    save_file(weights, model_copy / MODEL_WEIGHTS)
    edit_model_json(model_copy, lambda info: info["config"]["shared"].update(dropout=0.1))
    text = "The quick brown fox jumps over the lazy dog."
    process = run_without_torch("tts", text, "--model", model_copy, "-o", tmp_path / "slow.wav")
    assert process.returncode == 0, process.stderr
    original = joint.load(device="cpu").speak(text)
    assert (tmp_path / "slow.wav").stat().st_size > 1.5 * 2 * len(original.samples)


def test_own_architecture_without_torch_names_the_extra(model_copy, tmp_path):
    edit_model_json(model_copy, lambda info: info["config"]["shared"].update(window=8))
    process = run_without_torch("tts", "Hello.", "--model", model_copy, "-o", tmp_path / "hello.wav")
    assert process.returncode == 2 and "no shipped template" in process.stderr and '".[train]"' in process.stderr


@pytest.mark.parametrize("options", [{"runtime": "torch"}, {"device": "cuda"}])
def test_torch_options_without_torch_name_the_extra(options, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(joint.JointError, match=r"needs torch.*\[train\]"):
        joint.load(**options)


@pytest.mark.parametrize("cause", ["is missing", "has shape"])
def test_weights_that_do_not_fit_the_template_are_rejected(cause, model_copy):
    weights = migrate_weight_keys(load_file(model_copy / MODEL_WEIGHTS))
    embedding = weights.pop(key := "aligner.embedding.weight")
    save_file(weights | ({key: embedding[:1]} if cause == "has shape" else {}), model_copy / MODEL_WEIGHTS)
    with pytest.raises(joint.JointError, match=f"do not fit the settings: .*aligner.* {cause}"):
        fill_template(model_copy, GraphName.SCORE_ALIGNMENT)


def test_template_runs_without_a_writable_cache(model_copy, monkeypatch):
    cached = joint.load(model_copy, runtime="onnx").embed_text("Hello.")
    monkeypatch.setenv("XDG_CACHE_HOME", str(model_copy / MODEL_JSON))
    np.testing.assert_allclose(joint.load(model_copy, runtime="onnx").embed_text("Hello."), cached, atol=1e-3)
