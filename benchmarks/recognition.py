"""Error rates and speed of the Whisper encoders beside faster-whisper, with the same checkpoints, in one process.

The systems alternate on a few recordings at a time, because a shared machine's speed drifts within minutes.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import opencc
from baseline_models import prepare_whisper_baseline

import joint
from joint.audio.io import read_audio
from joint.audio.level import Samples
from joint.config import ENGLISH, MANDARIN, SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, sample_evenly
from joint.decoding.asr_decoder import AsrDecoder
from joint.evaluate.error_rates import score_hypotheses

_UTTERANCE_LISTS = ("test_phone", "test_accents", "test_snr5", "test_noisy", "test_unseen")
_CALLS, _MANDARIN, _LECTURE = "test_calls", "test_mandarin", "long"  # the last is test_unseen, concatenated
_LECTURE_SECONDS, _BLOCK_SECONDS = 180, 40
_JOINT, _CTC = "joint", "joint, --decoder ctc"

type Recognizer = Callable[[Samples], str]
type Recording = tuple[Utterance, Samples]


class Measurement(NamedTuple):
    """A system's `error_rate` in percent, and the `elapsed` seconds that it took for `seconds` of audio."""

    error_rate: float
    seconds: float
    elapsed: float


def load_recordings(directory: Path, name: str, limit: int | None) -> list[Recording]:
    """Return up to `limit` recordings of the list `name` in `directory`, mixed to mono."""
    utterances = read_lists([directory / f"{'test_unseen' if name == _LECTURE else name}.jsonl"])
    if name == _LECTURE:
        utterances = utterances[: np.searchsorted(np.cumsum([u.duration for u in utterances]), _LECTURE_SECONDS) + 1]
    else:
        utterances = sample_evenly(utterances, limit)
    waveforms = [read_audio(u.wav, u.start, u.end) for u in utterances]
    if name == _LECTURE:
        return [(replace(utterances[0], text=" ".join(u.text for u in utterances)), np.concatenate(waveforms))]
    return [*zip(utterances, waveforms, strict=True)]


def build_recognizers(model: joint.Model, peer: Any, name: str) -> dict[str, Recognizer]:
    """Return the systems for the list `name`. Only the peer is told the language."""
    from faster_whisper import BatchedInferencePipeline

    def run_joint(model: joint.Model, samples: Samples) -> str:
        return model.transcribe(joint.Audio(samples, SAMPLE_RATE)).text

    def run_peer(pipeline: Any, samples: Samples, **options: object) -> str:
        options |= {"language": MANDARIN if name == _MANDARIN else ENGLISH, "beam_size": 1, "temperature": 0}
        return "".join(segment.text for segment in pipeline.transcribe(samples, **options)[0])

    recognizers: dict[str, Recognizer] = {_JOINT: partial(run_joint, model)}
    if name in (_CALLS, _LECTURE):
        recognizers["faster-whisper"] = partial(run_peer, peer, vad_filter=True, condition_on_previous_text=False)
        recognizers["faster-whisper, batched"] = partial(run_peer, BatchedInferencePipeline(peer), batch_size=8)
    else:
        recognizers["faster-whisper"] = partial(run_peer, peer, without_timestamps=True)
    if name in _UTTERANCE_LISTS[:2]:
        ctc_model = joint.Model(model.runtime, model.store, AsrDecoder(model.runtime, "ctc"))
        recognizers[_CTC] = partial(run_joint, ctc_model)
    return recognizers


def measure_list(
    recognizers: dict[str, Recognizer], recordings: Sequence[Recording], is_mandarin: bool
) -> dict[str, Measurement]:
    """Return the WER after Whisper's normalizer, or the CER in simplified characters, and the time of each system."""
    texts, elapsed = defaultdict[str, list[str]](list), defaultdict[str, float](float)
    seconds = sum(len(samples) for _, samples in recordings) / SAMPLE_RATE
    for block in batched(recordings, max(round(_BLOCK_SECONDS * len(recordings) / seconds), 1), strict=False):
        for system, recognize in recognizers.items():
            start = time.perf_counter()
            texts[system] += [recognize(samples) for _, samples in block]
            elapsed[system] += time.perf_counter() - start
    simplify = opencc.OpenCC("t2s").convert
    utterances, measurements = [replace(u, text=simplify(u.text)) for u, _ in recordings], {}
    for system, hypotheses in texts.items():
        scores = score_hypotheses(utterances, [*map(simplify, hypotheses)], "mandarin" if is_mandarin else "whisper")
        measurements[system] = Measurement(next(iter(scores["asr"].values())), seconds, elapsed[system])
    return measurements


def compare_size(size: str, args: argparse.Namespace) -> None:
    """Print each system's results with Whisper `size`, and the ratios to the best setting of the peer."""
    from faster_whisper import WhisperModel

    model = joint.load(args.model, device="cpu", runtime="onnx", encoder=f"whisper-{size}")
    thread_count = os.process_cpu_count()
    peer = WhisperModel(str(prepare_whisper_baseline(size)), "cpu", compute_type="int8", cpu_threads=thread_count)
    _, warmup_samples = load_recordings(args.speech, _UTTERANCE_LISTS[0], 1)[0]
    for recognize in build_recognizers(model, peer, _CALLS).values():
        recognize(warmup_samples)
    gaps, elapsed = {}, {}
    for name in args.lists:
        recordings = load_recordings(args.speech, name, args.call_limit if name == _CALLS else args.limit)
        results = measure_list(build_recognizers(model, peer, name), recordings, name == _MANDARIN)
        for system, result in results.items():
            speed = result.seconds / result.elapsed
            print(f"{size:<6}{name:<14}{len(recordings):>4}  {system:<25}{result.error_rate:6.2f} % {speed:6.1f} x")
        peers = [result for system, result in results.items() if not system.startswith(_JOINT)]
        gaps[name] = results[_JOINT].error_rate - min(result.error_rate for result in peers)
        elapsed[name] = np.array([min(result.elapsed for result in peers), results[_JOINT].elapsed])
    if english := [gap for name, gap in gaps.items() if name not in (_MANDARIN, _LECTURE)]:
        print(f"GAP   {size}: WER above the peer, mean {fmean(english):+.2f}, largest {max(english):+.2f}")
    for label, names in (("utterances", _UTTERANCE_LISTS), ("calls", [_CALLS]), ("long", [_LECTURE])):
        if times := [elapsed[name] for name in names if name in elapsed]:
            print(f"RATIO {size}: speed on {label} {np.divide(*np.sum(times, 0)):.2f}", flush=True)


def main() -> None:
    parser, lists = argparse.ArgumentParser(description=__doc__), [*_UTTERANCE_LISTS, _CALLS, _MANDARIN, _LECTURE]
    parser.add_argument("speech", type=Path, help="the directory of the lists")
    parser.add_argument("--sizes", nargs="+", choices=["small", "base"], default=["small", "base"])
    parser.add_argument("--lists", nargs="+", choices=lists, default=lists)
    parser.add_argument("--limit", type=int, metavar="N", help="utterances of each list (default: all)")
    parser.add_argument("--call-limit", type=int, metavar="N", help="calls (default: all)")
    parser.add_argument("--model", metavar="DIR")
    args = parser.parse_args()
    for size in args.sizes:
        compare_size(size, args)


if __name__ == "__main__":
    main()
