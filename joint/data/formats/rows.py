"""The fields of a manifest row, their names in other tools, and their conversion to an `Utterance`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NoReturn

import msgspec

from joint.config import NonNegativeFloat, PositiveFloat
from joint.data.utterance import UNKNOWN_SPEAKER, Utterance
from joint.files import resolve_unicode_path
from joint.names import normalize_name

# A field is read from the first of its names that a row has. The others stay extra fields.
FIELD_NAMES = {
    "wav": ("wav", "audio_filepath", "file_name", "audio_file_name", "audio_path", "path", "file", "filename", "audio"),
    "text": ("text", "sentence", "transcription", "transcript"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "id": ("id", "utt_id"),
    **{name: (name,) for name in ("duration", "start", "end", "channel")},
}


class _FrozenEmptyDict(dict[str, Any]):
    """Rejects insertions. Unlike `MappingProxyType`, it can be pickled and encoded as JSON."""

    def _reject_insertion(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("Utterance.extra is read-only: use dataclasses.replace(utterance, extra=...)")

    __setitem__ = __ior__ = setdefault = update = _reject_insertion


_NO_EXTRA_FIELDS = _FrozenEmptyDict()  # shared, since an empty dict per row takes 64 bytes


class Row(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """The standard fields of a manifest row. Times are in seconds."""

    id: str | int | None = None
    wav: str
    text: str = ""
    speaker: str | int = UNKNOWN_SPEAKER
    duration: PositiveFloat | None = None
    start: NonNegativeFloat = 0.0
    end: PositiveFloat | None = None
    channel: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def build_utterance(self, directory: Path, extra: Mapping[str, Any] | None = None) -> Utterance:
        """Return the utterance, with `wav` relative to `directory`. A duration that the row does not give is 0."""
        wav = resolve_unicode_path(directory, self.wav)
        if "\\" in self.wav and not os.path.exists(wav):  # a manifest that was written on Windows
            wav = resolve_unicode_path(directory, self.wav.replace("\\", "/"))
        return Utterance(
            self._derive_id() if self.id is None else str(self.id).strip(),
            Path(os.path.normpath(wav)),
            self.text,
            sys.intern(normalize_name(str(self.speaker).strip())),
            self.duration or (max(round(self.end - self.start, 6), 0.0) if self.end else 0.0),
            self.start,
            self.end,
            self.channel,
            extra=extra or _NO_EXTRA_FIELDS,
        )

    def _derive_id(self) -> str:
        """`wav` without its suffix and with underscores for spaces, followed by any span and channel."""
        name = "_".join(os.path.splitext(self.wav.replace("\\", "/"))[0].split())
        span = "".join(f"-{seconds:.3f}" for seconds in (self.start, self.end) if seconds is not None)
        return name + (span if self.start or self.end else "") + ("" if self.channel is None else f"-{self.channel}")


def convert_record(record: Mapping[str, Any], directory: Path) -> Utterance | str:
    """Return the utterance or the validation error of `record`, whose audio path is relative to `directory`.

    A standard field that is None counts as absent.
    """
    extra, fields = dict(record), {}
    for field, names in FIELD_NAMES.items():
        if source_name := next((name for name in names if extra.get(name) is not None), None):
            fields[field] = extra.pop(source_name)
        extra.pop(field, None)
    if "wav" not in fields:
        return f"the audio path is missing: expected one of the fields {', '.join(FIELD_NAMES['wav'])}"
    # In NeMo's manifests, `offset` and `duration` select a span. Beside `wav`, `offset` is an extra field.
    has_offset = "wav" not in record and "start" not in fields and extra.get("offset") is not None
    if has_offset:
        fields["start"] = extra.pop("offset")
    try:
        row = msgspec.convert(fields, Row, strict=False)
    except msgspec.ValidationError as error:
        return describe_decode_error(error)
    if has_offset and row.duration and not row.end:
        row.end = round(row.start + row.duration, 6)
    return row.build_utterance(directory, extra)


def describe_decode_error(error: Exception) -> str:
    """Return the message of msgspec's `error`, with field names instead of JSON paths."""
    return str(error).replace("`$.", "`")
