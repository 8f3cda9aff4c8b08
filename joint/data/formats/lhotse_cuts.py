"""lhotse's cut manifests, read without lhotse. Each supervision is an utterance."""

import logging
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from joint.data.formats.rows import FIELD_NAMES, Row, describe_decode_error
from joint.data.kaldi import run_audio_command
from joint.data.utterance import UNKNOWN_SPEAKER, ManifestEntry, Utterance
from joint.errors import JointError

log = logging.getLogger(__name__)

_TOLERANCE_SECONDS = 1e-3  # lhotse rounds times to samples


class _Source(Struct):
    type: str
    channels: list[int]
    source: str


class _Transform(Struct):
    name: str


class _Recording(Struct):
    sources: list[_Source]
    duration: float
    transforms: list[_Transform] | None = None


class _Supervision(Struct):
    id: str
    start: float  # from the start of its cut; negative if it began earlier
    duration: float
    channel: int | list[int] | None = None
    text: str | None = None
    speaker: str | int | None = None
    language: str | None = None
    gender: str | None = None
    custom: dict[str, Any] | None = None


class _Track(Struct):
    cut: "_Cut"
    offset: float = 0.0


class _Cut(Struct):
    """A MonoCut or MultiCut has `channel`, a MixedCut has `tracks`, and a PaddingCut has neither."""

    id: str
    start: float = 0.0
    duration: float = 0.0
    channel: int | list[int] | None = None
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None
    tracks: list[_Track] = []
    custom: dict[str, Any] | None = None


def is_lhotse_record(record: Mapping[str, Any]) -> bool:
    """Whether `record` is a cut, recording or supervision of lhotse, and not a manifest row."""
    has_lhotse_field = str(record.get("type")).endswith("Cut") or "sources" in record or "recording_id" in record
    return has_lhotse_field and record.keys().isdisjoint(FIELD_NAMES["wav"])


class CutReader:
    """Converts the cuts of one manifest. Audio paths are relative to the working directory, as in lhotse.

    `command_output_directory` is as in `read_kaldi`. A cut without supervisions is skipped if `need_text`, and
    is otherwise one utterance.
    """

    def __init__(self, command_output_directory: Path | None, need_text: bool) -> None:
        self._run_command = cache(partial(run_audio_command, directory=command_output_directory))
        self._need_text, self._perturbed_count = need_text, 0
        self._starts: dict[tuple[str, Path, int | None], list[float]] = {}  # by supervision id, file and channel
        self._used_ids: set[str] = set()

    def read_entries(self, record: Mapping[str, Any], location: str) -> Iterator[ManifestEntry]:
        """Yield `location` with each utterance of the cut `record`, or with its validation error."""
        if "type" not in record:
            raise JointError(
                f"{location}: lhotse recordings or supervisions, but cuts are needed: "
                "lhotse cut simple -r RECORDINGS -s SUPERVISIONS cuts.jsonl.gz"
            )
        try:
            for utterance in self._convert_cut(msgspec.convert(record, _Cut)):
                yield location, utterance
        except (msgspec.ValidationError, JointError, RecursionError) as error:
            yield location, describe_decode_error(error)

    def log_skipped_cuts(self, path: Path) -> None:
        """Log how many speed-perturbed cuts of the manifest `path` were skipped."""
        if count := self._perturbed_count:
            log.warning("%s: skipped %d speed-perturbed cuts; `data.speeds` perturbs the originals", path, count)

    def _convert_cut(self, cut: _Cut) -> Iterator[Utterance]:
        if cut.channel is None:
            tracks = sorted((x for x in cut.tracks if x.cut.channel is not None or x.cut.tracks), key=_get_span)
            if any(_get_span(first)[1] > second.offset + _TOLERANCE_SECONDS for first, second in pairwise(tracks)):
                raise JointError(f"the cut {cut.id!r} mixes recordings: store its audio with CutSet.save_audios")
            for track in tracks:
                yield from self._convert_cut(track.cut)
            return
        if not (recording := cut.recording):
            raise JointError(f"the cut {cut.id!r} has no recording, and precomputed features cannot be used")
        transforms = {transform.name for transform in recording.transforms or ()} - {"Resample"}
        if "Speed" in transforms:
            self._perturbed_count += 1
        elif transforms:
            raise JointError(f"the cut {cut.id!r} applies {min(transforms)}: store its audio with CutSet.save_audios")
        elif cut.supervisions or not self._need_text:
            for supervision in cut.supervisions or [_Supervision(cut.id, 0.0, cut.duration)]:
                if utterance := self._convert_supervision(cut, recording, supervision):
                    yield utterance

    def _convert_supervision(self, cut: _Cut, recording: _Recording, supervision: _Supervision) -> Utterance | None:
        """The whole span is used, also beyond `cut`, since the text covers it. None if another cut had it."""
        cut_channels = _list_channels(cut.channel)
        channels = [index for index in _list_channels(supervision.channel) if index in cut_channels] or cut_channels
        wav, channel = self._find_audio(recording, channels)
        start = max(round(cut.start + supervision.start, 6), 0.0)
        end = round(min(cut.start + supervision.start + supervision.duration, recording.duration), 6)
        starts = self._starts.setdefault((supervision.id, wav, channel), [])
        if any(abs(start - other) < _TOLERANCE_SECONDS for other in starts):
            return None
        starts.append(start)
        utterance_id = f"{cut.id}-{supervision.id}" if supervision.id in self._used_ids else supervision.id
        self._used_ids.add(utterance_id)
        is_whole = not start and end > recording.duration - _TOLERANCE_SECONDS
        row = Row(
            id=utterance_id,
            wav=str(wav),
            text=supervision.text or "",
            speaker=UNKNOWN_SPEAKER if supervision.speaker is None else supervision.speaker,
            duration=end if is_whole else None,
            start=start,
            end=None if is_whole else end,
            channel=channel,
        )
        extra = {"language": supervision.language, "gender": supervision.gender}
        extra |= (cut.custom or {}) | (supervision.custom or {})
        extra = {name: value for name, value in extra.items() if value is not None and name not in FIELD_NAMES}
        return row.build_utterance(Path.cwd(), extra)

    def _find_audio(self, recording: _Recording, channels: list[int]) -> tuple[Path, int | None]:
        """Return the file of the first of `channels`, and that channel's index in it, or None if it has no others."""
        source = next((source for source in recording.sources if channels[:1] and channels[0] in source.channels), None)
        if source is None:
            raise JointError(f"the recording has no source for the channels {channels}")
        if source.type not in ("file", "command"):
            raise JointError(f"the audio source has type={source.type!r}: store it in files with CutSet.save_audios")
        wav = Path(source.source) if source.type == "file" else self._run_command(source.source)
        return wav, None if set(source.channels) <= set(channels) else source.channels.index(channels[0])


def _list_channels(channel: int | list[int] | None) -> list[int]:
    return [channel] if isinstance(channel, int) else channel or []


def _get_span(track: _Track) -> tuple[float, float]:
    """The start and end of `track` in its MixedCut, in seconds."""
    duration = max((_get_span(inner)[1] for inner in track.cut.tracks), default=track.cut.duration)
    return track.offset, track.offset + duration
