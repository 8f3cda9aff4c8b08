"""`joint asr`."""

import argparse
import json
import os
import shutil
import sys
from collections import Counter
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joint.cli.command import add_command
from joint.cli.console import print_file_results, print_line
from joint.cli.inputs import expand_audio_arguments, read_pcm_chunks, resolve_audio_source
from joint.cli.options import (
    add_model_options,
    add_split_channels_option,
    load_model,
    parse_finite_float,
    parse_positive_int,
)
from joint.cli.outputs import add_overwrite_option, check_outputs
from joint.errors import AudioError, JointError
from joint.outputs import check_replaceable, is_regular_file, write_files
from joint.runtime.batcher import GPU_BATCH_SIZE
from joint.tasks.diarization.options import SpeakerOptions, check_speaker_options
from joint.text.scripts import join_words

if TYPE_CHECKING:
    from joint.decoding.options import TranscriptionOptions
    from joint.tasks.transcribe import Transcript

_SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "rttm": ".rttm"}
_SUBTITLE_FORMATS = ("srt", "vtt")


def add_commands(subparsers: Any) -> None:
    """Add `asr` to `subparsers`."""
    parser = add_command(subparsers, "asr", run_asr)
    parser.add_argument("files", nargs="*", metavar="FILE", help="a recording, a directory, or - for standard input")
    parser.add_argument("--format", choices=_SUFFIXES, default="text")
    parser.add_argument("--speakers", action="store_true", help="diarize, with the names of enrolled speakers")
    parser.add_argument(
        "--num-speakers", type=parse_positive_int, metavar="N", help="the number of speakers; implies --speakers"
    )
    add_split_channels_option(parser)
    parser.add_argument(
        "--written",
        action=argparse.BooleanOptionalAction,
        help="use digits, capitalization and punctuation (default: on with Whisper's decoder)",
    )
    parser.add_argument("--language", metavar="CODE", help="the spoken language, such as de (default: detect it)")
    parser.add_argument("--translate", action="store_true", help="translate into English")
    parser.add_argument("--hotwords", action="append", default=[], metavar="WORD,...", help="names and terms to expect")
    parser.add_argument("--out-dir", metavar="DIR", help="write a file for each recording, and print its path")
    add_overwrite_option(parser)
    parser.add_argument("--stream", action="store_true", help="transcribe raw 16-bit mono PCM as it arrives")
    parser.add_argument(
        "--rate", type=parse_positive_int, metavar="HZ", help="sample rate for --stream (default: 16000)"
    )
    parser.add_argument("--lm", metavar="FILE.arpa", help="decode by CTC beam search with this n-gram model")
    parser.add_argument("--lm-weight", type=parse_finite_float, metavar="W", help="weight of --lm (default: 0.5)")
    parser.add_argument("--word-bonus", type=parse_finite_float, metavar="B", help="score added per word (default: 1)")
    add_model_options(parser, with_decoder=True, with_store=True)


def run_asr(args: argparse.Namespace) -> int:
    """Transcribe recordings, one line per file."""
    from joint.decoding.language_model import LanguageModel

    lm_options = {"weight": args.lm_weight, "word_bonus": args.word_bonus}
    lm_options = {name: value for name, value in lm_options.items() if value is not None}
    if lm_options and not args.lm:
        raise JointError("--lm-weight and --word-bonus need --lm")
    check_speaker_options(args.num_speakers, args.split_channels)
    is_rttm = args.format == "rttm"  # an RTTM file has no empty lines
    speaker_options = SpeakerOptions(
        speakers=args.speakers or is_rttm,
        num_speakers=args.num_speakers,
        split_channels=args.split_channels,
    )
    if args.stream:
        if any(speaker_options.values()):
            raise JointError("--stream takes no --speakers, --num-speakers, --split-channels or --format rttm")
        return _run_streaming_asr(args)
    if args.rate:
        raise JointError("--rate is for the raw PCM of --stream: an audio file stores its sample rate")
    if not args.files:
        raise JointError("asr needs a FILE, a directory, - for standard input, or --stream")
    inputs = expand_audio_arguments(args.files)
    if args.format in _SUBTITLE_FORMATS and len(inputs) > 1 and not args.out_dir:
        raise JointError(f"--format {args.format} takes one file, or --out-dir to write one document per file")
    file_ids = {file: name.stem for file, name in inputs}
    if is_rttm and not args.out_dir:
        _check_rttm_file_ids(file_ids)
    outputs = _get_output_paths(inputs, args.out_dir, _SUFFIXES[args.format]) if args.out_dir else {}
    check_outputs(args, outputs.values(), outputs.keys())
    model, lm = load_model(args), LanguageModel(args.lm, **lm_options) if args.lm else None
    options = _get_transcription_options(args)

    def transcribe_file(file: str) -> str:
        transcript = model.transcribe(resolve_audio_source(file), lm, **speaker_options, **options)
        return _format_transcript(file, file_ids[file], transcript, args.format)

    def render_output(file: str) -> dict[Path, bytes]:
        text = transcribe_file(file)
        return {outputs[file]: (f"{text}\n" if text or not is_rttm else "").encode(errors="surrogateescape")}

    # Recordings whose output exists are transcribed first, so that a conflict is raised before any file is written.
    precheck_errors: dict[str, AudioError | None] = {}
    for file, path in outputs.items():
        if is_regular_file(path) and not args.overwrite:
            try:
                check_replaceable(render_output(file), overwrite=False)
                precheck_errors[file] = None
            except AudioError as error:
                precheck_errors[file] = error

    def process_file(file: str) -> str:
        if not outputs:
            return transcribe_file(file)
        if file not in precheck_errors:
            write_files(render_output(file), args.overwrite)
        elif audio_error := precheck_errors[file]:
            raise audio_error
        return str(outputs[file])

    def format_failure(file: str, message: str) -> str:
        return json.dumps({"file": file, "error": message}) if args.format == "json" and not outputs else ""

    worker_count = GPU_BATCH_SIZE if str(model.runtime.device).startswith("cuda") else 1
    return print_file_results([file for file, _ in inputs], process_file, format_failure, worker_count, is_rttm)


def _get_transcription_options(args: argparse.Namespace) -> "TranscriptionOptions":
    hotwords = ",".join(args.hotwords)
    return {"written": args.written, "language": args.language, "translate": args.translate, "hotwords": hotwords}


def _get_output_paths(inputs: list[tuple[str, Path]], directory: str, suffix: str) -> dict[str, Path]:
    outputs = {file: Path(directory, name.parent, name.stem + suffix) for file, name in inputs}
    [(duplicate_path, count)] = Counter(map(os.path.realpath, outputs.values())).most_common(1)
    if count > 1:
        conflicting_files = " and ".join(
            file for file, path in outputs.items() if os.path.realpath(path) == duplicate_path
        )
        raise JointError(f"{conflicting_files} would be written to the same file, {duplicate_path}")
    return outputs


def _check_rttm_file_ids(file_ids: dict[str, str]) -> None:
    from joint.tasks.diarization.turns import to_rttm_field

    files: dict[str, str] = {}
    for file, file_id in file_ids.items():
        if (first_file := files.setdefault(field := to_rttm_field(file_id), file)) != file:
            raise JointError(
                f"{first_file} and {file} have the same RTTM file id, {field}: rename one, or use --out-dir"
            )


def _format_transcript(file: str, file_id: str, transcript: "Transcript", format: str) -> str:
    if format == "rttm":
        from joint.tasks.diarization.turns import to_rttm

        return to_rttm(transcript.words, file_id).removesuffix("\n")
    if format == "json":
        return json.dumps({"file": file, **asdict(transcript)})
    if format in _SUBTITLE_FORMATS:
        from joint.tasks.subtitles import to_srt, to_vtt

        return (to_srt if format == "srt" else to_vtt)(transcript.words)
    return " ".join(
        (f"[{speaker}] " if speaker else "") + join_words(word.text for word in words)
        for speaker, words in groupby(transcript.words, lambda word: word.speaker)
    )


def _run_streaming_asr(args: argparse.Namespace) -> int:
    """Print every update as JSON, or the final updates as text, with partial ones on standard error if a terminal."""
    from joint.config import SAMPLE_RATE

    if args.lm or args.out_dir or args.format in _SUBTITLE_FORMATS or len(args.files) > 1:
        raise JointError("--stream takes one input, and no --lm, --out-dir or subtitle format")
    chunks = read_pcm_chunks(args.files[0] if args.files else "-")
    options = _get_transcription_options(args)
    for update in load_model(args).transcribe_stream(chunks, args.rate or SAMPLE_RATE, **options):
        if args.format == "json":
            print_line(json.dumps(asdict(update)))
            continue
        if sys.stderr.isatty():
            tail = "" if update.final else update.text[1 - shutil.get_terminal_size().columns :]
            print(f"\r\033[K{tail}", end="", file=sys.stderr, flush=True)
        if update.final and update.text:
            print_line(update.text)
    return 0
