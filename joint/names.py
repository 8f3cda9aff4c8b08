"""Speaker names, which are equal if their Unicode NFC forms are."""

import unicodedata
from typing import Any


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC."""
    return unicodedata.normalize("NFC", name)


class NameDict[Value](dict[str, Value]):
    """A dict with NFC keys, whose lookups accept a name in any normalization form."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(normalize_name(name))

    def __getitem__(self, name: str) -> Value:
        return super().__getitem__(normalize_name(name))

    def get(self, name: str, default: Any = None, /) -> Any:
        """Return the value for the NFC form of `name`, or `default`."""
        return super().get(normalize_name(name), default)
