"""`joint train`, `joint evaluate`, `joint fetch` and `joint export`."""

import argparse
import json
from pathlib import Path
from typing import Any

from joint.cli.command import add_command
from joint.cli.console import print_line
from joint.cli.options import (
    add_compute_options,
    add_model_options,
    add_split_channels_option,
    load_model,
    parse_finite_float,
    parse_positive_float,
    parse_positive_int,
)
from joint.cli.outputs import add_overwrite_option, check_outputs, list_manifest_inputs
from joint.errors import JointError
from joint.outputs import list_model_files


def add_commands(subparsers: Any) -> None:
    """Add `train`, `evaluate`, `fetch` and `export` to `subparsers`."""
    add_train_options(add_command(subparsers, "train", run_train))

    parser = add_command(subparsers, "evaluate", run_evaluate)
    parser.add_argument("--data", required=True, nargs="+", action="extend", metavar="MANIFEST", help="scored together")
    parser.add_argument(
        "--tasks", help="any of asr,speaker,diarization,tts,vc (default: all that model and data allow)"
    )
    parser.add_argument("--limit", type=parse_positive_int, metavar="N", help="score N evenly spaced utterances")
    parser.add_argument("--references", metavar="MANIFEST", help="the built-in voices' recordings, to score vc")
    parser.add_argument("--hypotheses", type=Path, metavar="FILE", help="score these transcripts, with no model")
    parser.add_argument(
        "--normalize",
        choices=["spoken", "basic", "mandarin", "whisper", "none"],
        help="text normalizer for --hypotheses and the references (default: spoken)",
    )
    parser.add_argument(
        "--compare", action="store_true", help="add the WER of the uncompressed model and of the pretrained CTC head"
    )
    add_split_channels_option(parser)
    parser.add_argument("--json", action="store_true")
    add_model_options(parser, with_decoder=True, with_vocoder=True)

    add_model_options(add_command(subparsers, "fetch", run_fetch), with_encoder=True)

    parser = add_command(subparsers, "export", run_export)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new directory, or an existing bundle")
    parser.add_argument("--data", metavar="MANIFEST", help="parity check data (default: synthesized speech)")
    parser.add_argument(
        "--limit", type=parse_positive_int, default=100, metavar="N", help="utterances to use (default: 100)"
    )
    parser.add_argument("--exact", action="store_true", help="no int8 quantization or distilled feature extractor")
    parser.add_argument(
        "--wer-limit", type=parse_finite_float, metavar="POINTS", help="maximum WER increase (default: 1.5, or 8 words)"
    )
    parser.add_argument(
        "--closed-set", action="store_true", help="include the training speakers' names and mean embeddings"
    )
    add_overwrite_option(parser)
    add_model_options(parser, with_encoder=True, with_runtime=False)


def add_train_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of `joint train` to `parser`."""
    parser.add_argument("--config", required=True, metavar="NAME|FILE", help="a preset, such as base, or a YAML file")
    parser.add_argument("--train", required=True, nargs="+", metavar="MANIFEST")
    parser.add_argument("--valid", required=True, metavar="MANIFEST")
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the output model directory; an existing run resumes"
    )
    parser.add_argument("--init", metavar="DIR", help="a model to initialize from; base is the shipped model")
    parser.add_argument("--minutes", type=parse_positive_float, metavar="N", help="training time limit")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override, such as train.steps=500"
    )
    add_compute_options(parser)


def run_train(args: argparse.Namespace) -> None:
    """Train a model or a vocoder."""
    from joint.train import run

    options = {"init": args.init, "minutes": args.minutes, "device": args.device, "threads": args.threads}
    run.train(args.config, args.train, args.valid, args.out, overrides=args.set, **options)


def run_evaluate(args: argparse.Namespace) -> None:
    """Score a model's tasks, or your own transcripts, on manifests."""
    if args.hypotheses:
        return _score_hypotheses(args)
    if args.normalize:
        raise JointError("--normalize needs --hypotheses")
    from joint.data.lists import read_lists
    from joint.data.utterance import sample_evenly
    from joint.evaluate import report
    from joint.storage.model_directory import read_model_info, resolve_model_directory

    tasks = [task.strip() for task in args.tasks.split(",")] if args.tasks else None
    need_text = report.needs_text(tasks or read_model_info(resolve_model_directory(args.model)).config.tasks)
    utterances = sample_evenly(read_lists(args.data, need_text=need_text), args.limit)
    references = read_lists([args.references], need_text=False) if args.references else []
    results = report.evaluate_model(load_model(args), utterances, tasks, references, args.compare, args.split_channels)
    print_line(json.dumps(results, indent=2) if args.json else report.format_results(results))


def _score_hypotheses(args: argparse.Namespace) -> None:
    from joint.data.lists import read_lists
    from joint.evaluate import error_rates
    from joint.evaluate.hypotheses import read_hypotheses

    if (
        args.tasks not in (None, "asr")
        or args.split_channels is not None
        or any(
            (args.limit, args.references, args.model, args.vocoder, args.encoder, args.decoder, args.beam, args.compare)
        )
    ):
        raise JointError("--hypotheses runs no model: it accepts only --data, --normalize and --json")
    utterances = read_lists(args.data, need_audio=False)
    hypotheses = read_hypotheses(args.hypotheses, utterances)
    results = error_rates.score_hypotheses(utterances, hypotheses, args.normalize or "spoken")
    print_line(json.dumps(results, indent=2) if args.json else error_rates.format_error_rates(results))


def run_fetch(args: argparse.Namespace) -> None:
    """Download the pretrained encoder, print its directory, and build the ONNX graphs, for offline use."""
    from joint.models.encoders import pretrained
    from joint.runtime.onnx_runtime import OnnxRuntime
    from joint.storage.model_directory import is_bundle, read_encoder_info
    from joint.storage.whisper_checkpoint import fetch_whisper

    runtime, directories = load_model(args).runtime, []
    config, adapter = runtime.info.config, runtime.encoder_directory
    if not is_bundle(runtime.directory):
        if adapter:
            directories.append(fetch_whisper(read_encoder_info(adapter).config.whisper, force_verify=True))
        if config.speech.checkpoint and config.reads_own_encoder(bool(adapter)):
            directories.append(pretrained.fetch_with_vocabulary(config.speech, force_verify=True))
    print_line("\n".join(map(str, directories)) or "this model needs no download")
    if isinstance(runtime, OnnxRuntime):
        runtime.build_graphs()


def run_export(args: argparse.Namespace) -> None:
    """Write an ONNX bundle that needs no download, if it passes a parity check against the model."""
    from joint.data.lists import read_lists
    from joint.data.utterance import sample_evenly
    from joint.export.bundle import export_bundle

    utterances = sample_evenly(read_lists([args.data]), args.limit) if args.data else []
    inputs = list_manifest_inputs([args.data] if args.data else [], utterances)
    check_outputs(args, list_model_files(Path(args.out)), inputs)
    options = {"exact": args.exact, "wer_limit": args.wer_limit, "threads": args.threads}
    options |= {"closed_set": args.closed_set, "overwrite": args.overwrite, "encoder": args.encoder}
    print_line("\n".join(map(str, export_bundle(args.model, args.out, utterances, **options))))
