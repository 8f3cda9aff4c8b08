"""Speed, memory and error rates of the joint model and the baseline systems, on the same cores and files.

recognition.py compares the Whisper encoders with faster-whisper.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import batched, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from baseline_models import prepare_baselines
from paths import time_call
from systems import BASELINE_DIRECTORY, ENCODERS, PIPER_VOICE, SYSTEMS, WHISPER_BASELINE

import joint
import vocoder
from joint.audio.io import read_speech
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, sample_evenly
from joint.evaluate.error_rates import score_hypotheses
from joint.evaluate.scorers import WhisperScorer
from joint.evaluate.speaker_metrics import compute_eer, score_pairs

_WER_TOLERANCE = 2.0  # percentage points within which an ASR baseline counts as comparable
_SHARD_COUNT, _ROUND_COUNT = 3, 5
_REPLY = "Thank you, I have made a note of that, and I will get back to you this afternoon."
_JOINT_COMMAND = [sys.executable, "-m", "joint"]
_WORKER_COMMAND = [sys.executable, str(Path(__file__).with_name("systems.py"))]


class Measurement(NamedTuple):
    """A system's `speed` in multiples of real time, `error_rate` in percent, and median `latency` in seconds."""

    speed: float
    error_rate: float
    latency: float


def _run_worker(
    directory: Path, systems: Mapping[str, str], utterances: Sequence[Utterance], text: str = ""
) -> tuple[list[dict[str, Any]], int]:
    """Run `systems` (one per task) on `utterances` in a new process. Return the timings and its peak bytes."""
    rows = []
    for utterance in utterances:
        wav, output = directory / f"{utterance.id}.wav", directory / f"{utterance.id} by {systems.get('tts')}.wav"
        if not wav.exists():
            Audio(utterance.load_audio(), SAMPLE_RATE).save(wav)
        rows.append({"wav": str(wav), "output": str(output), "text": text or utterance.text.capitalize() + "."})
    job = json.dumps({"systems": systems, "rows": rows, "warmup_count": 2})
    report = json.loads(subprocess.check_output(_WORKER_COMMAND, input=job, text=True))
    return report["results"], report["peak_bytes"]


def _measure_task(directory: Path, task: str, utterances: Sequence[Utterance]) -> dict[str, Measurement]:
    """Systems alternate on shards of `utterances`, because a shared machine's speed drifts within minutes."""
    measurements, results = {}, defaultdict[str, list[dict[str, Any]]](list)
    names = [name for name in SYSTEMS[task] if "whisper" not in name]
    for shard, name in product(batched(utterances, -(-len(utterances) // _SHARD_COUNT), strict=False), names):
        results[name] += _run_worker(directory, {task: name}, shard)[0]
    for name, rows in results.items():
        speed = sum(row["duration"] for row in rows) / sum(row["elapsed"] for row in rows)
        error_rate = _compute_error_rate(task, utterances, [row["result"] for row in rows])
        latency = statistics.median(row["latency"] for row in rows)
        measurements[name] = Measurement(speed, error_rate, latency)
        print(f"{task:<8} {name:<34} {speed:6.1f} x  error {error_rate:5.2f} %  latency {latency * 1e3:4.0f} ms")
    return measurements


def _compare_dialog_turn(directory: Path, utterances: Sequence[Utterance]) -> None:
    """A turn transcribes an utterance, embeds its speaker and synthesizes a reply, in one process."""
    seconds, peaks = [], []
    joint_systems = [[f"joint, {encoder}", "joint", "joint"] for encoder in ENCODERS]
    for names in (*joint_systems, [WHISPER_BASELINE, "Resemblyzer", "Piper medium"]):
        results, peak_bytes = _run_worker(directory, dict(zip(SYSTEMS, names, strict=True)), utterances, _REPLY)
        seconds.append(sum(row["elapsed"] for row in results) / len(utterances))
        peaks.append(peak_bytes)
        print(f"turn     {seconds[-1] * 1e3:.0f} ms, peak {peak_bytes / 1e6:.0f} MB:", *dict.fromkeys(names))
    print(f"RATIO    turn {seconds[-1] / seconds[0]:.2f}, in {peaks[0] / peaks[-1]:.2f} of the memory\n")


def _compare_processes(directory: Path, utterance: Utterance) -> None:
    """Compare the median times of whole commands. They alternate, after one round that fills the caches."""
    clip, output = directory / "3s.wav", directory / "out.wav"
    Audio(utterance.load_audio()[: 3 * SAMPLE_RATE], SAMPLE_RATE).save(clip)
    job = json.dumps({"systems": {"asr": WHISPER_BASELINE}, "rows": [{"wav": str(clip)}], "warmup_count": 0})
    commands: dict[str, tuple[Sequence[str | Path], str]] = {
        "asr": ([*_JOINT_COMMAND, "asr", clip], ""),
        f"asr, a minimal script of {WHISPER_BASELINE}": (_WORKER_COMMAND, job),
        "tts": ([*_JOINT_COMMAND, "tts", _REPLY, "-o", output], ""),
        "tts, piper": (
            [sys.executable, "-m", "piper_tts", "-m", BASELINE_DIRECTORY / PIPER_VOICE, "-f", output],
            _REPLY,
        ),
    }
    times = defaultdict(list)
    for _, (name, (command, stdin)) in product(range(1 + _ROUND_COUNT), commands.items()):
        run = partial(subprocess.run, command, input=stdin, capture_output=True, text=True, check=True)
        times[name].append(time_call(run))
    for name in sorted(commands.keys() - SYSTEMS.keys()):
        seconds, baseline = (statistics.median(times[key][1:]) for key in (name.partition(",")[0], name))
        print(f"RATIO    process {baseline / seconds:.2f}: {seconds:.2f} s against {baseline:.2f} s ({name})")


def _compute_error_rate(task: str, utterances: Sequence[Utterance], results: Sequence[Any]) -> float:
    """Return the WER after Whisper's normalizer (asr), the EER (speaker) or Whisper's WER (tts), in percent."""
    if task == "asr":
        return float(score_hypotheses(utterances, results, "whisper")["asr"]["wer"])
    if task == "speaker":
        return 100 * compute_eer(*score_pairs(np.array(results, np.float32), [u.speaker for u in utterances]))[0]
    return WhisperScorer("cpu").compute_wer([utterance.text for utterance in utterances], map(read_speech, results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", nargs="+", help="the speaker task uses all of them, the other tasks the first")
    parser.add_argument("--limit", type=int, default=60, help="utterances; the speaker task uses 16 times as many")
    parser.add_argument("--speaker-only", action="store_true", help="skip the other tasks")
    args = parser.parse_args()
    for package in (joint, vocoder):  # pip has byte-compiled the baselines
        compileall.compile_dir(package.__path__[0], quiet=1)
    utterances = sample_evenly(read_lists(args.manifests[:1]), args.limit)
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        speaker_utterances = sample_evenly(read_lists(args.manifests), 16 * args.limit)
        model, baseline = _measure_task(directory, "speaker", speaker_utterances).values()
        print(f"RATIO    speaker {model.speed / baseline.speed:.2f}\n")
        if args.speaker_only:
            return
        prepare_baselines()
        asr = _measure_task(directory, "asr", utterances)
        wav2vec2 = asr["joint, wav2vec2"]
        max_wer = wav2vec2.error_rate + _WER_TOLERANCE
        comparable = [name for name in asr if "joint" not in name and asr[name].error_rate <= max_wer]
        asr_baseline = max(comparable, key=lambda name: asr[name].speed)
        print(f"RATIO    asr with wav2vec2 {wav2vec2.speed / asr[asr_baseline].speed:.2f}, against {asr_baseline}\n")
        model, baseline = _measure_task(directory, "tts", sample_evenly(utterances, args.limit // 2)).values()
        print(f"RATIO    tts {model.speed / baseline.speed:.2f}, first audio {baseline.latency / model.latency:.2f}\n")
        _compare_dialog_turn(directory, sample_evenly(utterances, args.limit // 3))
        _compare_processes(directory, max(utterances, key=lambda utterance: utterance.duration))


if __name__ == "__main__":
    main()
