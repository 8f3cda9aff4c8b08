"""`joint align`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from joint.cli.command import add_command
from joint.cli.console import print_line
from joint.cli.inputs import read_text, read_text_file, resolve_audio_source
from joint.cli.options import add_model_options, load_model
from joint.errors import JointError


def add_commands(subparsers: Any) -> None:
    """Add `align` to `subparsers`."""
    parser = add_command(subparsers, "align", run_align)
    parser.add_argument("recording", metavar="FILE", help="a recording, or - for standard input")
    parser.add_argument("text", nargs="?", metavar="TEXT", help="the transcript, or - for standard input")
    parser.add_argument("--file", type=Path, metavar="PATH", help="read the transcript from this UTF-8 file")
    formats = ["text", "json", "srt", "vtt"]
    parser.add_argument("--format", choices=formats, default="text", help="json adds the phonemes")
    add_model_options(parser, with_encoder=True)


def run_align(args: argparse.Namespace) -> None:
    """Force-align a transcript: print each word's start and end time in seconds, or subtitles."""
    from joint.tasks.subtitles import to_srt, to_vtt

    if (args.text is None) == (args.file is None):
        raise JointError("align needs one transcript: TEXT, - for standard input, or --file PATH")
    if args.recording == args.text == "-":
        raise JointError("standard input (-) can be read only once")
    text = read_text_file(args.file) if args.file else read_text(args.text)
    words = load_model(args).align(resolve_audio_source(args.recording), text)
    if args.format == "json":
        print_line(json.dumps([asdict(word) for word in words]))
    elif args.format == "text":
        print_line("\n".join(f"{word.start:.2f}\t{word.end:.2f}\t{word.text}" for word in words))
    else:
        print_line((to_srt if args.format == "srt" else to_vtt)(words))
