"""Keys, repair and quantisation of feature caches."""

import numpy as np
import pytest
import torch

from joint.config import load_config
from joint.data.cache import FeatureCache, dequantize_features, quantize_features
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.train.joint.encoder_cache import EncoderFeatureCache

EXPECTED = {"waveform": np.arange(64, dtype=np.float16), "f0": np.ones((2, 3), np.float32)}
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-5],
    "zero-filled": lambda content: bytes(len(content)),
    "flipped data bit": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "changed name": lambda content: content.replace(b'"f0"', b'"f1"'),
    "changed shape": lambda content: content.replace(b"[2,3]", b"[3,2]"),
    "changed dtype": lambda content: content.replace(b"F16", b"I16"),
    "no checksum": lambda content: content.replace(b"checksum", b"checksun"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_entry_is_recomputed_once(tone_manifest, tmp_path, corruption):
    computed, utterance = [], read_lists([tone_manifest])[0]
    cache = FeatureCache(tmp_path, "test", {}, lambda utterance: computed.append(utterance) or EXPECTED)
    cache.precompute([utterance])
    (path,) = tmp_path.rglob("*.safetensors")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    for _ in range(2):
        np.testing.assert_equal(cache[utterance], EXPECTED)
    assert len(computed) == 2


def test_cache_recomputes_only_when_settings_or_audio_change(tmp_path):
    calls = []

    def compute(utterance):
        calls.append(utterance.id)
        return {"x": np.frombuffer(utterance.wav.read_bytes(), np.uint8)}

    utterance = Utterance("a", tmp_path / "a.wav", "text", "speaker", 1.0)
    utterance.wav.write_bytes(b"12")
    for _ in range(2):
        assert FeatureCache(tmp_path, "x", {"layers": [8]}, compute)[utterance]["x"].tobytes() == b"12"
    assert len(calls) == 1
    FeatureCache(tmp_path, "x", {"layers": [9]}, compute).precompute([utterance])
    assert len(calls) == 2
    utterance.wav.write_bytes(b"345")
    assert FeatureCache(tmp_path, "x", {"layers": [8]}, compute)[utterance]["x"].tobytes() == b"345"


def test_encoder_cache_key_covers_encoder_config(tmp_path):
    changes = [[], ["model.speech.layers=[6, 12]"], ["model.speech.revision=abc"], ["model.speech.checkpoint=a/b"]]
    configs = [load_config("base", change).model.speech for change in changes]
    assert len({EncoderFeatureCache(tmp_path, config, torch.device("cpu")).directory for config in configs}) == 4


def test_quantization_error_is_relative_to_each_channel():
    scale = np.array([1e-3, 1, 1e3], np.float32)
    features = (np.random.default_rng(0).standard_normal((200, 3), np.float32) + 5) * scale
    assert (np.abs(dequantize_features(quantize_features(features)) - features).max(0) < 0.02 * scale).all()
