"""Download and conversion of the baseline systems' models."""

import shutil
import warnings
from pathlib import Path

import torch
from systems import BASELINE_DIRECTORY, PIPER_VOICE, WAV2VEC2_CHECKPOINT

from joint.evaluate.scorers import WHISPER_FILES
from joint.export.fused_attention import fuse_attention
from joint.hub import fetch_snapshot

_PIPER_DIRECTORY = "en/en_US/ljspeech/medium"
_WAV2VEC2_FILES = (
    "config.json",
    "model.safetensors",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "vocab.json",
)


def prepare_whisper_baseline(size: str) -> Path:
    """Return the directory of Whisper `size` in CTranslate2's int8 format, converted on the first call."""
    from ctranslate2.converters import TransformersConverter

    directory = BASELINE_DIRECTORY / f"whisper-{size}"
    if not (directory / "tokenizer.json").exists():  # the converter copies it last
        whisper = fetch_snapshot(f"openai/whisper-{size}", WHISPER_FILES)
        converter = TransformersConverter(str(whisper), copy_files=["tokenizer.json"])
        converter.convert(str(directory), quantization="int8", force=True)
    return directory


def prepare_piper() -> None:
    """Write Piper's voice to `BASELINE_DIRECTORY`."""
    BASELINE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name in (PIPER_VOICE, f"{PIPER_VOICE}.json"):
        filename = f"{_PIPER_DIRECTORY}/{name}"
        shutil.copyfile(fetch_snapshot("rhasspy/piper-voices", [filename]) / filename, BASELINE_DIRECTORY / name)


def prepare_baselines() -> None:
    """Write the baselines' models to `BASELINE_DIRECTORY`, unless an earlier call completed."""
    # Imported after `joint`, which disables telemetry and clamps the hub's timeouts.
    import transformers
    from onnxruntime.quantization import quantize_dynamic

    wav2vec2 = fetch_snapshot(WAV2VEC2_CHECKPOINT, _WAV2VEC2_FILES)  # the transformers baseline reads it from the cache
    prepare_whisper_baseline("small")
    if (done_file := BASELINE_DIRECTORY / "done").exists():
        return
    prepare_piper()
    shutil.copyfile(wav2vec2 / "vocab.json", BASELINE_DIRECTORY / "vocab.json")
    model, fp32_path = transformers.Wav2Vec2ForCTC.from_pretrained(wav2vec2), BASELINE_DIRECTORY / "fp32.onnx"
    fuse_attention(model.wav2vec2.encoder)  # the same attention operator as in the joint model's graphs
    with warnings.catch_warnings(action="ignore"):
        export_options = {"input_names": ["waveform"], "dynamic_axes": {"waveform": {1: "samples"}}}
        torch.onnx.export(model, (torch.ones(1, 16000),), fp32_path, dynamo=False, opset_version=20, **export_options)  # type: ignore[arg-type]
    # Convolutions stay in fp32: ONNX Runtime's integer convolutions are slower and less accurate.
    # Weights have 7 bits, at the same speed: without VNNI, 8 bits saturate and every word is wrong.
    options = {"per_channel": True, "reduce_range": True, "extra_options": {"DefaultTensorType": 1}}
    quantize_dynamic(fp32_path, BASELINE_DIRECTORY / "wav2vec2.onnx", ["MatMul"], **options)
    fp32_path.unlink()
    done_file.touch()
