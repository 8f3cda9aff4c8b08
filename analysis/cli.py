"""The `joint-analyze` command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joint import __version__
from joint.cli.command import CommandParser, Handler, add_command, run_command
from joint.cli.console import print_line
from joint.cli.models import add_train_options
from joint.cli.options import add_model_options, load_model, parse_finite_float, parse_positive_int
from joint.cli.outputs import add_overwrite_option, check_outputs, list_manifest_inputs
from joint.errors import JointError

if TYPE_CHECKING:
    from joint.data.utterance import Utterance


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv`), and return its exit status."""
    return run_command(_build_parser(), argv, ("joint", "analysis"))


def run_gradients(args: argparse.Namespace) -> None:
    """Compare the tasks' gradients in the shared layers of a model, or of a run's checkpoint."""
    utterances = _prepare_analysis(args)
    from analysis.gradients import gradients

    options = _select_options(args, "batches", "best", "config", "overrides", "device")
    print_line(gradients(utterances, args.model, **options).save(args.out, args.overwrite))


def run_embeddings(args: argparse.Namespace) -> None:
    """Project and score the speaker embeddings, and the speech and text frames of the shared space."""
    utterances = _prepare_analysis(args)
    from analysis.embeddings import embeddings

    options = _select_options(args, "speaker_utterances", "frame_utterances", "points")
    print_line(embeddings(utterances, load_model(args), **options).save(args.out, args.overwrite))


def run_alignments(args: argparse.Namespace) -> None:
    """Plot the soft and hard alignments above the mel spectrogram."""
    utterances = _prepare_analysis(args)
    from analysis.alignments import alignments

    options = _select_options(args, "limit", "seconds", "device")
    print_line(alignments(utterances, args.model, **options).save(args.out, args.overwrite))


def run_training(args: argparse.Namespace) -> None:
    """Run `joint train`, and periodically write a gradient conflict report to analysis/ in --out."""
    from analysis.gradients import GradientWatch
    from analysis.report import list_report_files
    from joint.train.run import train

    watch = GradientWatch(Path(args.out) / "analysis", args.every, **_select_options(args, "batches"))
    inputs = list_manifest_inputs([*args.train, args.valid], [])
    check_outputs(args, list_report_files(watch.output_directory, "gradients"), inputs)
    watch.check_existing_report(args.overwrite)
    options = _select_options(args, "init", "minutes", "device", "threads")
    train(args.config, args.train, args.valid, args.out, overrides=args.set, callbacks=[watch], **options)
    if watch.html_path:
        print_line(watch.html_path)


def run_comparison(args: argparse.Namespace) -> None:
    """Compare the curves, final metrics and settings of training runs."""
    from analysis.compare import compare

    print_line(compare(args.runs).save(args.out, args.overwrite))


def _build_parser() -> CommandParser:
    root = CommandParser(prog="joint-analyze", description="Analyze a joint model. Each command writes a report.")
    root.add_argument("--version", action="version", version=f"joint {__version__}")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    parser = _add_analysis_command(commands, "gradients", run_gradients)
    _add_count_option(parser, "--batches", "batches to measure (default: 16)")
    add_option = parser.add_argument
    add_option("--best", action="store_true", help="use a run's best weights, not its checkpoint")
    add_option("--config", metavar="NAME|FILE", help="source of the loss weights (default: the run's, or base)")
    add_option("--set", action="append", dest="overrides", metavar="KEY=VALUE", help="such as data.batch_seconds=16")

    parser = _add_analysis_command(commands, "embeddings", run_embeddings)
    _add_count_option(parser, "--speaker-utterances", "utterances for the speaker embeddings (default: 2000)")
    _add_count_option(parser, "--frame-utterances", "utterances for the shared space, far slower (default: 48)")
    _add_count_option(parser, "--points", "frames in the projections of the shared space (default: 2000)")

    parser = _add_analysis_command(commands, "alignments", run_alignments)
    _add_count_option(parser, "--limit", "utterances, evenly spaced in the manifests (default: 8)")
    parser.add_argument("--seconds", type=parse_finite_float, metavar="N", help="duration of each plot (default: 5)")

    parser = add_command(commands, "train", run_training)
    _add_count_option(parser, "--every", "steps between measurements (default: 250)", 250)
    _add_count_option(parser, "--batches", "batches per measurement (default: 8)")
    add_train_options(parser)
    add_overwrite_option(parser)

    parser = add_command(commands, "compare", run_comparison)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the --out directory of a run, finished or not")
    _add_output_options(parser)
    return root


def _add_analysis_command(commands: Any, name: str, handler: Handler) -> argparse.ArgumentParser:
    parser = add_command(commands, name, handler)
    parser.set_defaults(report_name=name)
    parser.add_argument("--data", required=True, nargs="+", action="extend", metavar="MANIFEST", help="concatenated")
    _add_output_options(parser)
    runs_inference = handler is run_embeddings
    add_model_options(parser, with_encoder=runs_inference, with_runtime=runs_inference)
    return parser


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="output directory of the CSV, PNG and HTML files")
    add_overwrite_option(parser)


def _add_count_option(parser: argparse.ArgumentParser, flag: str, help_text: str, default: int | None = None) -> None:
    parser.add_argument(flag, type=parse_positive_int, default=default, metavar="N", help=help_text)


def _select_options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Omit unset options, so that the called function's defaults apply."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _prepare_analysis(args: argparse.Namespace) -> "list[Utterance]":
    """Read the manifests, create `--out` so that a bad path fails early, and apply `--threads`."""
    from analysis.report import list_report_files
    from joint.data.lists import read_lists

    utterances = read_lists(args.data, need_speaker=args.report_name != "alignments")
    report_files = list_report_files(Path(args.out), args.report_name)
    check_outputs(args, report_files, list_manifest_inputs(args.data, utterances))
    try:
        Path(args.out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JointError(f"{args.out}: cannot create this directory: {error.strerror}") from None
    if args.threads:
        import sklearn  # noqa: F401  (the limit applies only to loaded libraries)
        import torch
        from threadpoolctl import threadpool_limits

        torch.set_num_threads(args.threads)
        threadpool_limits(args.threads)
    return utterances
