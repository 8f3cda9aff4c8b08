"""Time of each inference task on 1 s to 10 min of speech, as a Python call and as a command."""

import argparse
import subprocess
import sys
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

import joint
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.files import write_text
from joint.text.ngram import generate_arpa_lines
from joint.text.transcript import transcript

DURATIONS_SECONDS = (1, 10, 60, 600)


def _write_clip(utterances: Sequence[Utterance], seconds: int, path: Path) -> str:
    """Write `seconds` of the concatenated `utterances` to `path`, and return a text of about that duration.

    The first minute is repeated, so that the longest input is exactly ten times the work.
    """
    period = min(seconds, 60)
    utterances = utterances[: 1 + sum(end < period + 0.5 for end in accumulate(u.duration for u in utterances))]
    samples = np.concatenate([utterance.load_audio() for utterance in utterances])[SAMPLE_RATE // 2 :]
    Audio(np.resize(samples[: period * SAMPLE_RATE], seconds * SAMPLE_RATE), SAMPLE_RATE).save(path)
    words = " ".join(f"{transcript(utterance.text)}." for utterance in utterances).split()
    return " ".join(words[: max(len(words) * period * SAMPLE_RATE // len(samples), 1)] * (seconds // period))


def time_call(function: Callable[[], object], repeat: int = 1) -> float:
    """Return the minimum wall-clock seconds of `repeat` calls of `function`."""
    return min(timeit.repeat(function, "gc.enable()", repeat=repeat, number=1))


def print_timings(timings: dict[str, dict[int, str]]) -> None:
    """Print `timings`, by operation and input duration in seconds, as a Markdown table."""
    rows = [[name, *(cells.get(x, "") for x in DURATIONS_SECONDS)] for name, cells in timings.items()]
    print(tabulate(rows, ["Python call / whole process, s", *(f"{x} s" for x in DURATIONS_SECONDS)], "github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="at least a minute of speech")
    parser.add_argument("--encoder", default="whisper-small", metavar="NAME")
    args = parser.parse_args()
    utterances, model = read_lists([args.manifest]), joint.load(encoder=args.encoder)
    timings: dict[str, dict[int, str]] = {}
    with TemporaryDirectory() as directory:
        wav, output, arpa = (Path(directory, name) for name in ("in.wav", "out.wav", "4gram.arpa"))
        write_text(arpa, generate_arpa_lines(transcript(u.text) for u in utterances[len(utterances) // 2 :]))
        lm = joint.LanguageModel(arpa)
        for seconds in DURATIONS_SECONDS:
            text, repeat = _write_clip(utterances, seconds, wav), 2 if seconds == DURATIONS_SECONDS[-1] else 3
            operations: dict[str, tuple[Callable[[], object], list[object]]] = {
                "asr": (partial(model.transcribe, wav), ["asr", wav]),
                "asr --lm": (partial(model.transcribe, wav, lm), ["asr", wav, "--lm", arpa]),
                "tts": (partial(model.speak, text), ["tts", text, "-o", output]),
                "vc": (partial(model.convert, wav, "bdl"), ["vc", wav, "--voice", "bdl", "-o", output]),
                "speaker embed": (partial(model.embed_speaker, wav), ["speaker", "embed", wav, "-o", f"{output}.npy"]),
                "align": (partial(model.align, wav, text), ["align", wav, text]),
            }
            for name, (call, arguments) in operations.items():
                if seconds == DURATIONS_SECONDS[0]:
                    call()  # warm-up: loads this task's modules
                command = [sys.executable, "-m", "joint", *map(str, arguments)]
                command += [f"--encoder={args.encoder}"] * (arguments[0] in ("asr", "vc", "align"))
                process_seconds = time_call(partial(subprocess.run, command, check=True, capture_output=True), repeat)
                timings.setdefault(f"`{name}`", {})[seconds] = f"{time_call(call, repeat):.3f} / {process_seconds:.2f}"
    print_timings(timings)


if __name__ == "__main__":
    main()
