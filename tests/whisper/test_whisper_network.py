"""Whisper's modules and graphs, against transformers."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from msgspec.structs import replace
from onnx import helper, numpy_helper

from joint.config import WhisperConfig, load_config
from joint.errors import JointError
from joint.export.quantize import quantize_graph
from joint.export.whisper_graphs import build_encoder_graph
from joint.models.encoders.whisper_encoder import load_whisper_encoder
from joint.storage.whisper_checkpoint import fetch_whisper


def generate_waveform(seconds):
    return 0.07 * np.random.default_rng(0).standard_normal(int(16000 * seconds), np.float32)


def load_encoder(directory, layers, stride):
    options = {"layers": layers, "padding_stride": stride, "sink_positions": (300, 1490)}
    return load_whisper_encoder(directory, WhisperConfig(checkpoint=str(directory), channels=32, **options))


def run_session(graph, *arrays):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {node.name: array for node, array in zip(session.get_inputs(), arrays, strict=True)})


@pytest.mark.parametrize("seconds", [0.02, 1.237, 29.95, 30])
@torch.no_grad()
def test_stride_1_equals_transformers(random_checkpoint, seconds):
    from transformers import WhisperFeatureExtractor, WhisperModel

    waveform = generate_waveform(seconds)
    mel = WhisperFeatureExtractor()(waveform, sampling_rate=16000, return_tensors="pt").input_features
    expected = WhisperModel.from_pretrained(random_checkpoint).encoder(mel, output_hidden_states=True)
    actual = load_encoder(random_checkpoint, (1, 2), 1)(torch.tensor(waveform)[None])
    torch.testing.assert_close(actual.states, expected.last_hidden_state, atol=2e-3, rtol=0)
    expected_features = torch.cat(expected.hidden_states[1:], 2)[:, : len(waveform) // 320]
    torch.testing.assert_close(actual.features, expected_features, atol=5e-3, rtol=1e-3)
    assert not actual.key_bias.any()


@pytest.mark.parametrize("seconds", [0.5, 7.77, 29.5, 29.7, 30])
@torch.no_grad()
def test_kept_frames_represent_all_1500_positions(random_checkpoint, seconds):
    output = load_encoder(random_checkpoint, (2,), 32)(torch.tensor(generate_waveform(seconds))[None])
    frame_count = int(seconds * 50)
    assert float(output.key_bias.exp().sum()) == pytest.approx(1500, abs=0.01)
    assert output.states.shape[1] <= frame_count + 16 + 49 and not output.key_bias[0, :frame_count].any()


@torch.no_grad()
def test_subsampled_padding_approximates_the_pretrained_encoder(shipped, sentence):
    config = load_config("whisper_base").adapter.whisper
    waveform = torch.tensor(shipped.speak(sentence.text, "slt", sample_rate=16_000).samples)[None]
    expected, actual, unpadded = (
        load_whisper_encoder(fetch_whisper(config), variant)(waveform).features
        for variant in (
            replace(config, padding_stride=1),
            config,
            replace(config, padding_stride=1500, sink_positions=()),
        )
    )
    assert (actual - expected)[..., -512:].norm() < 0.5 * (unpadded - expected)[..., -512:].norm()


@torch.no_grad()
def test_encoder_graph_equals_torch_at_other_lengths(random_checkpoint):
    encoder = load_encoder(random_checkpoint, (1, 2), 32)
    graph = build_encoder_graph(encoder, exact=True)
    for seconds in (0.02, 3.333, 29.8, 30):
        waveform = generate_waveform(seconds)[None]
        for actual, expected in zip(run_session(graph, waveform), encoder(torch.tensor(waveform)), strict=True):
            np.testing.assert_allclose(actual, expected, atol=5e-3, rtol=1e-3)


@torch.no_grad()
def test_features_of_a_padded_batch_equal_those_of_each_row(random_checkpoint):
    encoder = load_encoder(random_checkpoint, (2,), 32)
    waveform = torch.tensor(generate_waveform(31))
    features = encoder.extract_features(waveform.repeat(2, 1), torch.tensor([16000, len(waveform)]))
    assert features.shape == (2, 1550, 32) and features[1].abs().sum(1).all() and not features[0, 50:].any()
    torch.testing.assert_close(features[0, :50], encoder(waveform[None, :16000]).features[0])


def test_wrong_width_or_layer_is_refused(random_checkpoint):
    with pytest.raises(JointError, match=r"2 layers of 32 channels.*channels=32 and layers=\[3\]"):
        load_encoder(random_checkpoint, (3,), 16)


def build_product_graph(weights):
    inputs, outputs = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy")
    node, initializer = helper.make_node("MatMul", ["x", "w"], ["y"], "product"), numpy_helper.from_array(weights, "w")
    graph = helper.make_graph([node], "product", inputs, outputs, [initializer])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


@pytest.mark.parametrize("per_row_pattern", [None, "."])
def test_int8_cannot_saturate_without_vnni(per_row_pattern):
    """Without VNNI, adjacent products are summed in int16. Constant weights and inputs give the largest sums."""
    weights = np.tile(np.float32([0.5, -0.5]), (128, 64))
    graph = quantize_graph(build_product_graph(weights), ".", per_row_pattern)
    [values] = [numpy_helper.to_array(x) for x in graph.graph.initializer if x.data_type == onnx.TensorProto.INT8]
    assert 2 * 255 * int(np.abs(values).max()) < 2**15
    inputs = np.ones((5, 128), np.float32)
    np.testing.assert_allclose(run_session(graph, inputs)[0], inputs @ weights, rtol=1e-3)


def test_per_row_quantization_makes_rows_independent():
    rng = np.random.default_rng(0)
    weights, inputs = rng.standard_normal((128, 128), np.float32), rng.standard_normal((3, 128), np.float32)
    inputs *= np.float32([[1], [1000], [0]])
    graph = quantize_graph(build_product_graph(weights), ".", ".")
    [batch], [alone] = run_session(graph, inputs), run_session(graph, inputs[:1])
    assert (batch[:1] == alone).all() and not batch[2].any()
    assert np.linalg.norm(alone - inputs[:1] @ weights) < 0.03 * np.linalg.norm(alone)
