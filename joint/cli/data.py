"""`joint data`."""

import argparse
import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from joint.cli.command import add_command
from joint.cli.console import print_line, report_error
from joint.cli.options import add_plugin_option
from joint.cli.outputs import add_overwrite_option, check_outputs, list_manifest_inputs
from joint.errors import JointError
from joint.outputs import list_staged_files, stage_output, write_files

log = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    """Add `data` and its actions to `subparsers`."""
    group = subparsers.add_parser("data", help="Validate and convert manifests.")
    actions = group.add_subparsers(required=True, metavar="ACTION")
    parser = add_command(actions, "validate", validate_manifests)
    parser.add_argument("manifests", nargs="+", metavar="MANIFEST")
    parser.add_argument("--no-text", action="store_true", help="accept rows without a transcript")

    parser = add_command(actions, "convert", convert_manifest)
    parser.add_argument("source", metavar="MANIFEST")
    parser.add_argument("target", type=Path, metavar="OUT", help="NAME.jsonl, NAME.jsonl.gz or a Kaldi data directory")
    parser.add_argument(
        "--run-commands", action="store_true", help="run the manifest's shell commands, saving their audio in OUT.audio"
    )
    add_overwrite_option(parser)

    parser = add_command(actions, "ngram", build_ngram)
    parser.add_argument("sources", nargs="+", type=Path, metavar="MANIFEST|TEXT", help="text has one sentence a line")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="FILE.arpa")
    parser.add_argument(
        "--model", metavar="DIR|ORG/NAME", help="use this model's language (default: the shipped model)"
    )
    add_plugin_option(parser)
    add_overwrite_option(parser)


def build_ngram(args: argparse.Namespace) -> None:
    """Build a 4-gram language model from plain text or the transcripts of manifests, for `joint asr --lm`."""
    from joint.data.formats.plain_text import is_plain_text, read_sentences
    from joint.data.lists import read_lists
    from joint.storage.model_directory import read_model_info, resolve_model_directory
    from joint.text.languages import get_language
    from joint.text.ngram import generate_arpa_lines

    text_files = [path for path in args.sources if is_plain_text(path)]
    utterances = read_lists([path for path in args.sources if path not in text_files], need_audio=False)
    check_outputs(args, [args.out], list_manifest_inputs(args.sources, utterances))
    language = get_language(read_model_info(resolve_model_directory(args.model)).config.language)
    sentences = chain((utterance.text for utterance in utterances), *map(read_sentences, text_files))
    texts = [language.normalize_transcript(sentence) for sentence in sentences]
    if not any(texts):
        raise JointError(f"the inputs have no {language.name} words: select your model with --model")
    content = "".join(f"{line}\n" for line in generate_arpa_lines(filter(None, texts))).encode()
    write_files({args.out: content}, args.overwrite)


def validate_manifests(args: argparse.Namespace) -> int:
    """Read every line and recording of the manifests, and report all validation errors."""
    from joint.data.lists import read_lists
    from joint.data.utterance import UNKNOWN_SPEAKER

    status = 0
    for path in args.manifests:
        try:
            utterances = read_lists([path], decode=True, need_text=not args.no_text)
        except JointError as error:
            status = report_error(error)
        else:
            speakers = Counter(utterance.speaker for utterance in utterances)
            note = f", {count} rows without a speaker" if (count := speakers.pop(UNKNOWN_SPEAKER, 0)) else ""
            hours = sum(utterance.duration for utterance in utterances) / 3600
            print_line(f"{path}: {len(utterances)} utterances, {len(speakers)} speakers, {hours:.2f} hours{note}")
    return status


def convert_manifest(args: argparse.Namespace) -> None:
    """Convert a manifest to JSON Lines or to a Kaldi data directory."""
    from joint.data.formats.jsonl import write_jsonl
    from joint.data.formats.lines import get_format_suffix, is_compressed
    from joint.data.kaldi import assign_kaldi_ids, write_kaldi
    from joint.data.lists import TABLE_READERS, read_lists

    target, audio_directory = args.target, Path(f"{args.target}.audio").absolute()
    suffix = get_format_suffix(target)
    if suffix != ".jsonl" and (suffix in TABLE_READERS or is_compressed(target)):
        raise JointError(f"{target}: only NAME.jsonl, NAME.jsonl.gz and Kaldi data directories can be written")
    if suffix != ".jsonl" and target.exists() and not target.is_dir():
        raise JointError(f"{target} already exists and is not a directory")
    with stage_output(target) as staged, ExitStack() as stack:
        staged_audio = stack.enter_context(stage_output(audio_directory)) if args.run_commands else None
        utterances = read_lists([args.source], command_output_directory=staged_audio, need_text=False)
        contents = list_staged_files(staged_audio, audio_directory) if staged_audio else {}
        output_ids = source_ids = [utterance.id for utterance in utterances]
        if suffix == ".jsonl":
            final_paths = {staged_path: path for path, staged_path in contents.items()}
            rows = (replace(row, wav=final_paths.get(row.wav, row.wav)) for row in utterances)
            write_jsonl(staged, rows, is_compressed(target))
            contents[target] = staged
        else:
            output_ids = assign_kaldi_ids(utterances)
            write_kaldi(staged, [replace(row, id=key) for row, key in zip(utterances, output_ids, strict=True)])
            contents |= {target / "segments": None} | list_staged_files(staged, target)
            if staged_audio:
                table = (staged / "wav.scp").read_bytes()
                contents[target / "wav.scp"] = table.replace(bytes(staged_audio), bytes(audio_directory))
        check_outputs(args, contents, list_manifest_inputs([args.source], utterances))
        write_files(contents, args.overwrite)
    if output_ids != source_ids:
        log.info("%s: ids are prefixed to sort by speaker: %r is %r", target, source_ids[0], output_ids[0])
