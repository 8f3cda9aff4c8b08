"""`joint tts` and `joint vc`."""

import argparse
import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joint.cli.command import add_command
from joint.cli.console import guard_stdout, print_line
from joint.cli.inputs import read_stdin_fragments, read_text, read_text_file, resolve_audio_source
from joint.cli.options import add_model_options, load_model, parse_finite_float, parse_positive_int
from joint.cli.outputs import check_outputs
from joint.errors import JointError
from joint.files import write_atomically
from joint.outputs import check_not_inputs

if TYPE_CHECKING:
    from joint.audio.level import Samples
    from joint.decoding.ctc import Span
    from joint.tasks.model import Model

log = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    """Add `tts` and `vc` to `subparsers`."""
    tts_parser, vc_parser = add_command(subparsers, "tts", run_tts), add_command(subparsers, "vc", run_vc)
    description = "plain text, Markdown or SSML, or - for standard input"
    tts_parser.add_argument("text", nargs="?", metavar="TEXT", help=description)
    tts_parser.add_argument("--file", type=Path, metavar="PATH", help="read the text from this file")
    description = "pronunciations, a line each: word = respelling, /IPA/ or ARPAbet"
    tts_parser.add_argument("--lexicon", type=Path, metavar="FILE", help=description)
    description = "also write the words' times, as srt, vtt or json"
    tts_parser.add_argument("--timings", type=_parse_timings_path, metavar="OUT.srt", help=description)
    tts_parser.add_argument("--speed", type=parse_finite_float, default=1.0, help="rate factor, 0.25 to 4 (default: 1)")
    tts_parser.add_argument("--list-voices", action="store_true", help="list the built-in and enrolled voices")
    vc_parser.add_argument("file", metavar="FILE", help="a recording, or - for standard input")
    for parser in (tts_parser, vc_parser):
        required = parser is vc_parser
        parser.add_argument(
            "-o",
            "--out",
            required=required,
            metavar="OUT.wav",
            type=_parse_output_path,
            help="wav, flac, ogg, opus, mp3, m4a, ulaw or alaw; - streams raw mono 16-bit PCM to standard output",
        )
        description = "8000 to 48000 (default: the vocoder's; 16000 for -o -; 8000 for µ-law and A-law)"
        parser.add_argument("--sample-rate", type=parse_positive_int, metavar="HZ", help=description)
        parser.add_argument("--codec", choices=["mulaw", "alaw"], help="G.711 instead of PCM, in a wav file or -o -")
        parser.add_argument(
            "--voice", required=required, metavar="NAME|FILE", help="a built-in or enrolled name, or a sample"
        )
        parser.add_argument("--pitch", type=parse_finite_float, default=0.0, help="pitch shift, -12 to 12 semitones")
        add_model_options(parser, with_encoder=parser is vc_parser, with_vocoder=True, with_store=True)


def run_tts(args: argparse.Namespace) -> None:
    """Synthesize speech from a text."""
    if args.list_voices:
        return _list_voices(args)
    if (args.text is None) == (args.file is None) or args.out is None:
        raise JointError("tts needs a TEXT or --file PATH, and -o OUT.wav, or -o - for raw PCM")
    if args.file == Path("-"):
        args.text, args.file = "-", None
    _check_outputs(args, ["-" if args.text == "-" else args.file, args.lexicon], args.timings)
    text: Iterable[str]
    if args.file:
        text = read_text_file(args.file)
    else:
        text = read_stdin_fragments() if args.text == args.out == "-" else read_text(args.text)
    model, words = load_model(args), list["Span"]()
    sample_rate = _select_sample_rate(args, model)

    def generate_chunks() -> Iterator["Samples"]:
        for chunk in chunks:
            words.extend(chunk.words if args.timings else ())
            yield chunk.samples

    chunks = model.speak_timed_pieces(
        text, args.voice, args.speed, args.pitch, sample_rate=sample_rate, lexicon=args.lexicon
    )
    with ExitStack() as stack:
        # Entered first, so that an unwritable path fails before synthesis.
        timings_path = args.timings and stack.enter_context(write_atomically(args.timings))
        _write_output(args, generate_chunks(), sample_rate)
        if timings_path:
            timings_path.write_text(_format_timings(words, args.timings.suffix.lower()), encoding="utf-8")


def run_vc(args: argparse.Namespace) -> None:
    """Convert a recording to another voice."""
    _check_outputs(args, [args.file])
    model = load_model(args)
    sample_rate = _select_sample_rate(args, model)
    chunks = model.convert_pieces(resolve_audio_source(args.file), args.voice, args.pitch, sample_rate=sample_rate)
    _write_output(args, chunks, sample_rate)


def _check_outputs(args: argparse.Namespace, inputs: list[Any], timings_path: Path | None = None) -> None:
    output = sys.stdout if args.out == "-" else args.out
    check_outputs(args, [output, timings_path] if timings_path else [output], inputs)
    if timings_path:
        check_not_inputs([timings_path], [output])


def _select_sample_rate(args: argparse.Namespace, model: "Model") -> int:
    from joint.audio.writer import TELEPHONE_RATE_HZ, is_telephone_format
    from joint.config import SAMPLE_RATE

    if args.out == "-":
        return args.sample_rate or (TELEPHONE_RATE_HZ if args.codec else SAMPLE_RATE)
    return args.sample_rate or (TELEPHONE_RATE_HZ if is_telephone_format(args.out, args.codec) else model.sample_rate)


def _format_timings(words: list["Span"], suffix: str) -> str:
    from joint.tasks.subtitles import to_srt, to_vtt

    if suffix == ".json":
        return json.dumps([asdict(word) for word in words]) + "\n"
    return to_srt(words) if suffix == ".srt" else to_vtt(words)


def _list_voices(args: argparse.Namespace) -> None:
    model = load_model(args)
    for index, (name, voice) in enumerate(model.runtime.voices.items()):
        print_line(f"{name}\tbuilt-in, {voice.mean_f0_hz:.0f} Hz{'' if index else ', default'}")
    for name in model.store.count_recordings():
        print_line(f"{name}\tenrolled")


def _parse_output_path(path: str) -> str:
    if path == "-" and sys.stdout.isatty():
        raise argparse.ArgumentTypeError("cannot write raw audio to a terminal: pipe it to a player")
    return path


def _parse_timings_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".srt", ".vtt", ".json"):
        raise argparse.ArgumentTypeError(f"the name must end in .srt, .vtt or .json, not {text!r}")
    return Path(text)


def _write_output(args: argparse.Namespace, chunks: Iterable["Samples"], sample_rate: int) -> None:
    from joint.audio.waveform import to_pcm16
    from joint.audio.writer import write_audio

    if args.out == "-":
        blocks: Iterable[bytes] = map(to_pcm16, chunks)
        if args.codec:
            from joint.audio.encode import Encoding, encode_audio

            blocks = encode_audio(chunks, Encoding(args.codec, sample_rate), sample_rate)
        for block in blocks:
            with guard_stdout():
                sys.stdout.buffer.write(block)
                sys.stdout.buffer.flush()
        return
    start_time = time.perf_counter()
    seconds = write_audio(args.out, chunks, sample_rate, args.codec)
    log.info("wrote %s: %.1f s of speech in %.2f s", args.out, seconds, time.perf_counter() - start_time)
