"""Error rates and speed of each ASR decoder, on a manifest's clean audio and with noise at 10 dB SNR."""

import argparse
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from simulation import add_noise

import joint
from joint.audio.discovery import find_audio_files
from joint.audio.io import read_audio
from joint.config import DecoderName
from joint.data.lists import read_lists
from joint.decoding.asr_decoder import AsrDecoder
from joint.evaluate.error_rates import compute_error_rates
from joint.tasks.transcribe import decode_segments, encode_utterance

_DECODERS: list[tuple[DecoderName, int | None]] = [
    ("ctc", None),
    ("attention", 1),
    ("attention", 8),
    ("joint", 1),
    ("joint", 8),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="model directories with an attention decoder and a CTC head")
    parser.add_argument("--data", required=True, metavar="MANIFEST")
    parser.add_argument("--noise", type=Path, metavar="DIR", help="noise recordings that were not used in training")
    args = parser.parse_args()
    utterances, rng = read_lists([args.data]), np.random.default_rng(0)
    conditions = {"clean": [utterance.load_audio() for utterance in utterances]}
    if args.noise:
        noises = cycle([read_audio(file) for file in find_audio_files(args.noise)])
        conditions["noisy"] = [add_noise(waveform, next(noises), 10, rng) for waveform in conditions["clean"]]
    for directory in args.models:
        model = joint.load(directory, threads=1)
        references = [model.language.normalize_transcript(utterance.text) for utterance in utterances]
        for condition, waveforms in conditions.items():
            start = time.process_time()
            encoded = [encode_utterance(model.runtime, waveform) for waveform in waveforms]
            encoder_seconds = time.process_time() - start
            for name, beam in _DECODERS:
                decoder, start = AsrDecoder(model.runtime, name, beam), time.process_time()
                hypotheses = [decode_segments(segments, decoder) for segments in encoded]
                speed = sum(u.duration for u in utterances) / (time.process_time() - start + encoder_seconds)
                rates = compute_error_rates(model.language, references, hypotheses)
                summary = " ".join(f"{metric} {rate:5.2f}" for metric, rate in rates.items())
                print(f"{directory} {condition} {name:<9} beam {beam or '-'}  {summary}  {speed:4.0f} x real time")


if __name__ == "__main__":
    main()
