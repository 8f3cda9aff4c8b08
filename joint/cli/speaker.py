"""`joint speaker`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joint.cli.command import add_command
from joint.cli.console import print_file_results, print_line
from joint.cli.inputs import expand_audio_arguments, resolve_audio_source
from joint.cli.options import add_model_options, add_store_option, load_model, parse_finite_float
from joint.cli.outputs import add_overwrite_option, check_outputs
from joint.errors import JointError
from joint.files import write_atomically
from joint.outputs import write_files

if TYPE_CHECKING:
    from joint.storage.voice_store import VoiceStore


def add_commands(subparsers: Any) -> None:
    """Add `speaker` and its actions to `subparsers`."""
    group = subparsers.add_parser("speaker", help="Enroll, identify and compare speakers.")
    add_store_option(group)
    actions = group.add_subparsers(required=True, metavar="ACTION")
    handlers = {
        "enroll": enroll_speaker,
        "identify": identify_speakers,
        "verify": verify_speakers,
        "embed": write_embedding,
        "list": list_speakers,
        "remove": remove_speaker,
        "calibrate": calibrate_scores,
    }
    parsers = {name: add_command(actions, name, handler) for name, handler in handlers.items()}
    for name in ("enroll", "remove"):
        parsers[name].add_argument("name", metavar="NAME")
    for name in ("enroll", "identify"):
        parsers[name].add_argument("files", nargs="+", metavar="FILE")
    parsers["verify"].add_argument("first", metavar="A")
    parsers["verify"].add_argument("second", metavar="B")
    parsers["embed"].add_argument("file", metavar="FILE")
    parsers["embed"].add_argument("-o", "--out", required=True, metavar="OUT.npy")
    for name in ("identify", "verify"):
        parsers[name].add_argument(
            "--threshold", type=parse_finite_float, help="minimum cosine similarity (default: the calibration decides)"
        )
    _add_calibrate_options(parsers["calibrate"])
    for parser in parsers.values():
        add_model_options(parser, with_store=True)


def enroll_speaker(args: argparse.Namespace) -> None:
    """Add recordings of a speaker to the voice store."""
    from joint.storage.model_directory import read_model_info, resolve_model_directory
    from joint.tasks.speakers import recognition

    store, sources = _open_store(args), [resolve_audio_source(file) for file, _ in expand_audio_arguments(args.files)]
    recognition.enroll_speaker(store, args.name, sources, read_model_info(resolve_model_directory(args.model)).voices)
    print_line(f"{args.name}\t{store.count_recordings()[args.name]}")


def identify_speakers(args: argparse.Namespace) -> int:
    """Print each recording's enrolled speaker, or "unknown", and the score."""
    model = load_model(args)

    def identify_file(file: str) -> str:
        result = model.identify(resolve_audio_source(file), args.threshold)
        return f"{result.name}\t{result.score:.3f}"

    return print_file_results([file for file, _ in expand_audio_arguments(args.files)], identify_file)


def verify_speakers(args: argparse.Namespace) -> None:
    """Print whether two recordings have the "same" or a "different" speaker, and the score."""
    first, second = map(resolve_audio_source, (args.first, args.second))
    result = load_model(args).verify(first, second, args.threshold)
    print_line(f"{'same' if result.same else 'different'}\t{result.score:.3f}")


def write_embedding(args: argparse.Namespace) -> None:
    """Write a recording's speaker embedding."""
    import numpy as np

    check_outputs(args, [args.out], [args.file])
    embedding = load_model(args).embed_speaker(resolve_audio_source(args.file))
    with write_atomically(args.out) as path, path.open("wb") as file:
        np.save(file, embedding)


def list_speakers(args: argparse.Namespace) -> None:
    """List the enrolled speakers, with their numbers of recordings."""
    for name, count in _open_store(args).count_recordings().items():
        print_line(f"{name}\t{count}")


def remove_speaker(args: argparse.Namespace) -> None:
    """Remove a speaker from the voice store."""
    _open_store(args).remove_speaker(args.name)


def calibrate_scores(args: argparse.Namespace) -> None:
    """Fit the decisions of verify and identify to labelled audio, and print the path of the calibration."""
    from huggingface_hub.constants import HF_HUB_CACHE

    from joint.data.lists import read_lists
    from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, encode_calibration
    from joint.tasks.speakers.calibration_files import compute_head_checksum, get_store_calibration_path
    from joint.train.speaker_calibration.conditions import ConditionSimulator
    from joint.train.speaker_calibration.run import calibrate_speakers

    corpora = [read_lists([manifest], need_text=False, need_speaker=True) for manifest in args.data]
    simulator = ConditionSimulator(args.noise_from, args.rooms_from)
    recognizer = load_model(args).speaker_recognizer
    directory = recognizer.runtime.directory
    path = directory / SPEAKER_CALIBRATION_FILE
    if args.save_in == "store":
        path = get_store_calibration_path(recognizer.store, compute_head_checksum(directory))
    elif directory.is_relative_to(HF_HUB_CACHE):
        raise JointError(f"--save-in model: {args.model} is in the hub's cache: use `hf download --local-dir` first")
    if path.exists() and not args.overwrite:  # checked first, since fitting takes minutes
        raise JointError(f"{path} already exists: pass --overwrite to replace that calibration")
    calibration = calibrate_speakers(recognizer.runtime, corpora, simulator, adapt=args.save_in == "store")
    write_files({path: encode_calibration(calibration)}, args.overwrite)
    print_line(path)


def _add_calibrate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, nargs="+", metavar="MANIFEST", help="needs no transcripts")
    parser.add_argument("--noise-from", type=Path, metavar="DIR", help="noise recordings, besides synthetic noise")
    parser.add_argument("--rooms-from", type=Path, metavar="DIR", help="impulse responses, besides synthetic ones")
    description = "beside the voice store (the default), or in the model's directory"
    parser.add_argument("--save-in", choices=["store", "model"], default="store", help=description)
    add_overwrite_option(parser)


def _open_store(args: argparse.Namespace) -> "VoiceStore":
    from joint.storage.voice_store import VoiceStore

    return VoiceStore(getattr(args, "store", None))
