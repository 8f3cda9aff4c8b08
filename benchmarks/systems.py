"""The joint model and the baseline systems, each at its best settings. As a script, the worker of speed.py.

Imports are lazy, so that a worker's startup time and memory belong to the systems that it runs.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import joint  # also for the baselines: it disables telemetry, clamps hub timeouts and imports no numeric library

BASELINE_DIRECTORY = Path("exp/bench")  # written by baseline_models.py
WAV2VEC2_CHECKPOINT, PIPER_VOICE = "facebook/wav2vec2-base-960h", "en_US-ljspeech-medium.onnx"
SAMPLE_RATE = 16_000
ENCODERS, WHISPER_BASELINE = ("whisper-small", "whisper-base", "wav2vec2"), "faster-whisper small, int8"

# Maps samples to a transcript or an embedding, or text to an iterator of (samples, sample rate) chunks.
Inference = Callable[[Any], Any]


@cache
def _load_joint_model(encoder: str | None = None) -> "joint.Model":
    return joint.load(device="cpu", encoder=encoder)


def _build_joint_asr(encoder: str) -> Inference:
    return lambda samples: _load_joint_model(encoder).transcribe(joint.Audio(samples, SAMPLE_RATE)).text


def _build_joint_speaker() -> Inference:
    return lambda samples: _load_joint_model().embed_speaker(joint.Audio(samples, SAMPLE_RATE))


def _build_joint_tts() -> Inference:
    return lambda text: ((chunk.samples, chunk.rate) for chunk in _load_joint_model().speak_timed_pieces(text))


def _build_wav2vec2_onnx() -> Inference:
    import onnxruntime

    session = onnxruntime.InferenceSession(BASELINE_DIRECTORY / "wav2vec2.onnx")
    return lambda samples: _decode_ctc(session.run(None, {"waveform": _standardize_waveform(samples)})[0])


def _build_wav2vec2_torch() -> Inference:
    import torch
    import transformers

    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2_CHECKPOINT, dtype=dtype, attn_implementation="eager")
    model.requires_grad_(False)
    return lambda samples: _decode_ctc(model(torch.tensor(_standardize_waveform(samples), dtype=dtype)).logits)


def _build_whisper(size: str) -> Inference:
    import faster_whisper

    model = faster_whisper.WhisperModel(str(BASELINE_DIRECTORY / f"whisper-{size}"), "cpu", compute_type="int8")
    options = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda samples: "".join(segment.text for segment in model.transcribe(samples, **options)[0])


def _build_resemblyzer() -> Inference:
    from joint.evaluate.scorers import SpeakerSimilarityScorer

    return SpeakerSimilarityScorer().embed


@cache
def load_piper() -> Any:
    """Return Piper's voice."""
    from piper_tts import PiperVoice

    return PiperVoice.load(BASELINE_DIRECTORY / PIPER_VOICE)


def build_piper() -> Inference:
    """Return Piper's synthesis function."""
    voice = load_piper()
    return lambda text: ((chunk.audio_float_array, chunk.sample_rate) for chunk in voice.synthesize(text))


SYSTEMS: dict[str, dict[str, Callable[[], Inference]]] = {
    "asr": {
        **{f"joint, {name}": partial(_build_joint_asr, name) for name in ENCODERS},
        "wav2vec2-base, ONNX Runtime int8": _build_wav2vec2_onnx,
        "wav2vec2-base, transformers": _build_wav2vec2_torch,
        WHISPER_BASELINE: partial(_build_whisper, "small"),
    },
    "speaker": {"joint": _build_joint_speaker, "Resemblyzer": _build_resemblyzer},
    "tts": {"joint": _build_joint_tts, "Piper medium": build_piper},
}


def _standardize_waveform(samples: np.ndarray) -> np.ndarray:
    return ((samples - samples.mean()) / (samples.std() + 1e-7))[None]


def _decode_ctc(logits: Any) -> str:
    """Greedily decode wav2vec2's `logits` [1, frames, classes]. Ids 0 to 3 are special tokens."""
    symbols = {index: symbol for symbol, index in json.loads((BASELINE_DIRECTORY / "vocab.json").read_text()).items()}
    ids = np.asarray(logits[0].argmax(1))
    return "".join(symbols[i] for i in ids[np.diff(ids, prepend=0) != 0] if i > 3).replace("|", " ").lower()


def _time_inference(task: str, infer: Inference, row: dict[str, str]) -> dict[str, Any]:
    """Return the `result`, and in seconds the `elapsed` time, the `latency` and the audio's `duration`.

    File input and output are not timed.
    """
    data = row["text"] if task == "tts" else soundfile.read(row["wav"], dtype="float32")[0]
    start = time.perf_counter()
    result = infer(data)
    if not isinstance(result, Iterator):
        elapsed, duration = time.perf_counter() - start, len(data) / SAMPLE_RATE
        return {"elapsed": elapsed, "duration": duration, "latency": elapsed, "result": np.asarray(result).tolist()}
    first_chunk, sample_rate = next(result)
    latency = time.perf_counter() - start
    samples = np.concatenate([first_chunk, *(chunk for chunk, _ in result)])
    elapsed = time.perf_counter() - start
    soundfile.write(row["output"], samples, sample_rate)
    return {"elapsed": elapsed, "duration": len(samples) / sample_rate, "latency": latency, "result": row["output"]}


def main() -> None:
    """Read a JSON job from stdin, run its `systems` (one per task) on its `rows`, and print the timings."""
    job = json.load(sys.stdin)
    functions = {task: SYSTEMS[task][name]() for task, name in job["systems"].items()}
    warmup_rows = job["rows"][: job["warmup_count"]]
    results = [_time_inference(*item, row) for row in warmup_rows + job["rows"] for item in functions.items()]
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    peak_bytes = int(status["VmHWM"].split()[0]) * 1024
    print(json.dumps({"results": results[len(warmup_rows) * len(functions) :], "peak_bytes": peak_bytes}))


if __name__ == "__main__":
    main()
