"""Reading a config from presets, files and `key=value` overrides."""

from collections.abc import Sequence
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from joint.config.adapter_training import AdapterRunConfig
from joint.config.distillation_training import DistillationRunConfig
from joint.config.joint_training import JointRunConfig
from joint.config.migration import drop_unused_defaults
from joint.config.training import RunConfig
from joint.config.vocoder_training import VocoderRunConfig
from joint.errors import JointError
from joint.files import check_size
from joint.names import normalize_name

# The architecture section of a config selects its training task.
_SCHEMAS: dict[str, type[RunConfig]] = {
    "model": JointRunConfig,
    "vocoder": VocoderRunConfig,
    "front_end": DistillationRunConfig,
    "adapter": AdapterRunConfig,
}
_SPEAKER_NAME_KEYS = (("data", "repeat"), ("data", "hold_out"), ("train", "voices"), ("train", "blend"))
_MAX_CONFIG_BYTES = 2**20


def list_presets() -> list[str]:
    """Return the names of the configs that ship with the package."""
    return sorted(file.stem for file in _get_preset_directory().glob("*.yaml"))


def load_config(name: str, overrides: Sequence[str] = (), start: dict[str, Any] | None = None) -> RunConfig:
    """Read the preset or YAML file `name`, merge `start` over it, then apply the `a.b=value` `overrides`."""
    layers = [start, *(tree for _, tree in _read_chain(name))]
    return parse_config(reduce(_merge_trees, filter(None, reversed(layers)), {}), overrides, f"config {name}")


def list_config_files(name: str) -> list[Path]:
    """Return the file of the config `name`, and those that it extends."""
    return [path for path, _ in _read_chain(name)]


def parse_config(tree: dict[str, Any], overrides: Sequence[str] = (), source: str = "config") -> RunConfig:
    """Validate the settings `tree` with `overrides` applied. Errors name it as `source`."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise JointError(f"--set {override}: expected key=value")
        patch = _parse_yaml(text.encode(), f"--set {override}")
        for part in reversed(key.strip().split(".")):
            patch = {part: patch}
        tree = _merge_trees(tree, patch)
    for section, key in _SPEAKER_NAME_KEYS:
        if isinstance(tree.get(section), dict) and key in tree[section]:
            tree = tree | {section: tree[section] | {key: _normalize_names(tree[section][key])}}
    schemas = [schema for section, schema in _SCHEMAS.items() if tree.get(section) is not None]
    if len(schemas) != 1:
        raise JointError(f"{source}: give either `model` or `vocoder` or `front_end` or `adapter`")
    try:
        return msgspec.convert(drop_unused_defaults(tree, schemas[0]), schemas[0], strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        raise JointError(f"{source}: {error}".replace("`$.", "`")) from None


def _normalize_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {_normalize_names(key): _normalize_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_normalize_names, value)]
    return normalize_name(value) if isinstance(value, str) else value


def _get_preset_directory() -> Path:
    return Path(str(resources.files("joint.conf")))


def _read_chain(name: str) -> list[tuple[Path, dict[str, Any]]]:
    """Return the path and settings of the config `name`, then those of each config that it `extends`."""
    chain: dict[Path, dict[str, Any]] = {}
    directory, presets = Path(), list_presets()
    while True:
        path = _get_preset_directory() / f"{name}.yaml" if name in presets else (directory / name).resolve()
        if not path.is_file():
            raise JointError(f"config {name}: neither a file nor a preset ({', '.join(presets)})")
        if path in chain:
            raise JointError(f"config {name}: extends itself")
        check_size(path, _MAX_CONFIG_BYTES)
        tree = chain[path] = _parse_yaml(path.read_bytes(), f"config {name}")
        if not isinstance(tree, dict):
            raise JointError(f"config {name}: expected sections such as `model:` and `train:`")
        if not (parent := tree.pop("extends", None)):
            return [*chain.items()]
        name, directory = str(parent), path.parent


def _parse_yaml(text: bytes, source: str) -> Any:
    try:
        return msgspec.yaml.decode(text)
    except msgspec.DecodeError as error:
        raise JointError(f"{source}: not YAML: {' '.join(str(error).split())}") from None


def _merge_trees(base: Any, update: Any) -> Any:
    """Merge mappings recursively. Any other `update`, including an empty mapping, replaces `base`."""
    if not (isinstance(base, dict) and isinstance(update, dict) and update):
        return update
    return base | {key: _merge_trees(base.get(key), value) for key, value in update.items()}
