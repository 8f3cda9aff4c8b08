"""How far word times move when a clip is aligned inside other audio, compared with the clip aligned alone."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import joint
from joint.audio.discovery import find_audio_files
from joint.audio.io import read_audio
from joint.audio.level import Samples, normalize_level
from joint.config import SAMPLE_RATE
from joint.data.lists import read_lists
from joint.data.utterance import sample_evenly

_PADDING_SAMPLES, _TOLERANCE_SECONDS = 5 * SAMPLE_RATE, 0.15


def _align_times(model: joint.Model, waveforms: list[Samples], text: str) -> NDArray[np.float64]:
    """Return the start and end [words, 2] in seconds of each word in the concatenated `waveforms`."""
    words = model.align(joint.Audio(np.concatenate(waveforms), SAMPLE_RATE), text)
    return np.array([(word.start, word.end) for word in words])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, metavar="MANIFEST")
    parser.add_argument("--noise", required=True, type=Path, metavar="DIR")
    parser.add_argument("--limit", type=int, default=12, metavar="N", help="utterances")
    parser.add_argument("--encoder", metavar="NAME")
    args = parser.parse_args()
    model, utterances = joint.load(threads=1, encoder=args.encoder), sample_evenly(read_lists([args.data]), args.limit)
    noises = [normalize_level(read_audio(file))[:_PADDING_SAMPLES] for file in find_audio_files(args.noise)]
    clips = [normalize_level(utterance.load_audio()) for utterance in utterances]
    errors, concatenated_times = defaultdict[str, list[float]](list), []
    for index, (utterance, clip) in enumerate(zip(utterances, clips, strict=True)):
        expected = _align_times(model, [clip], utterance.text)
        concatenated_times.append(expected + sum(map(len, clips[:index])) / SAMPLE_RATE)
        paddings = {
            "silence": np.zeros(_PADDING_SAMPLES, np.float32),
            "noise": noises[index % len(noises)],
            "untranscribed speech": clips[index - 1][:_PADDING_SAMPLES],
        }
        for name, padding in paddings.items():
            actual = _align_times(model, [padding, clip, padding], utterance.text) - len(padding) / SAMPLE_RATE
            errors[name] += np.abs(actual - expected).max(1).tolist()
    actual = _align_times(model, clips, " ".join(utterance.text for utterance in utterances[::2]))
    errors["concatenated, half transcribed"] = np.abs(actual - np.concatenate(concatenated_times[::2])).max(1).tolist()
    for name, values in errors.items():
        count = sum(value <= _TOLERANCE_SECONDS for value in values)
        print(f"{name}: {count} of {len(values)} words within {_TOLERANCE_SECONDS} s, at most {max(values):.2f} s")


if __name__ == "__main__":
    main()
