"""The `stageN.done` files: digests of the options and the inputs with which each stage finished."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from egs.driver.runs import VOCODER_KINDS
from egs.driver.sets import hash_set, list_sets, read_set
from egs.driver.workspace import Workspace
from joint.config import RunConfig, load_config
from joint.config.loading import parse_config
from joint.errors import JointError
from joint.files import write_text
from joint.integrity import compute_digest
from joint.storage.model_directory import MODEL_JSON, VOCODER_JSON
from joint.train.resume.digests import hash_file_sample, hash_model, hash_value
from joint.train.resume.run_identity import hash_referenced_files, normalize_config

LAST_DATA_STAGE = 3  # all configs share the results of the stages up to this one


class StageDigests(msgspec.Struct):
    """The content of a done file."""

    options: str
    inputs: dict[str, str | None]  # by path relative to --workdir; None: missing


def get_done_file(workspace: Workspace, stage: int) -> Path:
    """Return the path of the done file of `stage`, which may not exist."""
    directory = workspace.data if stage <= LAST_DATA_STAGE else workspace.exp
    return directory / "log" / f"stage{stage}.done"


def compute_digests(workspace: Workspace, stage: int) -> StageDigests:
    """Return the digests of the current options and inputs of `stage`."""
    options, corpus = _list_options(workspace, stage), workspace.options.corpus
    if stage == 1:
        archive_digest = hash_file_sample(corpus) if corpus and corpus.is_file() else bool(corpus)
        options = [workspace.options.recipe, archive_digest, workspace.options.url]
    elif stage == 2:
        options = [[name, hash_set(part)] for name, part in sorted(workspace.corpus_parts.items())]
    elif stage in (4, 7):
        options = [workspace.config.model and workspace.config.model.language]
    elif runs := [replace(run, config="") for run in workspace.runs if run.stage == stage]:
        options = [options, *runs]  # `options` holds the content of their configs
    paths = {path.relative_to(workspace.root).as_posix(): path for path in _list_inputs(workspace, stage)}
    return StageDigests(_hash_options(options), {name: _hash_input(path) for name, path in paths.items()})


def write_digests(path: Path, digests: StageDigests) -> None:
    """Write `digests` to the done file `path`."""
    write_text(path, [msgspec.json.encode(digests).decode()])


def read_digests(path: Path) -> StageDigests | None:
    """Read the done file `path`. Return None if it is missing, damaged, or from release 0.5.1."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=StageDigests)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def find_changed_input(workspace: Workspace, stage: int) -> str | None:
    """Return the first input whose content has changed since `stage` finished."""
    stored = read_digests(get_done_file(workspace, stage))
    inputs = stored.inputs if stored else {}
    return next((name for name in inputs if _hash_input(workspace.root / name) != inputs[name]), None)


def migrate_done_file(workspace: Workspace, stage: int, dependencies: Iterable[int], digests: StageDigests) -> None:
    """Write `digests` to a done file of release 0.5.1 if `stage` is finished by that release's rule.

    Such a file holds only the options, so being newer than those of `dependencies` is the only evidence of
    unchanged inputs.
    """
    path = get_done_file(workspace, stage)
    if not path.exists() or read_digests(path):
        return
    try:
        stored_options = msgspec.json.decode(path.read_bytes(), type=list[object] | None)
        same_options = _hash_options(stored_options) == _hash_options(_list_options(workspace, stage))
    except (msgspec.DecodeError, JointError):
        return
    status = path.stat()
    dependency_times = (get_done_file(workspace, dependency).stat().st_mtime_ns for dependency in dependencies)
    if same_options and max(dependency_times, default=0) <= status.st_mtime_ns:
        write_digests(path, digests)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # for the stages not yet migrated


def _list_options(workspace: Workspace, stage: int) -> list[object] | None:
    """Return the options that affect `stage`, in the layout of the done files of release 0.5.1."""
    options = workspace.options
    overrides = {"vocoder": options.vocoder_set, "adapter": options.adapter_set}
    configs = [
        load_config(run.config, [*overrides.get(run.kind, ()), *run.overrides])
        for run in workspace.declared_runs
        if run.stage == stage and run.config and run != workspace.first_joint_run
        if not (run.kind == "baseline" and options.baselines)  # those have the first joint run's config
    ]
    by_stage: dict[int, list[object]] = {
        1: [options.recipe, options.corpus and str(options.corpus.resolve()), options.url],
        5: [*configs, options.minutes],
        6: [workspace.config, configs, options.minutes, options.baselines],
        9: [options.limit, *([compute_digest(options.nisqa)] if options.nisqa else [])],
        11: [*configs, options.minutes],
    }
    return by_stage.get(stage)


def _hash_options(value: object) -> str:
    """Return the digest of `value`, in which a dict is a stored config."""
    if isinstance(value, list):
        return hash_value([_hash_options(item) for item in value])
    if isinstance(value, dict):
        value = parse_config(value)
    if isinstance(value, RunConfig):
        return hash_value([normalize_config(value), hash_referenced_files(value)])
    return hash_value(value)


def _list_inputs(workspace: Workspace, stage: int) -> list[Path]:
    """Return the data directories, models and files that `stage` reads."""
    data = workspace.data
    if stage <= LAST_DATA_STAGE:
        return list_sets(data / "corpus") if stage == LAST_DATA_STAGE else []
    sets, models, vocoders = list_sets(data), workspace.scored_models, workspace.list_run_directories(*VOCODER_KINDS)
    train, valid = data / "train", data / "valid"
    manifests = [data / name for run in workspace.runs if run.stage == stage for name in run.manifests]
    test_sets = [path for path in sets if path.name.startswith("test")]
    hypotheses = sorted(path for model in models for path in model.glob("decode/*.txt"))
    has_finetuning = bool(workspace.list_run_directories("vocoder_finetune"))
    return {
        4: sets,
        5: [valid, *manifests],
        6: [valid, *manifests, *(workspace.list_run_directories("vocoder") if has_finetuning else ())],
        7: [train],
        8: [valid, *test_sets, *models, workspace.lm],
        9: [*sets, data / "pairs", *models, *vocoders, *hypotheses],
        10: [workspace.joint_model, *vocoders, workspace.lm],
        11: [valid, *manifests, workspace.packed_model],
        12: [valid, workspace.packed_model, workspace.list_run_directories("distillation", "adapter")[-1]],
    }[stage]


def _hash_input(path: Path) -> str | None:
    if (path / MODEL_JSON).exists() or (path / VOCODER_JSON).exists():
        return hash_model(path, with_adapters=True)
    if (path / "wav.scp").exists():
        return hash_set(read_set(path))
    return compute_digest(path) if path.is_file() else None
