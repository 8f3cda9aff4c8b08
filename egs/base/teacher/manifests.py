"""Write the training and validation manifests of the voices and the vocoders, from teacher speech and recordings."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from joint.config import load_config
from joint.config.joint_training import JointRunConfig
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance, group_by_speaker, sample_evenly
from joint.errors import JointError

_VALID_INTERVAL = 25  # every such utterance of the teacher speech and of the clean recordings validates
_MAX_SECONDS = 10.0
_VOICE_SECONDS, _OTHER_SPEAKER_SECONDS = 240, 25  # of the transcribed recordings, for each speaker
# Untranscribed audio needs the speech encoder, which costs more than its training steps, so it is sampled.
_CROP_SECONDS, _CONVERSION_UTTERANCE_COUNT, _VALID_CROP_COUNT = 3.18, 110, 12


def split_utterances(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Return the training and the validation part of `utterances`."""
    return [u for index, u in enumerate(utterances) if index % _VALID_INTERVAL], [*utterances[::_VALID_INTERVAL]]


def sample_recordings(utterances: Sequence[Utterance], voices: Sequence[str]) -> list[Utterance]:
    """Return some of each speaker's `utterances`, and more for the built-in `voices`."""
    selected = []
    for speaker, group in group_by_speaker([u for u in utterances if u.duration <= _MAX_SECONDS]).items():
        seconds = _VOICE_SECONDS if speaker in voices else _OTHER_SPEAKER_SECONDS
        selected += sample_evenly(group, round(seconds * len(group) / sum(u.duration for u in group)))
    return selected


def crop_utterances(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return the first `_CROP_SECONDS` of each of `utterances`, without its transcript."""
    crops = (
        replace(u, end=u.start + _CROP_SECONDS, duration=_CROP_SECONDS) if u.duration > _CROP_SECONDS else u
        for u in utterances
    )
    return [replace(u, text="") for u in crops]


def build_manifests(
    teacher: Sequence[Utterance], recordings: Sequence[Utterance], clean: Sequence[Utterance], voices: Sequence[str]
) -> dict[str, list[Utterance]]:
    """Return the manifests by name. `recordings` have transcripts; `clean` have many speakers and 24 kHz."""
    (teacher_train, teacher_valid), (clean_train, clean_valid) = map(split_utterances, (teacher, clean))
    recordings_train, recordings_valid = split_utterances(sample_recordings(recordings, voices))
    # Without their transcripts, these teach conversion into the teacher's voices.
    sentences = [u for u in teacher_train if 2 < u.duration < 8][:_CONVERSION_UTTERANCE_COUNT]
    untranscribed = [replace(u, id=f"{u.id}_audio", text="") for u in sentences] + crop_utterances(clean_train)
    return {
        "voices_train": teacher_train + recordings_train + untranscribed,
        "voices_valid": teacher_valid + recordings_valid + crop_utterances(clean_valid[:_VALID_CROP_COUNT]),
        "vocoder_train": teacher_train + clean_train,
        "vocoder_valid": teacher_valid + clean_valid,
        "clean_valid": clean_valid,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teacher", type=Path, required=True, help="manifest of the teacher speech")
    parser.add_argument("--recordings", type=Path, nargs="+", required=True, help="manifests with transcripts")
    parser.add_argument("--clean", type=Path, required=True, help="manifest of clean 24 kHz speech")
    parser.add_argument("--output-directory", type=Path, required=True)
    options = parser.parse_args()
    config = load_config(str(Path(__file__).with_name("voices.yaml")))
    assert isinstance(config, JointRunConfig)
    inputs = read_lists([options.teacher]), read_lists(options.recordings), read_lists([options.clean], need_text=False)
    for name, utterances in build_manifests(*inputs, config.train.voices).items():
        write_manifest(options.output_directory / f"{name}.jsonl", utterances)
        print(f"{name}: {len(utterances)} utterances, {sum(u.duration for u in utterances) / 60:.1f} minutes")


if __name__ == "__main__":
    try:
        main()
    except JointError as error:
        raise SystemExit(str(error)) from None
