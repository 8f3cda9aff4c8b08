"""Pruning of a frozen speech encoder's attention heads."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from transformers import Wav2Vec2Config
from transformers.models.wav2vec2.modeling_wav2vec2 import Wav2Vec2EncoderLayer

import joint
from joint.config import load_config
from joint.errors import JointError
from joint.models.encoders.pruned_layers import PrunedLayers
from joint.models.weights import read_weights
from joint.storage.model_directory import (
    FRONT_END_WEIGHTS,
    PRUNING_WEIGHTS,
    SHIPPED_MODEL_DIRECTORY,
    copy_auxiliary_files,
)
from joint.train.distillation.head_pruning import prune_heads


@pytest.fixture
def layers():
    torch.manual_seed(0)
    config = Wav2Vec2Config(hidden_size=16, num_attention_heads=4, intermediate_size=24)
    config._attn_implementation = "eager"
    return [Wav2Vec2EncoderLayer(config).eval().requires_grad_(False) for _ in range(2)]


def run_layers(layers, x, weights=({}, {})):
    for layer, layer_weights in zip(layers, weights, strict=True):
        x = torch.func.functional_call(layer, layer_weights, x)
    return x


def build_pruned(layers, keep_ratio, rank=2):
    pruned = PrunedLayers(layers, rank)
    outputs = (run_layers(layers, torch.randn(40, 3, 16, requires_grad=True)) for _ in range(20))
    prune_heads(layers, pruned, keep_ratio, ((y * torch.randn_like(y)).sum() for y in outputs))
    return pruned


def test_new_adapters_are_the_identity(layers):
    x = torch.randn(1, 9, 16)
    torch.testing.assert_close(run_layers(layers, x, PrunedLayers(layers, 2)(layers)), run_layers(layers, x))


@torch.no_grad()
def test_pruned_layers_are_smaller_and_match_the_adapted_ones(layers):
    pruned, x = PrunedLayers(layers, 2), torch.randn(1, 9, 16)
    for parameter in pruned.parameters():
        parameter += torch.randn_like(parameter) / 5
    pruned.head_mask[0, ::2] = pruned.head_mask[1, 1:] = False
    unpruned, trained = run_layers(layers, x), run_layers(layers, x, pruned(layers))
    pruned.prune_layers(layers)
    torch.testing.assert_close(run_layers(layers, x), trained)
    assert (unpruned - trained).std() > 0.1
    assert [len(layer.attention.k_proj.weight) for layer in layers] == [8, 4]


def test_least_salient_heads_are_pruned_first(layers):
    layers[0].attention.out_proj.weight[:, 4:8] *= 1e-3
    layers[1].attention.out_proj.weight[:, 12:] *= 1e-3
    assert (~build_pruned(layers, keep_ratio=6 / 8).head_mask).nonzero().tolist() == [[0, 1], [1, 3]]


@pytest.mark.parametrize("is_duplicate", [True, False], ids=["duplicate", "constant"])
def test_redundant_head_is_pruned_and_compensated(layers, is_duplicate):
    attention, x = layers[1].attention, torch.randn(5, 3, 16)
    for matrix in (attention.q_proj, attention.k_proj, attention.v_proj):
        matrix.weight[4:8], matrix.bias[4:8] = matrix.weight[:4] * is_duplicate, matrix.bias[:4]
    attention.v_proj.bias[4:8] += 3
    pruned = build_pruned(layers, keep_ratio=7 / 8)
    assert pruned.head_mask[1, :2].sum() == 1
    unpruned, compensated = run_layers(layers, x), run_layers(layers, x, pruned(layers))
    pruned.get_adapter(1, "attention.out_proj.weight").left.data.zero_()
    pruned.get_adapter(1, "attention.out_proj.bias").left.data.zero_()
    assert (compensated - unpruned).std() < (run_layers(layers, x, pruned(layers)) - unpruned).std() / 20


def test_every_layer_keeps_a_head(layers):
    assert build_pruned(layers, keep_ratio=0.01).head_mask.sum(1).tolist() == [1, 1]


def test_pruning_with_depth_zero_is_refused():
    with pytest.raises(JointError, match="`keep` needs `depth`"):
        load_config("prune", ["front_end.depth=0"])


@pytest.mark.slow
def test_pruning_run_changes_the_onnx_encoder_and_keeps_the_transcript(cli, train_arguments, sentence, tmp_path):
    settings = ["data.crop_seconds=0.5", "data.batch_seconds=1", "train.steps=8", "train.validate_every=4"]
    settings += ["front_end.depth=1", "front_end.keep=0.75", "train.lr=1e-5"]
    run_directory = tmp_path / "run"
    assert cli(*train_arguments(run_directory, *settings, config="prune"), "--init", "base").status == 0
    assert load_file(run_directory / PRUNING_WEIGHTS)["head_mask"].sum() == 9
    pruned_model, unpruned = joint.load(run_directory, runtime="onnx"), joint.load(run_directory, runtime="torch")
    assert pruned_model.transcribe(sentence.path).text == unpruned.transcribe(sentence.path).text != ""
    # The baseline has the same feature extractor and int8 quantization, so only pruning can change the embedding.
    baseline = joint.load(runtime="onnx", encoder="wav2vec2")
    assert not np.allclose(pruned_model.embed_speech(sentence.path), baseline.embed_speech(sentence.path), atol=0.01)
    extractors = (read_weights(path / FRONT_END_WEIGHTS) for path in (run_directory, SHIPPED_MODEL_DIRECTORY))
    torch.testing.assert_close(*extractors, atol=0, rtol=0)
    copy_auxiliary_files(run_directory, tmp_path / "next")
    assert (tmp_path / "next" / PRUNING_WEIGHTS).read_bytes() == (run_directory / PRUNING_WEIGHTS).read_bytes()
