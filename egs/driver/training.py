"""Stages 5 to 7 and 11: the list of training runs, and the n-gram language model."""

import json
import logging
import shlex
import subprocess
import sys
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from egs.driver.runs import OPTIONAL_SETS, PACKED_MODEL, SPEAKER_KINDS, SPEAKER_SETS, VOCODER_KINDS, Run
from egs.driver.workspace import Workspace
from joint.config import load_config
from joint.data.lists import read_lists, write_manifest
from joint.errors import JointError
from joint.files import write_text
from joint.integrity import compute_digest
from joint.models.encoders.pretrained import fetch_checkpoint
from joint.storage.model_directory import MODEL_WEIGHTS, list_vocoder_directories, read_model_info
from joint.storage.whisper_checkpoint import is_whisper_checkpoint
from joint.text.ngram import generate_arpa_lines
from joint.train.checkpoint import CHECKPOINT
from joint.train.panel import join_panel
from joint.train.resume.digests import hash_model, hash_utterances
from joint.train.resume.run_directory import RUN_JSON, RunRecord, read_run_record, write_run_record
from joint.train.resume.run_identity import INIT, MELS_FROM, TRAIN, VALID, RunIdentity
from joint.train.run import load_run_inputs
from joint.train.speaker_head import replace_speaker_head

log = logging.getLogger(__name__)


def train_vocoder(workspace: Workspace) -> None:
    """Train the vocoder, if the model has the TTS task."""
    _execute_runs(workspace, stage=5)


def train_models(workspace: Workspace) -> None:
    """Train the speaker heads, the joint model and its baselines, and fine-tune the vocoder."""
    _execute_runs(workspace, stage=6)


def build_language_model(workspace: Workspace) -> None:
    """Build a 4-gram language model from the training text only."""
    transcripts = (workspace.language.normalize_transcript(u.text) for u in workspace.sets["train"])
    write_text(workspace.lm, generate_arpa_lines(transcripts))


def train_encoders(workspace: Workspace) -> None:
    """Distil and prune a frozen wav2vec2 or HuBERT encoder, and train the adapters of Whisper encoders."""
    speech, skipped_names = read_model_info(workspace.packed_model).config.speech, set()
    if not (speech.frozen and speech.layers) or is_whisper_checkpoint(fetch_checkpoint(speech)):
        log.info("this model has no frozen wav2vec2 or HuBERT encoder to distil")
        skipped_names = {run.name for run in workspace.runs if run.kind == "distillation"}
    _execute_runs(workspace, 11, skipped_names)


def _execute_runs(workspace: Workspace, stage: int, skipped_names: Collection[str] = ()) -> None:
    """Execute the runs of `stage`. The packed model replaces an `init` in `skipped_names`."""
    for run in (run for run in workspace.runs if run.stage == stage and run.name not in skipped_names):
        run = replace(run, init=PACKED_MODEL) if run.init in skipped_names else run
        directory, init = workspace.exp / run.name, workspace.exp / run.init if run.init else None
        if init and run.kind == "ensemble":
            join_panel(init, [workspace.exp / name for name in run.members], directory)
        elif init and run.kind == "speaker_replacement":
            replace_speaker_head(init, workspace.exp / run.members[0], directory)
        else:
            _train_run(workspace, run, directory, init)


def _list_overrides(workspace: Workspace, run: Run) -> list[str]:
    """Return the `--set` values of `run`. Later ones take precedence."""
    options, overrides = workspace.options, [workspace.cache_override]
    if options.ngpu:
        overrides.append(f"data.workers={max(options.nj // options.ngpu, 1)}")
    if run.mels_from:
        overrides.append(f"data.mels_from={json.dumps(str(workspace.exp / run.mels_from), ensure_ascii=False)}")
    if run.kind in VOCODER_KINDS:
        overrides += options.vocoder_set
    elif run.kind in SPEAKER_KINDS:
        overrides += [f"model={msgspec.json.encode(workspace.config.model).decode()}", "model.tasks=[speaker]"]
    elif run.kind == "adapter":
        overrides += options.adapter_set
    elif run.kind != "distillation":
        overrides += options.set
    return [*overrides, *run.overrides]


def _prepare_manifests(workspace: Workspace, names: Sequence[str], with_extra_fields: bool) -> list[Path]:
    """Return the Kaldi directories of the sets `names`, or JSON Lines copies `with_extra_fields`."""
    names = [name for name in names if name not in OPTIONAL_SETS or name in workspace.sets]
    if unknown := [name for name in names if name not in workspace.sets or name in workspace.test_sets]:
        raise JointError(f"`manifests` has {unknown[0]!r}, which is a test set or is not in {workspace.data / 'sets'}")
    if not with_extra_fields:
        return [workspace.data / name for name in names]
    paths = [workspace.exp / "manifests" / f"{name}.jsonl" for name in names]
    for path in paths:
        write_manifest(path, workspace.sets[path.stem])
    return paths


def _train_run(workspace: Workspace, run: Run, directory: Path, init: Path | None) -> None:
    """Train or resume `run` in a subprocess, unless `directory` holds it finished."""
    options, overrides = workspace.options, _list_overrides(workspace, run)
    with_extra_fields = bool(workspace.config.extra_fields or load_config(run.config, overrides).extra_fields)
    valid, *manifests = _prepare_manifests(workspace, ["valid", *run.manifests], with_extra_fields)
    if stored := read_run_record(directory):
        identity = load_run_inputs(run.config, overrides, manifests, valid, init)[0]
        if _has_outdated_source(stored, identity, directory, init):
            _archive_run(directory)
        elif stored.finished and not stored.identity.find_differences(identity):
            log.info("%s is already trained", directory)
            return
    launcher = []
    if (options.ngpu or 0) > 1 or options.torchrun:
        node_arguments = shlex.split(options.torchrun) or ["--standalone"]
        launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={options.ngpu or 1}", *node_arguments]
    flags = {"config": run.config, "valid": valid, "out": directory, "init": init}
    flags |= {"minutes": options.minutes, "device": workspace.device}
    command = [sys.executable, *launcher, "-m", "joint", "train", "--train", *map(str, manifests)]
    command += [f"--{flag}={value}" for flag, value in flags.items() if value]
    command += [f"--set={override}" for override in overrides] + [f"--plugin={name}" for name in options.plugin]
    if status := _run_logged_command(command):
        raise JointError(f"training {run.name} failed with status {status}")


def _run_logged_command(command: list[str]) -> int:
    """Run `command`, copy its standard error to this process's and to the log, and return its exit status."""
    log.info("%s", shlex.join(command))
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr
        pending = b""
        try:
            while chunk := process.stderr.read1():  # type: ignore[attr-defined]
                sys.stderr.write(chunk.decode(errors="replace"))
                sys.stderr.flush()
                *lines, pending = (pending + chunk).split(b"\n")
                pending = pending.rpartition(b"\r")[2]  # only the last state of a progress bar is logged
                for line in lines:
                    log.debug("%s", line.rstrip().rpartition(b"\r")[2].decode(errors="replace"))
        except SystemExit:  # SIGTERM or SIGHUP; leaving the block waits for the process
            process.terminate()
            raise
    return process.returncode


def migrate_runs(workspace: Workspace) -> None:
    """Record the current data digests for each run of release 0.5.1, before a stage can change the data."""
    data = workspace.data
    for directory in (path.parent for path in workspace.root.glob(f"exp/*/*/{CHECKPOINT}")):
        if (directory / RUN_JSON).exists():
            continue
        names = SPEAKER_SETS if directory.name.startswith(("speaker", "panel")) else ("train",)
        try:
            record = read_run_record(directory)
            inputs: dict[str, str | None] = {
                TRAIN: hash_utterances(read_lists(data / name for name in names if (data / name).exists())),
                VALID: hash_utterances(read_lists([data / "valid"])),
            }
        except JointError:  # retried before the next stage, when moved audio has its new paths
            continue
        if record:
            write_run_record(directory, replace(record, identity=replace(record.identity, inputs=inputs)))


def _has_outdated_source(stored: RunRecord, identity: RunIdentity, directory: Path, init: Path | None) -> bool:
    """Whether the run in `directory` derives from weights that an earlier run of the recipe has replaced."""
    if init and identity.config.front_end and INIT not in stored.identity.inputs:
        # A run of release 0.5.1 has no digest of --init, but it holds copies of these files.
        return (directory / MODEL_WEIGHTS).exists() and _hash_copies(directory) != _hash_copies(init)
    differences = stored.identity.find_differences(identity)
    return INIT in differences or (stored.finished and MELS_FROM in differences)


def _hash_copies(directory: Path) -> list[str]:
    return [compute_digest(directory / MODEL_WEIGHTS), *map(hash_model, list_vocoder_directories(directory).values())]


def _archive_run(directory: Path) -> None:
    candidates = (directory.with_name(f"{directory.name}.outdated{index}") for index in count(1))
    target = directory.rename(next(path for path in candidates if not path.exists()))
    log.info("%s derives from weights that have changed: it is kept as %s", directory, target.name)
