"""ASR on long, silent, multi-speaker and streamed recordings and with hotwords, and conversion of real speech."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import jiwer
import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment
from scipy.stats.contingency import crosstab
from simulation import Turn, simulate_conversation

import joint
from joint.audio.io import read_audio
from joint.audio.level import Samples
from joint.audio.writer import write_audio
from joint.cli.inputs import expand_audio_arguments
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.decoding.whisper.vocabulary import WhisperVocabulary
from joint.evaluate.error_rates import load_whisper_normalizer
from joint.storage.voice_store import VoiceStore
from joint.storage.whisper_checkpoint import find_metadata_directory

RNG = np.random.default_rng(0)
CHUNK_SAMPLES = SAMPLE_RATE // 10
DISTRACTOR_COUNT = 50


def measure_hour(args: argparse.Namespace) -> None:
    """Print the WER and peak memory of `joint asr` on the shuffled, concatenated utterances, and on a tenth."""
    utterances = _read_utterances(args)
    utterances, peaks_mib = [utterances[index] for index in RNG.permutation(len(utterances))], []
    with tempfile.TemporaryDirectory() as directory:
        for subset in (utterances[: len(utterances) // 10 or 1], utterances):
            path = Path(directory, "long.flac")
            seconds = write_audio(path, (read_audio(u.wav, u.start, u.end) for u in subset))
            options = [f"--{name}={value}" for name in ("model", "encoder") if (value := getattr(args, name))]
            command = [sys.executable, "-m", "joint", "asr", str(path), "--format=json", *options]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                assert process.stdout
                wer = _compute_wer(subset, [json.load(process.stdout)["text"]])
                peaks_mib.append(os.wait4(process.pid, 0)[2].ru_maxrss / 1024)
            print(f"{seconds / 60:.1f} minutes: WER {wer:.2f}%, peak {peaks_mib[-1]:.0f} MiB")
    model = _load_model(args)  # loaded last, because a child's peak RSS starts from its parent's
    wer = _compute_wer(utterances, [model.transcribe(_wrap_samples(u.load_audio())).text for u in utterances])
    print(f"separately: WER {wer:.2f}%; ratio of the peaks {peaks_mib[1] / peaks_mib[0]:.2f}")


def measure_silence(args: argparse.Namespace) -> None:
    """Print the words recognized in ten minutes each of silence, faint white noise, `--noise` and `--music`."""
    model, length = _load_model(args), 600 * SAMPLE_RATE
    signals = {"silence": np.zeros(length, np.float32), "white noise": 1e-3 * RNG.standard_normal(length, np.float32)}
    for name, directory in (("noise", args.noise), ("music", args.music)):
        if directory:
            recordings = [read_audio(file) for file, _ in expand_audio_arguments([directory])]
            signals[name] = np.resize(np.concatenate(recordings), length)
    for name, samples in signals.items():
        words = model.transcribe(_wrap_samples(samples)).words
        print(f"{name}: {len(words)} words", *(f"{w.text} ({w.start:.0f} s, {w.confidence})" for w in words))


def measure_conversations(args: argparse.Namespace) -> None:
    """Print word-level diarization accuracy on two-minute conversations, under the best one-to-one label mapping."""
    speakers, totals = group_by_speaker(read_lists([args.data])), []
    with tempfile.TemporaryDirectory() as directory:
        model = joint.Model(_load_model(args).runtime, VoiceStore(Path(directory, "empty.db")))
        for speaker_count in (1, 2, 3, 4):
            rows = [
                _score_conversation(model, *simulate_conversation(speakers, speaker_count, 120, RNG))
                for _ in range(args.limit or 6)
            ]
            correct, words, _ = np.sum(rows, 0)
            detected = [row[2] for row in rows]
            print(f"{speaker_count} speakers: {100 * correct / words:.1f}% of {words} words; detected: {detected}")
            totals += rows if speaker_count > 1 else []
    correct, words, _ = np.sum(totals, 0)
    print(f"2 to 4 speakers: {100 * correct / words:.1f}%")


def _score_conversation(model: joint.Model, samples: Samples, turns: Sequence[Turn]) -> tuple[int, int, int]:
    """Return the numbers of correctly attributed words, of all words and of detected speakers."""
    words = model.transcribe(_wrap_samples(samples), speakers=True).words
    indices = np.searchsorted([turn.start - 0.05 for turn in turns], [(w.start + w.end) / 2 for w in words]) - 1
    counts = crosstab([turns[index].utterance.speaker for index in indices], [str(w.speaker) for w in words]).count
    return counts[linear_sum_assignment(-counts)].sum(), len(words), counts.shape[1]


def measure_streaming(args: argparse.Namespace) -> None:
    """Print the WER and latency on utterances 1 s apart, fed in 0.1 s chunks. The clock is simulated."""
    model, utterances = _load_model(args), _read_utterances(args)
    recognizer, offline, finals, speech_ends = model.recognizer(), [], [], []
    clock, busy_seconds, sample_count = 0.0, 0.0, 0
    for utterance in utterances:
        samples = utterance.load_audio()
        offline.append(model.transcribe(_wrap_samples(samples)))
        speech_ends += [sample_count / SAMPLE_RATE + word.end for word in offline[-1].words[-1:]]
        samples = np.concatenate([samples, 3e-4 * RNG.standard_normal(SAMPLE_RATE, np.float32)])
        for offset in range(0, len(samples), CHUNK_SAMPLES):
            chunk, start = samples[offset : offset + CHUNK_SAMPLES], time.perf_counter()
            updates = recognizer.feed(chunk)
            elapsed, sample_count = time.perf_counter() - start, sample_count + len(chunk)
            clock, busy_seconds = max(clock, sample_count / SAMPLE_RATE) + elapsed, busy_seconds + elapsed
            finals += [(clock, update) for update in updates if update.final]
    finals += [(clock, update) for update in recognizer.finish()]
    latencies = [next((t for t, update in finals if update.end > end - 0.2), clock) - end for end in speech_ends]
    wer = _compute_wer(utterances, [update.text for _, update in finals])
    print(f"WER {wer:.2f}%, offline {_compute_wer(utterances, [result.text for result in offline]):.2f}%")
    median, p95, maximum = np.percentile(latencies, [50, 95, 100])
    print(f"from the last word to final text: median {median:.2f} s, 95% {p95:.2f} s, maximum {maximum:.2f} s")
    print(f"{sample_count / SAMPLE_RATE / busy_seconds:.1f} times real time")


def measure_hotwords(args: argparse.Namespace) -> None:
    """Print the missed rare names and the WER on other words, without hotwords and with the names among distractors.

    A rare name is a capitalized word inside a sentence that Whisper's vocabulary does not have as one token.
    """
    model, normalize = _load_model(args), load_whisper_normalizer()
    assert model.runtime.encoder_directory, "hotwords need a Whisper encoder"
    vocabulary = WhisperVocabulary(find_metadata_directory(model.runtime.encoder_directory))
    names = {
        u: [x for x in re.findall(r"(?<=[\w,] )[A-Z][a-z]+\b", u.text) if len(vocabulary.encode(f" {x}")) > 1]
        for u in read_lists([args.data])
    }
    all_names, counts = sorted({name for row in names.values() for name in row}), np.zeros((2, 2, 2), int)
    for utterance in _read_utterances(args):
        distractors = RNG.permutation([name for name in all_names if name not in names[utterance]])[:DISTRACTOR_COUNT]
        audio, reference = _wrap_samples(utterance.load_audio()), normalize(utterance.text).split()
        is_name = [int(word in map(normalize, names[utterance])) for word in reference]
        for row, hotwords in zip(counts, ([], sorted([*names[utterance], *distractors.tolist()])), strict=True):
            hypothesis = normalize(model.transcribe(audio, hotwords=hotwords).text).split()
            for edit in Levenshtein.editops(reference, hypothesis):
                row[0 if edit.tag == "insert" else is_name[edit.src_pos], 0] += 1
            row[:, 1] += np.bincount(is_name, minlength=2)
    for label, ((errors, word_count), (misses, name_count)) in zip(("without", "with"), counts, strict=True):
        wer = 100 * errors / word_count
        print(f"{label} hotwords: {misses} of {name_count} names missed; WER on other words {wer:.2f}%")


def measure_conversion(args: argparse.Namespace) -> None:
    """Print Whisper base's WER on the recordings, and on their conversions into each built-in voice in turn."""
    from joint.evaluate.scorers import WhisperScorer
    from joint.evaluate.synthesis import score_conversion

    utterances, scorer = _read_utterances(args), WhisperScorer()
    source_wer = scorer.compute_wer([u.text for u in utterances], (u.load_audio() for u in utterances))
    converted_wer = score_conversion(_load_model(args), utterances, scorer, None, ())["judge_wer"]
    print(f"WER of the recordings {source_wer:.2f}%, of their conversions {converted_wer:.2f}%")


def _read_utterances(args: argparse.Namespace) -> list[Utterance]:
    return sample_evenly(read_lists([args.data]), args.limit)


def _load_model(args: argparse.Namespace) -> joint.Model:
    return joint.load(args.model, encoder=args.encoder)


def _wrap_samples(samples: Samples) -> joint.Audio:
    return joint.Audio(samples, SAMPLE_RATE)


def _compute_wer(utterances: Sequence[Utterance], hypotheses: Sequence[str]) -> float:
    normalize = load_whisper_normalizer()
    return 100 * jiwer.wer(normalize(" ".join(u.text for u in utterances)), normalize(" ".join(hypotheses)))


if __name__ == "__main__":
    functions = (
        measure_hour,
        measure_silence,
        measure_conversations,
        measure_streaming,
        measure_hotwords,
        measure_conversion,
    )
    scenarios = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--data", metavar="MANIFEST", help="required by every scenario but silence")
    parser.add_argument("--limit", type=int, metavar="N", help="utterances, or conversations of each size (default: 6)")
    parser.add_argument("--noise", metavar="DIR", help="noise recordings")
    parser.add_argument("--music", metavar="DIR", help="instrumental music")
    parser.add_argument("--encoder", metavar="NAME")
    parser.add_argument("--model", metavar="DIR")
    arguments = parser.parse_args()
    if not arguments.data and arguments.scenario != "silence":
        parser.error("--data is required")
    scenarios[arguments.scenario](arguments)
