"""A recipe's list of training runs: read from `--runs`, and edited by the `--*_config` options."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from joint.config import list_presets
from joint.errors import JointError

# In the order of execution.
RunKind = Literal[
    "vocoder",
    "speaker",
    "ensemble_member",
    "ensemble",
    "speaker_replacement",
    "joint",
    "baseline",
    "vocoder_finetune",
    "distillation",
    "adapter",
]
MERGE_KINDS = ("ensemble", "speaker_replacement")  # these combine earlier runs, and train nothing
SPEAKER_KINDS, VOCODER_KINDS = ("speaker", "ensemble_member", *MERGE_KINDS), ("vocoder", "vocoder_finetune")
SPEAKER_SETS = ("train", "speaker_extra")
ADAPTER_SETS = (*SPEAKER_SETS, "asr_extra")
OPTIONAL_MANIFESTS = ("asr_extra", "speaker_many")  # sets that are read from files of the same name
OPTIONAL_SETS = ("speaker_extra", *OPTIONAL_MANIFESTS)  # skipped if the corpus lacks them
PACKED_MODEL = "model"
BASELINES = {"asr_only": "[asr]", "tts_only": "[speaker, tts]"}  # run name -> `model.tasks`
_RESERVED_NAMES = (PACKED_MODEL, "bundle", "lm", "log", "manifests")  # the other directories in exp/CONFIG


class Run(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of the list. `init`, `mels_from` and `members` are names of earlier runs."""

    name: Annotated[str, msgspec.Meta(pattern=r"^\w[\w-]*\Z")]  # its directory in exp/CONFIG
    kind: RunKind
    config: str = ""  # a preset or a file
    init: str | None = None
    manifests: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = ("train",)  # sets in data/
    overrides: tuple[str, ...] = msgspec.field(default=(), name="set")  # KEY=VALUE
    mels_from: str | None = None  # the model whose predicted mels a vocoder also trains on
    members: tuple[str, ...] = ()  # the speaker heads that are added to that of `init`, or the one that replaces it

    @property
    def stage(self) -> int:
        """The stage that executes this run."""
        return {"vocoder": 5, "distillation": 11, "adapter": 11}.get(self.kind, 6)


def build_runs(options: argparse.Namespace) -> list[Run]:
    """Return the runs of `options.runs`, edited by the other `options`, in the order of execution.

    A vocoder without a config is left to the caller.
    """
    declared = _read_runs(options.runs) if options.runs else []
    groups = {kind: [run for run in declared if run.kind == kind] for kind in get_args(RunKind)}
    for kind, config in (("vocoder", options.vocoder_config), ("joint", options.config)):
        first, *others = groups[kind] or [Run(kind, kind)]  # type: ignore[arg-type]
        groups[kind] = [replace(first, config=config or first.config), *others]
    if options.speaker_config is not None or options.panel_config is not None:
        _edit_speaker_runs(groups, options.speaker_config, options.panel_config)
    first_joint, last_joint = groups["joint"][0], groups["joint"][-1]
    if not first_joint.config:
        raise JointError("give --config, or --runs with a run of kind joint")
    if options.voices_config is not None:
        first_joint = replace(first_joint, name="joint1" if options.voices_config else "joint")
        names = _number_all_but_last("joint", 1 + len(options.voices_config))[1:]
        groups["joint"] = [first_joint, *_chain_runs("joint", names, options.voices_config, first_joint.name)]
        groups["vocoder_finetune"] = [
            replace(run, mels_from="joint") if run.mels_from == last_joint.name else run
            for run in groups["vocoder_finetune"]
        ]
    if options.baselines:
        groups["baseline"] = [
            replace(first_joint, name=name, kind="baseline", overrides=(*first_joint.overrides, f"model.tasks={tasks}"))
            for name, tasks in BASELINES.items()
        ]
    if (configs := options.sharpen_config) is not None:
        names, init = _number_all("vocoder", 1 + len(configs))[1:], groups["vocoder"][-1].name
        mels_from = groups["joint"][-1].name
        groups["vocoder_finetune"] = _chain_runs("vocoder_finetune", names, configs, init, mels_from=mels_from)
    if options.front_end_config or not groups["distillation"]:
        configs = options.front_end_config or ["front_end"]
        groups["distillation"] = _chain_runs(
            "distillation", _number_all_but_last("fast", len(configs)), configs, PACKED_MODEL
        )
    if (configs := options.adapter_config) is not None:
        names, init = _number_all("adapter", len(configs)), groups["distillation"][-1].name
        groups["adapter"] = _chain_runs("adapter", names, configs, init, manifests=ADAPTER_SETS)
    runs = [run for group in groups.values() for run in group]
    _validate_runs(runs)
    return runs


def _read_runs(path: Path) -> list[Run]:
    """Read the YAML list at `path`. A config that is not a preset is relative to that file."""
    try:
        runs = msgspec.yaml.decode(path.read_bytes(), type=list[Run])
    except msgspec.DecodeError as error:
        raise JointError(f"--runs {path}: {' '.join(str(error).split())}") from None
    not_files = ("", *list_presets())
    return [run if run.config in not_files else replace(run, config=str(path.parent / run.config)) for run in runs]


def _edit_speaker_runs(
    groups: dict[str, list[Run]], speaker_configs: Sequence[str] | None, member_configs: Sequence[str] | None
) -> None:
    """Replace the runs whose configs are not None, and relink the ensemble and the first joint run."""
    if speaker_configs is not None:
        names = _number_all("speaker", len(speaker_configs))
        groups["speaker"] = _chain_runs("speaker", names, speaker_configs, None, manifests=SPEAKER_SETS)
    if member_configs is not None:
        groups["ensemble_member"] = [
            Run(f"panel{index}", "ensemble_member", config, manifests=SPEAKER_SETS)
            for index, config in enumerate(member_configs, 1)
        ]
    init = groups["speaker"][-1].name if groups["speaker"] else None
    groups["speaker_replacement"] = []
    members = tuple(run.name for run in groups["ensemble_member"])
    groups["ensemble"] = [Run("speakers", "ensemble", init=init, members=members)] if init and members else []
    groups["joint"][0] = replace(groups["joint"][0], init="speakers" if groups["ensemble"] else init)


def _chain_runs(kind: RunKind, names: list[str], configs: Sequence[str], init: str | None, **fields: Any) -> list[Run]:
    """Return a run per config. The first starts from `init`, and each other from the previous one."""
    rows = zip(names, configs, [init, *names], strict=False)
    return [Run(name, kind, config, previous, **fields) for name, config, previous in rows]


def _number_all(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(1, count + 1)]


def _number_all_but_last(prefix: str, count: int) -> list[str]:
    return [*_number_all(prefix, count - 1), prefix]


def _validate_runs(runs: Sequence[Run]) -> None:
    earlier: list[str | None] = [None]
    for run in runs:
        if run.name in (*earlier, *_RESERVED_NAMES):
            raise JointError(f"run {run.name}: the name is already used, or is one of {_RESERVED_NAMES}")
        if run.kind in MERGE_KINDS and not (run.init and run.members):
            raise JointError(f"run {run.name}: kind={run.kind} requires `init` and `members`")
        if run.kind == "speaker_replacement" and len(run.members) > 1:
            raise JointError(f"run {run.name}: kind={run.kind} takes one of `members`, not {len(run.members)}")
        if not run.config and run.kind not in (*MERGE_KINDS, "vocoder"):
            raise JointError(f"run {run.name}: kind={run.kind} requires `config`")
        if run.kind == "adapter" and not run.init:
            raise JointError(f"run {run.name}: kind=adapter requires `init`")
        for source in (run.init, run.mels_from, *run.members):
            if source not in earlier and (source, run.stage) != (PACKED_MODEL, 11):
                raise JointError(f"run {run.name}: {source!r} is not the name of an earlier run")
        earlier.append(run.name)
