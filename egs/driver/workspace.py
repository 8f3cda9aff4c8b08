"""A recipe's options, and the paths and runs that follow from them."""

import argparse
import json
import os
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from egs.driver.runs import PACKED_MODEL, SPEAKER_KINDS, VOCODER_KINDS, Run, build_runs
from egs.driver.sets import Sets, read_sets
from egs.driver.splits import CORPORA
from joint.cli.command import CommandParser
from joint.cli.options import add_plugin_option, parse_positive_float, parse_positive_int
from joint.config import load_config
from joint.errors import JointError
from joint.evaluate.mos import MosPredictor, NisqaTts, load_mos_predictor
from joint.storage.model_directory import DRAFT_DIRECTORY, read_vocoder_info
from joint.text.languages import get_language


def build_parser() -> CommandParser:
    """Return the parser of the recipe's name and options."""
    parser = CommandParser(prog="run.sh", description="Prepare a corpus, train, decode, score and pack.")
    add, config = parser.add_argument, "NAME|FILE"
    add("recipe", choices=CORPORA, help=argparse.SUPPRESS)
    add("--corpus", type=Path, metavar="DIR", help="a local copy, as a directory or an archive (default: download)")
    add("--url", help="download this archive instead of the published ones; requires --checksum")
    add("--checksum", metavar="sha256:HEX")
    add("--workdir", type=Path, required=True, metavar="DIR", help="parent directory of data/, dump/ and exp/")
    add("--runs", type=Path, metavar="FILE", help="YAML list of training runs, which the --*config options edit")
    add("--config", metavar=config, help="config of the first joint run")
    add("--vocoder_config", metavar=config, help="config of the first vocoder run (default: a preset for --config)")
    add("--sharpen_config", nargs="*", metavar=config, help="fine-tune the vocoder on the joint model's mels")
    add("--speaker_config", nargs="*", metavar=config, help="train the speaker head before the joint model")
    add("--panel_config", nargs="*", metavar=config, help="add one speaker head per config to an ensemble")
    add("--voices_config", nargs="*", metavar=config, help="fine-tune the joint model")
    add("--front_end_config", nargs="+", metavar=config, help="distillation runs (default: front_end)")
    add("--adapter_config", nargs="*", metavar=config, help="add one Whisper encoder per config, in stage 11")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting of the joint runs")
    add("--vocoder_set", action="append", default=[], metavar="KEY=VALUE", help="likewise for the vocoder runs")
    add("--adapter_set", action="append", default=[], metavar="KEY=VALUE", help="likewise for the adapter runs")
    add("--minutes", type=parse_positive_float, metavar="N", help="time limit of each training run")
    add("--baselines", action="store_true", help="also train the baselines: ASR alone, and TTS with speaker")
    add("--limit", type=parse_positive_int, metavar="N", help="synthesise N utterances of each test set (default: all)")
    add("--nisqa", type=Path, metavar="FILE", help="nisqa_tts.tar, to report NISQA instead of Distill-MOS")
    add("--stage", type=int, default=1, metavar="N", help="first stage (default: 1)")
    add("--stop_stage", type=int, default=10, metavar="N", help="last stage (default: 10); 12 also distils and exports")
    add("--ngpu", type=int, metavar="N", help="GPUs on this node; 0 for the CPU (default: one if available)")
    add("--nj", type=parse_positive_int, default=min(os.cpu_count() or 1, 8), metavar="N", help="audio processes")
    add("--torchrun", default="", metavar="ARGS", help="additional torchrun arguments, such as those for several nodes")
    add_plugin_option(parser)
    return parser


class Workspace:
    """The directories, model config and training runs that `options` define."""

    def __init__(self, options: argparse.Namespace) -> None:
        if bool(options.url) != bool(options.checksum):
            raise JointError("--url and --checksum must be given together")
        if options.nisqa:
            NisqaTts(options.nisqa)  # invalid weights must fail before training, not in stage 9
        self.options, self.corpus, self.root = options, CORPORA[options.recipe], options.workdir.resolve()
        self.data, self.dump, self.downloads = (self.root / name for name in ("data", "dump", "downloads"))
        corpus = options.corpus and options.corpus.resolve()
        if corpus and any(map(corpus.is_relative_to, (self.data / "corpus", self.root / "exp"))):
            raise JointError(f"--corpus {options.corpus} is in a directory that the recipe writes: move it")
        self.device = None if options.ngpu is None else "cuda" if options.ngpu else "cpu"
        self.cache_override = f"data.cache={json.dumps(str(self.dump), ensure_ascii=False)}"

        runs = build_runs(options)
        self.first_joint_run, *_ = joint_runs = [run for run in runs if run.kind == "joint"]
        config_name = self.first_joint_run.config
        self.config = load_config(config_name, [self.cache_override, *options.set, *self.first_joint_run.overrides])
        if (model := self.config.model) is None:
            raise JointError(f"--config {config_name} has no `model` section")
        self.language, self.has_tts = get_language(model.language), "tts" in model.tasks
        self.exp = self.root / "exp" / Path(config_name).stem
        self.joint_model, self.packed_model = self.exp / joint_runs[-1].name, self.exp / PACKED_MODEL
        self.lm = self.exp / "lm" / "4gram.arpa"

        preset = "melgan" if not model.decoder.pitch else "source_filter" if model.speech.frozen else "tiny_vocoder"
        self.declared_runs = [replace(run, config=run.config or preset) if run.stage == 5 else run for run in runs]
        skipped_kinds: set[str] = set() if self.has_tts else set(VOCODER_KINDS)
        if not model.speaker.mel:  # a speaker head on the speech encoder trains with the joint model
            skipped_kinds.update(SPEAKER_KINDS)
        if not any(run.kind == "ensemble" for run in runs):
            skipped_kinds.add("ensemble_member")
        skipped_names = {run.name for run in runs if run.kind in skipped_kinds}
        self.runs: list[Run] = [
            replace(run, init=None) if run.init in skipped_names else run
            for run in self.declared_runs
            if run.name not in skipped_names
        ]

    @property
    def corpus_directory(self) -> Path:
        """`--corpus` if that is a directory, and otherwise the directory that stage 1 unpacks into."""
        local_copy: Path | None = self.options.corpus
        return local_copy if local_copy and local_copy.is_dir() else self.downloads / "corpus"

    @cached_property
    def corpus_parts(self) -> Sets:
        """The corpus before splitting. Requires stage 1."""
        return self.corpus.read(self.corpus_directory, self.downloads / "unpacked")

    @cached_property
    def sets(self) -> Sets:
        """The sets that stage 3 wrote."""
        return read_sets(self.data)

    @property
    def test_sets(self) -> Sets:
        """The sets whose names start with `test`."""
        return {name: utterances for name, utterances in self.sets.items() if name.startswith("test")}

    @property
    def scored_models(self) -> list[Path]:
        """The directories of the last joint run and of the baselines."""
        return [self.joint_model, *self.list_run_directories("baseline")]

    @cached_property
    def mos_predictor(self) -> MosPredictor | None:
        """NISQA with `--nisqa`, and otherwise Distill-MOS if that is installed."""
        return load_mos_predictor(self.options.nisqa)

    def list_run_directories(self, *kinds: str) -> list[Path]:
        """Return the directory of each run of `kinds`, in the order of execution."""
        return [self.exp / run.name for run in self.runs if run.kind in kinds]

    def select_vocoders(self) -> dict[str, Path]:
        """Return the last run of each vocoder architecture, by its name in a model. The first is the default."""
        vocoders = {}
        for directory in self.list_run_directories(*VOCODER_KINDS):
            if (directory / DRAFT_DIRECTORY).is_dir():
                vocoders["source-filter"] = directory / DRAFT_DIRECTORY
            vocoders["melgan" if read_vocoder_info(directory).config.melgan else "source-filter"] = directory
        return vocoders
