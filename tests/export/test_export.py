"""The ONNX runtime, bundles and the distilled front end."""

import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch

import joint
from joint.config import load_config
from joint.data.lists import read_lists
from joint.export.bundle import export_bundle, write_bundle
from joint.models.weights import build_vocoder, save_weights
from joint.runtime.batcher import DynamicBatcher
from joint.runtime.graph_names import GraphName
from joint.runtime.onnx_runtime import OnnxRuntime
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, VOCODER_WEIGHTS, VocoderInfo, write_info
from joint.text.symbols import MARK_ID_COUNT

TEXT = "Please bring the green box to the kitchen this evening, and then close every window in the house."
ARCHITECTURES = {
    "waveform convs, relative positions": (
        "model.shared.positions=relative",
        "model.shared.macaron=true",
        "model.shared.conv_norm=batch",
        "model.decoder.pitch=null",
        "model.aligner.softmax_over=tokens",
    ),
    "log-mel, windows": (
        "model.speech.mel={window: 400, hop: 160}",
        "model.speaker.mel={window: 512, hop: 160}",
        "model.shared.window=16",
        "model.decoder.encoder.window=8",
    ),
}


def assert_close(actual, expected, tolerance=2e-3):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=tolerance * max(np.abs(expected).max(), 1), rtol=0)


@pytest.mark.parametrize("overrides", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_exact_graphs_match_torch_at_untraced_lengths(overrides, cli, train_arguments, tmp_path):
    assert cli(*train_arguments(tmp_path / "model", *overrides)).status == 0
    write_bundle(tmp_path / "model", tmp_path / "bundle", exact=True)
    exported, reference = (joint.load(tmp_path / name).runtime for name in ("bundle", "model"))
    rng, voice = np.random.default_rng(0), reference.voices["low"]
    for length in (320, 1000, 16 * 320, 50_123):
        waveform = rng.normal(0, 0.05, length).astype(np.float32)
        f0, tokens = np.full(length // 320, 120, np.float32), rng.integers(1, 40, length // 1500 + 1).tolist()
        z, token_marks = reference.encode_speech(waveform).z, rng.integers(MARK_ID_COUNT, size=len(tokens))
        states, predicted_durations = reference.encode_text(tokens, voice, token_marks)
        durations, mel = predicted_durations.round().astype(np.int64) + 1, reference.compute_mel(waveform)
        actual_outputs, expected_outputs = [
            (
                runtime.encode_speech(waveform).log_probs,
                runtime.embed_speaker(waveform),
                runtime.compute_voice(waveform, f0).to_vector(),
                runtime.encode_text(tokens, voice, token_marks)[1],
                runtime.embed_text(states, durations),
                runtime.predict_pitch(z, voice, np.resize(token_marks, len(z)))[0],
                runtime.decode_mel(z, voice, f0),
                runtime.run_graph(GraphName.SCORE_ALIGNMENT, mel, np.array(tokens))[0],
            )
            for runtime in (exported, reference)
        ]
        for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("preset", ["source_filter", "melgan_correction", "melgan"])
def test_quantized_vocoder_graph_matches_torch(preset, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = load_config(preset, ["vocoder.melgan.channels=32"] * ("melgan" in preset)).vocoder
    torch.manual_seed(0)
    vocoder = build_vocoder(config)
    with torch.no_grad():
        for parameter in vocoder.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    save_weights(tmp_path / VOCODER_WEIGHTS, vocoder)
    write_info(tmp_path, VocoderInfo(config=config))
    exported, reference = (joint.load(vocoder=tmp_path, runtime=name).runtime for name in ("onnx", "torch"))
    for frame_count in (1, 5, 90):
        mel = np.random.default_rng(0).normal(-4, 1, (frame_count, 80)).astype(np.float32)
        inputs = mel, np.linspace(100, 200, frame_count, dtype=np.float32), np.arange(frame_count) % 7 < 5
        expected = reference.run_vocoder(*inputs)
        assert np.std(exported.run_vocoder(*inputs) - expected) < 0.05 * expected.std()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, sentence, write_jsonl_manifest):
    output_directory = tmp_path_factory.mktemp("export") / "bundle"
    row = {"id": "a", "wav": sentence.path, "text": sentence.text, "speaker": "a", "duration": sentence.audio.duration}
    utterances = read_lists([write_jsonl_manifest(output_directory.with_name("parity.jsonl"), [row])])
    assert len(export_bundle(None, output_directory, utterances, encoder="whisper-base")) == 3
    return output_directory


def test_bundle_runs_all_tasks_without_torch_or_hub(bundle, tmp_path):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub", "onnx", "scipy", "librosa"]))
import joint
model = joint.load({str(bundle)!r})
spoken = model.speak({TEXT!r})
converted = model.convert(spoken, voice=model.voices[1])
model.enroll("first", spoken)
print(model.transcribe(converted, written=False).text)
print(model.identify(spoken).name, model.identify(converted).name, sep="\\n")
print(len(model.align(spoken, {TEXT!r})))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    words = TEXT.lower().replace(",", "").rstrip(".")
    assert process.stdout.splitlines() == [words, "first", "unknown", str(len(words.split()))], process.stderr
    assert sum(path.stat().st_size for path in bundle.rglob("*")) <= 130e6


def test_int8_weights_cannot_saturate_int16_accumulator(bundle):
    """Without VNNI, ONNX Runtime adds adjacent products of a uint8 and a weight with saturation."""
    tensors = [tensor for path in bundle.rglob("*.onnx") for tensor in onnx.load(path).graph.initializer]
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type == onnx.TensorProto.INT8]
    assert len(weights) >= 72 and 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.slow
def test_failed_parity_check_preserves_existing_bundle(cli, bundle, tiny_model, tone_manifest, tmp_path):
    output_directory = shutil.copytree(bundle, tmp_path / "bundle")
    original_json = (output_directory / "bundle.json").read_bytes()
    options = ["--data", tone_manifest, "--wer-limit", "-500", "--overwrite"]
    result = cli("export", "--model", tiny_model, "--out", output_directory, *options)
    assert result.status == 2 and "WER" in result.err and "nothing written" in result.err
    assert (output_directory / "bundle.json").read_bytes() == original_json and [*tmp_path.glob("*")] == [
        output_directory
    ]


def test_bundle_misuse_and_corruption_errors(cli, bundle, train_arguments, sentence, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a bundle" in cli("export", "--out", tmp_path).err and (tmp_path / "notes.txt").exists()
    assert "no torch weights" in cli(*train_arguments(tmp_path / "run"), "--init", bundle).err
    assert "cpu" in cli("asr", sentence.path, "--model", bundle, "--device", "cuda").err
    broken = shutil.copytree(bundle, tmp_path / "broken", ignore=shutil.ignore_patterns("whisper_encoder.onnx"))
    shutil.copy(tmp_path / "notes.txt", broken)
    assert "would be lost" in cli("export", "--out", broken).err
    (broken / "speaker.onnx").write_bytes(b"cut short")
    assert "lacks whisper_encoder.onnx" in cli("asr", sentence.path, "--model", broken).err
    assert "speaker.onnx" in cli("speaker", "verify", sentence.path, sentence.path, "--model", broken).err


def test_cached_graphs_load_without_torch(shipped, sentence):
    assert isinstance(shipped.runtime, OnnxRuntime) and shipped.transcribe(sentence.path).text == sentence.text
    program = f"import joint, sys; joint.load(device='cpu', encoder='wav2vec2').transcribe({str(sentence.path)!r})"
    program += "; print([*sys.modules])"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "'onnxruntime'" in modules and "'torch'" not in modules


@pytest.mark.slow
def test_graph_cache_invalidation_and_unwritable_cache(cli, train_arguments, sentence, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    fingerprints = set()
    for steps in (2, 4):
        assert cli(*train_arguments(tmp_path / "model", f"train.steps={steps}", "train.warmup=0")).status == 0
        exported, reference = (joint.load(tmp_path / "model", runtime=name) for name in ("onnx", "torch"))
        assert_close(exported.embed_speaker(sentence.path), reference.embed_speaker(sentence.path))
        fingerprints.add(exported.runtime.fingerprint)
    assert len(fingerprints) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", str(sentence.path))
    uncached = joint.load(tmp_path / "model", runtime="onnx")
    assert_close(uncached.embed_speaker(sentence.path), reference.embed_speaker(sentence.path))


@pytest.mark.slow
def test_distillation_writes_model_with_front_end(cli, train_arguments, tmp_path):
    overrides = ("data.crop_seconds=0.5", "data.batch_seconds=2", "front_end.depth=1", "train.warmup=0")
    init_directory = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "init")
    info = json.loads((init_directory / "model.json").read_text())
    (init_directory / "model.json").write_text(json.dumps(info | {"front_end": None}))
    settings = (
        *overrides,
        "front_end.channels=[16, 32, 32, 32, 32, 32, 512]",
        "train.steps=20",
        "train.validate_every=2",
    )
    assert cli(*train_arguments(tmp_path / "out", *settings, config="front_end"), "--init", init_directory).status == 0
    history = [json.loads(line) for line in (tmp_path / "out/history.jsonl").read_text().splitlines()]
    first, *_, last = (row for row in history if row["phase"] == "valid")
    assert last["first"] < first["first"] < 0.6 and last["later"] < first["later"]
    model = joint.load(tmp_path / "out")
    assert model.runtime.info.front_end.channels[0] == 16 and model.runtime.vocoder is not None
    assert "--init" in cli(*train_arguments(tmp_path / "none", *overrides, config="front_end")).err


def test_encoder_batch_matches_unbatched_features(tiny_model):
    runtime, rng = joint.load(tiny_model).runtime, np.random.default_rng(0)
    waveforms = [rng.normal(0, 0.05, length).astype(np.float32) for length in (9000, 700, 16_123)]
    for waveform, batched in zip(waveforms, runtime.run_encoder_batch(waveforms), strict=True):
        assert_close(batched[0], runtime.run_graph(GraphName.EXTRACT_FEATURES, waveform)[0], 1e-4)


def test_batcher_groups_queued_calls_and_propagates_errors():
    batches, started, release = [], threading.Event(), threading.Event()

    def run_batch(items):
        batches.append(items)
        started.set()
        release.wait()
        return [1 / item for item in items]

    batcher = DynamicBatcher(run_batch, max_batch_size=2)
    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(batcher, 1)]
        started.wait()
        for count, item in enumerate((2, 4, 0, 5), 1):
            futures.append(pool.submit(batcher, item))
            while len(batcher._queue) < count:
                time.sleep(0.001)
        release.set()
    assert batches == [[1], [2, 4], [0, 5]] and [future.result() for future in futures[:3]] == [1, 0.5, 0.25]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures[3:])
