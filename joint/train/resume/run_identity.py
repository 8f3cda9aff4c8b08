"""The identity of a training run: its settings and the digests of its inputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from joint.audio.discovery import find_audio_files
from joint.config import DataConfig, RunConfig, TrainConfig
from joint.config.adapter_training import AdapterRunConfig
from joint.data.utterance import Utterance
from joint.integrity import compute_digest
from joint.storage.model_directory import MODEL_WEIGHTS, read_model_info, resolve_model_directory
from joint.train.resume.digests import hash_file_sample, hash_model, hash_utterances, hash_value

TRAIN, VALID, INIT = "--train", "--valid", "--init"
MELS_FROM, NOISE_FROM, ROOMS_FROM = "data.mels_from", "data.noise_from", "data.rooms_from"


class RunIdentity(msgspec.Struct, frozen=True):
    """`inputs` has a digest for each option that names files. A missing key is unknown, and matches any."""

    config: RunConfig
    inputs: dict[str, str | None] = {}

    @property
    def digest(self) -> str:
        """SHA-256 of the normalized settings and `inputs`."""
        return hash_value([normalize_config(self.config), self.inputs])

    def find_differences(self, requested: "RunIdentity") -> dict[str, str]:
        """Describe every setting or input in which `requested` differs, by its name."""
        configs = (msgspec.to_builtins(normalize_config(identity.config)) for identity in (self, requested))
        return {
            name: f"{name} (different content)"
            for name, digest in self.inputs.items()
            if requested.inputs.get(name, digest) != digest
        } | dict(_compare_values("", *configs))


def compute_identity(
    config: RunConfig, train: Sequence[Utterance], valid: Sequence[Utterance], init: Path | None
) -> RunIdentity:
    """Return the identity of a run of `config` on `train` and `valid` that starts from the directory `init`."""
    manifests = {key: hash_utterances(rows, config.extra_fields) for key, rows in ((TRAIN, train), (VALID, valid))}
    inputs = {**manifests, INIT: hash_model(init, isinstance(config, AdapterRunConfig)) if init else None}
    return RunIdentity(config, inputs | hash_referenced_files(config))


def hash_referenced_files(config: RunConfig) -> dict[str, str | None]:
    """Return a digest for each setting in `config.data` that is the path of an input."""
    digests: dict[str, str | None] = {}
    if mels_from := getattr(config.data, "mels_from", None):
        directory = resolve_model_directory(mels_from)  # without its vocoders, to which this run may add one
        digests[MELS_FROM] = hash_value([read_model_info(directory), compute_digest(directory / MODEL_WEIGHTS)])
    for key, name in ((NOISE_FROM, config.data.noise_from), (ROOMS_FROM, getattr(config.data, "rooms_from", None))):
        if name:
            recordings = find_audio_files(Path(name)) if Path(name).is_dir() else [Path(name)]
            digests[key] = hash_value([hash_file_sample(path) for path in recordings])
    return digests


def normalize_config(config: RunConfig) -> RunConfig:
    """Return `config` without paths, and with defaults for the settings that cannot change the weights."""
    data, train = config.data, config.train
    data_defaults, train_defaults = DataConfig(), TrainConfig(steps=1)
    placeholders = {name: "PATH" for name in ("mels_from", "noise_from", "rooms_from") if getattr(data, name, None)}
    data = replace(data, cache=data_defaults.cache, workers=data_defaults.workers, **placeholders)
    return replace(config, data=data, train=replace(train, save_every=train_defaults.save_every, trackers=()))


def _compare_values(name: str, stored: object, requested: object) -> Iterator[tuple[str, str]]:
    if isinstance(stored, dict) and isinstance(requested, dict):
        for key in stored | requested:
            yield from _compare_values(f"{name}.{key}".lstrip("."), stored.get(key), requested.get(key))
    elif stored != requested:
        yield name, f"{name} ({stored!s:.40}, not {requested!s:.40})"
