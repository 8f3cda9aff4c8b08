"""The command line of the multitask study."""

import argparse
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from egs.driver.splits import CORPORA
from egs.multitask import memory, report, study
from egs.multitask.runs import Experiment
from joint.cli.command import CommandParser, run_command
from joint.cli.console import print_line
from joint.cli.options import add_plugin_option, parse_positive_int
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import sample_evenly
from joint.errors import JointError
from joint.plugins import import_plugins

DEFAULT_PARTS = ("an4", "base", "memory")
_STUDIES = {  # by part: its corpus and its study
    "an4": ("an4", study.run_an4_study),
    "architecture": ("an4", study.run_architecture_study),
    "base": ("base", study.run_base_study),
}
_BASE_TEST_UTTERANCES = 250


def main(argv: Sequence[str] | None = None) -> int:
    """Run the study with the options `argv` (default: `sys.argv`), and return the exit status."""
    parser = CommandParser(prog="run.sh", description="Compare joint models with single-task baselines.")
    parser.set_defaults(handler=_run_parts)
    add = parser.add_argument
    add("--corpus", type=Path, required=True, metavar="DIR", help="directory of the manifests")
    add("--workdir", type=Path, required=True, metavar="DIR", help="parent directory of dump/ and exp/")
    add("--parts", nargs="+", choices=[*_STUDIES, "memory"], default=DEFAULT_PARTS)
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting of every run")
    add("--joint_set", action="append", default=[], metavar="KEY=VALUE", help="the same, but not for the baselines")
    add("--nj", type=parse_positive_int, default=1, metavar="N", help="parallel runs, each on one core")
    add_plugin_option(parser)
    return run_command(parser, argv, ("egs",))


def _run_parts(options: argparse.Namespace) -> None:
    for part in options.parts:
        print_line(_run_part(part, options).read_text("utf-8"))


def _run_part(part: str, options: argparse.Namespace) -> Path:
    """Return the path of the part's RESULTS.md."""
    workdir = options.workdir.resolve()
    directory = workdir / "exp" / part
    if part == "memory":
        utterance = read_lists([options.corpus / "valid.jsonl"])[0]
        return report.write_sizes(directory, memory.measure_sizes(directory, utterance))
    if options.corpus.resolve().is_relative_to(directory):
        raise JointError(f"--corpus {options.corpus} is in {directory}, which the study writes: move it")
    corpus_name, run_study = _STUDIES[part]
    corpus, init = CORPORA[corpus_name], None
    splits = corpus.split(corpus.read(options.corpus, directory))
    splits["test"] = splits["test_unseen"]
    if part == "base":
        splits["test"] = sample_evenly(splits["test"], _BASE_TEST_UTTERANCES)
        modules = ("speaker", "voice_head", "aligner")
        init = memory.extract_shipped_modules(directory / "start", ("speaker", "tts"), modules)
    for name in ("train", "valid", "test"):
        write_manifest(directory / f"{name}.jsonl", splits[name])
    overrides = (f"data.cache={json.dumps(str(workdir / 'dump'), ensure_ascii=False)}", *options.set)
    experiment = Experiment(Path(__file__).with_name(f"{part}.yaml"), directory, overrides, init, options.joint_set)
    with ProcessPoolExecutor(options.nj, get_context("spawn"), import_plugins, (options.plugin,)) as pool:
        return report.write_results(directory, run_study(pool, experiment))


if __name__ == "__main__":
    sys.exit(main())
