"""The voice and prosody of a span of text, and the SSML 1.1 attribute values that change them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from joint.errors import JointError

MAX_BREAK_SECONDS = 20
_MAX_VOLUME_DB, _SILENT_DB = 12.0, float("-inf")
_QUANTITY = re.compile(r"([+-]?)(\d{1,9}(?:\.\d*)?|\.\d+) ?(%|[a-z]*)")
_BREAK_SECONDS = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}
_RATES = {"x-slow": 0.6, "slow": 0.8, "medium": 1.0, "fast": 1.25, "x-fast": 1.6, "default": 1.0}
_PITCH_SCALES = {"x-low": 0.75, "low": 0.87, "medium": 1.0, "high": 1.15, "x-high": 1.33, "default": 1.0}
_RANGE_SCALES = {"x-low": 0.25, "low": 0.6, "medium": 1.0, "high": 1.4, "x-high": 1.8, "default": 1.0}
_VOLUMES_DB = {"silent": _SILENT_DB, "x-soft": -12, "soft": -6, "medium": 0, "loud": 3, "x-loud": 6, "default": 0}


class Emphasis(NamedTuple):
    """The change of rate (a factor), pitch and volume that realizes an emphasis level."""

    rate: float = 1.0
    semitones: float = 0.0
    volume_db: float = 0.0


_EMPHASES = {
    "strong": Emphasis(0.75, 2.5, 4.0),
    "moderate": Emphasis(0.85, 1.5, 2.0),
    "none": Emphasis(),
    "reduced": Emphasis(1.15, -1.0, -3.0),
}


class Frequency(NamedTuple):
    """A frequency as an affine function of a voice's default, which is unknown while parsing."""

    scale: float = 1.0
    offset_hz: float = 0.0

    def compute_ratio(self, default_hz: float) -> float:
        """Return this frequency divided by `default_hz`. It may be negative."""
        return self.scale + self.offset_hz / default_hz


class VoiceRequest(NamedTuple):
    """The attributes of a `voice` element. `name` may list several names in order of preference."""

    name: str = ""
    gender: str = ""


class Style(NamedTuple):
    """How to speak a span. `rate` is a factor, and `voice` is None for the caller's voice."""

    voice: VoiceRequest | None = None
    rate: float = 1.0
    pitch: Frequency = Frequency()
    pitch_range: Frequency = Frequency()
    volume_db: float = 0.0
    emphasis: Emphasis = Emphasis()


def apply_prosody(style: Style, attributes: Mapping[str, str]) -> Style:
    """Return `style` changed by the `attributes` of a `prosody` element."""
    if not attributes:
        raise JointError("<prosody> needs one of the attributes rate, pitch, range and volume")
    if "rate" in attributes:
        style = style._replace(rate=_parse_rate(attributes["rate"], style.rate))
    if "pitch" in attributes:
        style = style._replace(pitch=_parse_frequency("pitch", attributes["pitch"], style.pitch, _PITCH_SCALES))
    if "range" in attributes:
        pitch_range = _parse_frequency("range", attributes["range"], style.pitch_range, _RANGE_SCALES)
        style = style._replace(pitch_range=pitch_range)
    if "volume" in attributes:
        style = style._replace(volume_db=_parse_volume(attributes["volume"], style.volume_db))
    return style


def apply_emphasis(style: Style, attributes: Mapping[str, str]) -> Style:
    """Return `style` with the level of an `emphasis` element, which replaces an enclosing level."""
    return style._replace(emphasis=_get_labeled_value("level", attributes.get("level", "moderate"), _EMPHASES))


def apply_voice(style: Style, attributes: Mapping[str, str]) -> Style:
    """Return `style` with the voice that the `attributes` of a `voice` element request."""
    request = VoiceRequest(**attributes)
    if not any(request):
        raise JointError("<voice> needs one of the attributes name and gender")
    if request.gender not in ("", "male", "female", "neutral"):
        raise JointError(f"gender={request.gender!r} must be one of male, female, neutral")
    return style._replace(voice=request)


def parse_break(attributes: Mapping[str, str]) -> float:
    """Return the seconds of a `break` element. Its `time` takes precedence over its `strength`."""
    seconds = _get_labeled_value("strength", attributes.get("strength", "medium"), _BREAK_SECONDS)
    if "time" not in attributes:
        return seconds
    match _parse_quantity(attributes["time"]):
        case (_, value, "s" | "ms" as unit) if value >= 0:
            if (seconds := value / 1000 if unit == "ms" else value) <= MAX_BREAK_SECONDS:
                return seconds
    raise JointError(f"time={attributes['time']!r} must be from 0s to {MAX_BREAK_SECONDS}s, such as 250ms or 1.5s")


def _parse_rate(text: str, rate: float) -> float:
    match _parse_quantity(text):
        case (True, value, "%") if value >= -100:  # SSML 1.0
            return rate * (1 + value / 100)
        case (False, value, "%" | "" as unit):
            return value / 100 if unit else value
    return _get_labeled_value("rate", text, _RATES, "a percentage such as 80% or ")


def _parse_frequency(name: str, text: str, current: Frequency, scales: Mapping[str, float]) -> Frequency:
    match _parse_quantity(text):
        case (False, value, "hz"):
            return Frequency(0.0, value)
        case (True, value, "hz"):
            return Frequency(current.scale, current.offset_hz + value)
        case (_, value, "%" | "st" as unit):
            with suppress(OverflowError):
                factor = min(max(1 + value / 100, 0.0) if unit == "%" else 2 ** (value / 12), 16.0)
                return Frequency(current.scale * factor, current.offset_hz * factor)
    return Frequency(_get_labeled_value(name, text, scales, "a value such as +2st, -10%, +20Hz or 180Hz, or "))


def _parse_volume(text: str, volume_db: float) -> float:
    match _parse_quantity(text):
        case (_, value, "db"):
            return min(volume_db + value, _MAX_VOLUME_DB)
    return _get_labeled_value("volume", text, _VOLUMES_DB, "a change such as -6dB or ")


def _parse_quantity(text: str) -> tuple[bool, float, str] | None:
    """Return whether `text` has a sign, its value and its unit in lower case, or None if it is not a number."""
    match = _QUANTITY.fullmatch(text.lower())
    return (bool(match[1]), float(match[1] + match[2]), match[3]) if match else None


def _get_labeled_value[T](name: str, label: str, values: Mapping[str, T], alternatives: str = "") -> T:
    if label not in values:
        raise JointError(f"{name}={label!r} must be {alternatives}one of {', '.join(values)}")
    return values[label]
