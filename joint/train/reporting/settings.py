"""A run's settings under the dotted keys of `--set`."""

from collections.abc import Mapping
from typing import Any


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `settings` by dotted key, after `prefix`. An empty section has none."""
    leaves: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        leaves |= flatten_settings(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return leaves
