"""A run directory's `run.json` and `config.yaml`, and which commands may write to the directory."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from joint.config import RunConfig, load_config
from joint.config.loading import list_config_files, parse_config
from joint.errors import JointError
from joint.files import write_atomically
from joint.storage import model_directory
from joint.storage.model_directory import CHARACTER_NGRAM, DRAFT_DIRECTORY, VOCODERS_DIRECTORY, WEIGHT_FILES
from joint.train.checkpoint import CHECKPOINT, DISCRIMINATOR_WEIGHTS, read_trainer_state
from joint.train.metrics_logger import HISTORY
from joint.train.resume.run_identity import RunIdentity

FORMAT = 1
RUN_JSON, CONFIG = "run.json", "config.yaml"
_MODEL_FILES = (*WEIGHT_FILES, model_directory.MODEL_JSON, model_directory.VOCODER_JSON, model_directory.BUNDLE_JSON)
_AUXILIARY_OUTPUTS = (CHARACTER_NGRAM, VOCODERS_DIRECTORY, model_directory.ENCODERS_DIRECTORY, DRAFT_DIRECTORY)
_OTHER_OUTPUTS = (CONFIG, HISTORY, CHECKPOINT, DISCRIMINATOR_WEIGHTS, *_AUXILIARY_OUTPUTS)


class RunRecord(msgspec.Struct, frozen=True):
    """The content of a run's `run.json`."""

    identity: RunIdentity
    finished: bool = False
    owns_config_file: bool = True  # False: config.yaml is the user's


class _RunJson(msgspec.Struct, kw_only=True):
    format: int
    digest: str  # for the user; runs are compared by `inputs` and `config`
    finished: bool
    owns_config_file: bool
    inputs: dict[str, str | None]
    config: dict[str, Any]


def read_run_record(directory: Path) -> RunRecord | None:
    """Return the record of the run in `directory`, if any. For release 0.5.1, it has no input digests."""
    path = directory / RUN_JSON
    if path.exists():
        stored = _read_run_json(path)
        identity = RunIdentity(parse_config(stored.config, source=str(path)), stored.inputs)
        return RunRecord(identity, stored.finished, stored.owns_config_file)
    has_checkpoint = (directory / CHECKPOINT).exists()
    if not (_is_generated(directory / CONFIG) or (has_checkpoint and (directory / CONFIG).exists())):
        return None
    config, finished = load_config(str(directory / CONFIG)), False
    if has_checkpoint:
        state = read_trainer_state(directory / CHECKPOINT)
        finished = state.is_finished(config.train.steps or math.inf, config.train.patience)
    return RunRecord(identity=RunIdentity(config), finished=finished)


def write_run_record(directory: Path, record: RunRecord) -> None:
    """Write `record` as `run.json` in `directory`."""
    stored = _RunJson(
        format=FORMAT,
        digest=record.identity.digest,
        finished=record.finished,
        owns_config_file=record.owns_config_file,
        inputs=record.identity.inputs,
        config=msgspec.to_builtins(record.identity.config),
    )
    model_directory.write_json(directory / RUN_JSON, stored)


def read_run_config(directory: Path) -> RunConfig:
    """Return the resolved settings of the run in `directory`. Its config.yaml may be the user's own file."""
    if record := read_run_record(directory):
        return record.identity.config
    raise JointError(f"{directory}: not a run directory: it has no {RUN_JSON}")


def read_stored_settings(directory: Path) -> tuple[dict[str, Any], dict[str, str | None]]:
    """Return the settings and input digests of the run in `directory`, unvalidated, so without its plugins."""
    if (directory / RUN_JSON).exists():
        stored = _read_run_json(directory / RUN_JSON)
        return stored.config, stored.inputs
    return msgspec.to_builtins(read_run_config(directory)), {}


def record_run(directory: Path, identity: RunIdentity, stored: RunRecord | None, config: str) -> RunRecord:
    """Write `identity` to run.json in `directory`, and to config.yaml unless the user or `config` owns that file.

    `stored` is the previous record. Partial files of a killed run are removed.
    """
    for partial in filter(Path.is_file, directory.glob(".*.partial")):
        partial.unlink()
    path = directory / CONFIG
    owns_config_file = not path.exists() or bool(stored and stored.owns_config_file and _is_generated(path))
    record = RunRecord(identity=identity, owns_config_file=owns_config_file)
    write_run_record(directory, record)
    if owns_config_file and not _is_config_input(path, config):
        with write_atomically(path) as partial:
            partial.write_bytes(msgspec.yaml.encode(identity.config))
    return record


def check_run_directory(directory: Path, identity: RunIdentity, config: str, init: Path | None) -> RunRecord | None:
    """Return the record in `directory`, or raise if the run `identity`, of `config` and `init`, may not use it."""
    if init and _is_output(init, directory):
        raise JointError(f"--out {directory} would overwrite --init {init}: choose another --out")
    stored = read_run_record(directory)
    if not (stored and (directory / CHECKPOINT).exists()):
        if any((directory / name).exists() for name in _MODEL_FILES):
            raise JointError(
                f"{directory} already holds a model, and no run with a {CHECKPOINT} to resume: "
                "choose another --out, and pass this one as --init"
            )
        for path in () if stored else (directory / name for name in _OTHER_OUTPUTS):
            if path.exists() and not _is_config_input(path, config):
                raise JointError(f"{path} is not from a training run: move it, or choose another --out")
        return stored
    if stored.finished:
        check_extension(directory, stored.identity, identity)
    differences = stored.identity.find_differences(identity)
    fixed = {name: text for name, text in differences.items() if not name.startswith(("train.", "data."))}
    reject_differences(directory, "a run", fixed)
    return stored


def check_extension(directory: Path, stored: RunIdentity, requested: RunIdentity) -> None:
    """Raise unless `requested` differs from the finished run `stored` in `directory` only by raised stopping limits."""
    differences = stored.find_differences(requested)
    for name in ("steps", "epochs", "patience"):
        if (getattr(requested.config.train, name) or math.inf) > (getattr(stored.config.train, name) or math.inf):
            del differences[f"train.{name}"]
    reject_differences(directory, "a finished run", differences)


def reject_differences(directory: Path, description: str, differences: Mapping[str, str]) -> None:
    """Raise if there are `differences` from the run in `directory`, which the message calls `description`."""
    if differences:
        raise JointError(
            f"{directory} holds {description} with another {', '.join(differences.values())}: "
            "choose another --out, or remove that directory"
        )


def _read_run_json(path: Path) -> _RunJson:
    try:
        model_directory.check_format(path, content := path.read_bytes(), FORMAT)
        return msgspec.json.decode(content, type=_RunJson)
    except msgspec.DecodeError as error:
        raise JointError(f"{path}: not a readable run record: {error}") from None


def _is_output(path: Path, directory: Path) -> bool:
    """Whether a run in `directory` exports weights to the directory `path`."""
    outputs = [directory, directory / DRAFT_DIRECTORY, *directory.glob(f"{VOCODERS_DIRECTORY}/*")]
    return any(output.exists() and output.samefile(path) for output in outputs)


def _is_generated(path: Path) -> bool:
    """Whether `path` is a config as a run serializes it: complete sections, and no comments or `extends`."""
    try:
        content = path.read_bytes().replace(b"\r\n", b"\n")
        tree = msgspec.yaml.decode(content, type=dict[str, object])
    except (OSError, msgspec.DecodeError):
        return False
    train = tree.get("train")
    is_resolved = "extends" not in tree and isinstance(train, dict) and {"steps", "epochs"} <= train.keys()
    return is_resolved and msgspec.yaml.encode(tree) == content


def _is_config_input(path: Path, config: str) -> bool:
    return path.exists() and any(map(path.samefile, list_config_files(config)))
