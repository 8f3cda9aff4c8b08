"""Applies `joint.outputs` to a command's arguments."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from joint.files import StrPath
from joint.outputs import File, check_not_inputs, list_model_files

if TYPE_CHECKING:
    from joint.data.utterance import Utterance


def add_overwrite_option(parser: argparse.ArgumentParser) -> None:
    """Add `--overwrite`."""
    parser.add_argument("--overwrite", action="store_true", help="replace existing files whose content differs")


def check_outputs(args: argparse.Namespace, outputs: Iterable[File], inputs: Iterable[File]) -> None:
    """Raise if one of `outputs` is in `inputs`, where `-` is standard input, or is an input named in `args`."""
    files = chain((sys.stdin if file == "-" else file for file in inputs), _list_option_inputs(args))
    check_not_inputs(outputs, filter(None, files))


def list_manifest_inputs(manifests: Iterable[StrPath], utterances: Sequence["Utterance"]) -> Iterator[Path]:
    """Yield each JSON Lines file, the files of each Kaldi directory, and the recordings."""
    for manifest in map(Path, manifests):
        yield from manifest.iterdir() if manifest.is_dir() else [manifest]
    yield from (utterance.wav for utterance in utterances)


def _list_option_inputs(args: argparse.Namespace) -> Iterator[File]:
    from joint.storage.model_directory import resolve_model_directory
    from joint.storage.voice_store import VoiceStore

    options = vars(args)
    yield from filter(None, map(options.get, ("voice", "lm", "config")))
    yield VoiceStore(options.get("store")).path
    if "model" in options:
        yield from list_model_files(resolve_model_directory(args.model))
    if options.get("vocoder"):
        yield from list_model_files(Path(args.vocoder))
