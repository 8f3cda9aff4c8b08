"""Whole-process time of the first and of later `joint` commands, and of faster-whisper on the same 3 s of audio."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from baseline_models import prepare_whisper_baseline
from huggingface_hub import constants

_TEXT = "Please bring the green box to the kitchen this evening."
# The peer's fastest settings: greedy search, a given language and no timestamps.
# CTranslate2 would import torch and transformers, which an installation of the peer alone lacks.
_PEER_PROGRAM = """
import sys
sys.modules.update(torch=None, transformers=None)
import faster_whisper, soundfile
model = faster_whisper.WhisperModel(sys.argv[1], "cpu", compute_type="int8")
samples, _ = soundfile.read(sys.argv[2], dtype="float32")
segments, _ = model.transcribe(samples, language="en", beam_size=1, without_timestamps=True)
print(*(segment.text for segment in segments))
"""


def time_process(command: list[str | Path], environment: dict[str, str]) -> tuple[float, float]:
    """Run `command`, and return its wall-clock seconds and its CPU seconds."""
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, env=environment, check=True)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", type=Path, help="the `joint` command of the installation to measure")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs of each later command")
    args, peer_directory = parser.parse_args(), prepare_whisper_baseline("small")
    with TemporaryDirectory() as directory:
        environment = os.environ | {"XDG_CACHE_HOME": directory, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
        path = Path(directory, "speech.wav")
        tts, asr = [args.executable, "tts", _TEXT, "-o", path], [args.executable, "asr", path]
        peer: list[str | Path] = [sys.executable, "-c", _PEER_PROGRAM, peer_directory, path]
        empty_hub = {"HF_HUB_CACHE": directory, "HF_HUB_OFFLINE": "1"}  # synthesis must need no download
        timings = {"first tts": [time_process(tts, environment | empty_hub)]}
        timings["first asr"] = [time_process(asr, environment)]
        for _ in range(args.repeat):
            for name, command in (("later tts", tts), ("later asr", asr), ("faster-whisper", peer)):
                timings.setdefault(name, []).append(time_process(command, environment))
    for name, rows in timings.items():
        wall_seconds, cpu_seconds = map(median, zip(*rows, strict=True))
        print(f"{name:<16} {wall_seconds:6.2f} s, {cpu_seconds:6.2f} s of CPU time")


if __name__ == "__main__":
    main()
