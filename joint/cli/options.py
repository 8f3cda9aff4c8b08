"""Argument types, and the options that select and configure a model."""

import argparse
import math
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from joint.tasks.model import Model

_LOAD_OPTIONS = {"vocoder", "store", "encoder", "decoder", "beam"}


def parse_positive_int(text: str) -> int:
    """Parse `text` as an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer above 0, not {text!r}")
    return int(text)


def parse_finite_float(text: str) -> float:
    """Parse `text` as a float other than NaN and infinity."""
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise argparse.ArgumentTypeError(f"expected a finite number, not {text!r}")


def parse_positive_float(text: str) -> float:
    """Parse `text` as a finite float above 0."""
    if (value := parse_finite_float(text)) <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return value


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    """Add `--plugin`, whose modules `run_command` imports."""
    description = "import this module or .py file, which registers losses, heads, encoders or strategies"
    parser.add_argument("--plugin", action="append", default=[], metavar="MODULE", help=description)


def add_compute_options(parser: argparse.ArgumentParser) -> None:
    """Add `--plugin`, `--device` and `--threads`."""
    add_plugin_option(parser)
    parser.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)")
    parser.add_argument("--threads", type=parse_positive_int, metavar="N", help="CPU threads (default: every core)")


def add_split_channels_option(parser: argparse.ArgumentParser) -> None:
    """Add `--split-channels` and `--no-split-channels`."""
    description = "transcribe each channel separately (default: in diarization, if they carry different speakers)"
    parser.add_argument("--split-channels", action=argparse.BooleanOptionalAction, help=description)


def add_store_option(parser: argparse.ArgumentParser) -> None:
    """Add `--store`. It has no default, so a subcommand does not reset its parent's value."""
    description = "the voice store (default: $JOINT_STORE, or voices.db in your data directory)"
    parser.add_argument("--store", metavar="PATH", default=argparse.SUPPRESS, help=description)


def add_model_options(
    parser: argparse.ArgumentParser,
    *,
    with_encoder: bool = False,
    with_decoder: bool = False,
    with_vocoder: bool = False,
    with_store: bool = False,
    with_runtime: bool = True,
) -> None:
    """Add the options that `load_model` reads: `--model`, the compute options, and those that the flags select."""
    if with_encoder or with_decoder:
        description = "the speech encoder; the shipped model has whisper-small (its default), whisper-base and wav2vec2"
        parser.add_argument("--encoder", metavar="NAME", help=description)
    if with_decoder:
        scope = "for Whisper's decoder (default: attention, greedy) or a model's own (default: from its config)"
        parser.add_argument("--decoder", choices=["attention", "ctc", "joint"], help=scope)
        parser.add_argument("--beam", type=parse_positive_int, metavar="N", help=f"beam size, 1 is greedy; {scope}")
    if with_vocoder:
        parser.add_argument("--vocoder", metavar="NAME|DIR", help="one of the model's, griffin-lim, or a directory")
    if with_store:
        add_store_option(parser)
    description = "a model directory or a bundle, also on the hub (default: the shipped model)"
    parser.add_argument("--model", metavar="DIR|ORG/NAME", help=description)
    if with_runtime:
        description = "default: onnx for bundles and the shipped model on a CPU"
        parser.add_argument("--runtime", choices=["onnx", "torch"], help=description)
    add_compute_options(parser)


def load_model(args: argparse.Namespace) -> "Model":
    """Load the model that `args` selects, with the store, vocoder, encoder and decoder options that it has."""
    from joint.api import load

    options = {name: vars(args)[name] for name in vars(args).keys() & _LOAD_OPTIONS}
    return load(args.model, device=args.device, threads=args.threads, runtime=args.runtime, **options)
