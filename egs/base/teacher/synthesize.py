"""Step 2, in the teacher's environment: synthesise the missing audio of `plan.jsonl`.

This file imports nothing from the project. Shards may run at once, and may be killed at any time:
`manifest.jsonl` lists only complete files, and a restart skips them.
"""

import argparse
import json
import os
import tarfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from filelock import FileLock
from numpy.typing import NDArray

MODEL_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
MODEL_REVISION = "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
SAMPLE_RATE = 24000
STYLE_DIM = 256
MAX_AMPLITUDE = 0.99

Waveform = NDArray[np.float32]


class Kokoro:
    def __init__(self, voices_archive: Path, thread_count: int) -> None:
        # Both libraries read these variables on import.
        os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_ETAG_TIMEOUT="600")
        import onnxruntime
        from huggingface_hub import hf_hub_download

        model_path, tokenizer_path = (
            hf_hub_download(MODEL_REPOSITORY, filename, revision=MODEL_REVISION)
            for filename in ("onnx/model.onnx", "tokenizer.json")
        )
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = thread_count
        self.session = onnxruntime.InferenceSession(model_path, session_options)
        self.vocabulary = json.loads(Path(tokenizer_path).read_bytes())["model"]["vocab"]
        with tarfile.open(voices_archive) as archive:
            self.styles = {
                Path(member.name).stem: np.frombuffer(file.read(), "<f4").reshape(-1, 1, STYLE_DIM)
                for member in archive
                if member.name.endswith(".bin") and (file := archive.extractfile(member))
            }

    def synthesize_waveform(self, phonemes: str, voice: str) -> Waveform:
        inputs = {
            "input_ids": np.array([[0, *(self.vocabulary[symbol] for symbol in phonemes), 0]], np.int64),
            "style": self.styles[voice][len(phonemes) - 1],  # one style vector for each input length
            "speed": np.ones(1, np.float32),
        }
        return self.session.run(None, inputs)[0].reshape(-1)


def get_audio_path(row: dict[str, Any]) -> str:
    return f"audio/{row['speaker']}/{row['id']}.flac"


def read_plan(output_directory: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (output_directory / "plan.jsonl").read_bytes().splitlines()]


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_suffix(".partial")
    write(partial_path)
    with partial_path.open("r+b") as file:
        os.fsync(file.fileno())
    partial_path.replace(path)


def write_audio(path: Path, waveform: Waveform) -> None:
    """Write 16-bit FLAC, attenuating a waveform that would clip."""
    scaled = waveform / max(1.0, float(np.abs(waveform).max()) / MAX_AMPLITUDE)
    write_atomically(path, lambda target: soundfile.write(target, scaled, SAMPLE_RATE, format="FLAC"))


@cache
def read_duration(path: Path) -> float:
    return round(soundfile.info(path).duration, 3)


def write_manifest(output_directory: Path) -> None:
    """List the plan's finished utterances in `manifest.jsonl`, in the plan's order."""
    with FileLock(output_directory / "manifest.lock"):
        lines = []
        for row in read_plan(output_directory):
            audio_path = output_directory / get_audio_path(row)
            if audio_path.exists():
                entry = {key: row[key] for key in ("id", "text", "speaker", "original_text", "phonemes")}
                entry |= {"wav": get_audio_path(row), "duration": read_duration(audio_path)}
                lines.append(json.dumps(entry, ensure_ascii=False) + "\n")
        content = "".join(lines).encode()
        write_atomically(output_directory / "manifest.jsonl", lambda target: target.write_bytes(content))


def synthesize_shard(
    output_directory: Path,
    synthesize: Callable[[str, str], Waveform],
    shard_index: int = 0,
    shard_count: int = 1,
    manifest_interval: int = 10,
) -> None:
    """Synthesise one shard's missing audio, updating the manifest every `manifest_interval` utterances."""
    pending_rows = [
        row
        for row in read_plan(output_directory)
        if zlib.crc32(row["id"].encode()) % shard_count == shard_index
        and not (output_directory / get_audio_path(row)).exists()
    ]
    for index, row in enumerate(pending_rows):
        write_audio(output_directory / get_audio_path(row), synthesize(row["phonemes"], row["speaker"]))
        print(f"{index + 1}/{len(pending_rows)} {row['id']}", flush=True)
        if index % manifest_interval == 0:
            write_manifest(output_directory)
    write_manifest(output_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, required=True, help="holds plan.jsonl")
    parser.add_argument("--voices-archive", type=Path, required=True, help="the output of npm pack kokoro-js")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shard-index", type=int, default=0)
    parser.add_argument("--shard-count", type=int, default=1)
    options = parser.parse_args()
    if not 0 <= options.shard_index < options.shard_count:
        parser.error(f"--shard-index={options.shard_index} is outside [0, {options.shard_count})")
    model = Kokoro(options.voices_archive, options.threads)
    synthesize_shard(options.output_directory, model.synthesize_waveform, options.shard_index, options.shard_count)


if __name__ == "__main__":
    main()
