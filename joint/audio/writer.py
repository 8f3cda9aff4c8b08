"""Write samples to an audio file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from joint.audio.level import Samples
from joint.config import SAMPLE_RATE
from joint.errors import JointError
from joint.files import StrPath, write_atomically

TELEPHONE_RATE_HZ = 8_000
CODECS = {"mulaw": "ULAW", "alaw": "ALAW"}  # G.711, with libsndfile's subtypes
_BLOCK_SAMPLES = 1 << 18
_MAX_FINAL_WRITE_BYTES = 1 << 16  # an Ogg page: the largest write that libsndfile makes when it closes a file
_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".m4a": ("MP4", "AAC"),  # written by FFmpeg
    **dict.fromkeys((".ulaw", ".mulaw"), ("RAW", "ULAW")),
    ".alaw": ("RAW", "ALAW"),
}


def select_format(path: StrPath, codec: str | None = None) -> tuple[str, str]:
    """Return the container and the subtype for the suffix of `path`. In a wav file, `codec` replaces 16-bit PCM."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise JointError(f"{path}: the name must end in one of {' '.join(_FORMATS)}")
    container, subtype = _FORMATS[suffix]
    if codec is None:
        return container, subtype
    if codec not in CODECS:
        raise JointError(f"codec must be one of {', '.join(CODECS)}, not {codec!r}")
    if container != "WAV" and subtype != CODECS[codec]:
        raise JointError(f"{path}: with codec={codec!r}, the name must end in .wav or .{codec}")
    return container, CODECS[codec]


def is_telephone_format(path: StrPath, codec: str | None = None) -> bool:
    """Whether `path` and `codec` select G.711, whose readers expect `TELEPHONE_RATE_HZ`."""
    return select_format(path, codec)[1] in CODECS.values()


def write_audio(path: StrPath, chunks: Iterable[Samples], rate: int = SAMPLE_RATE, codec: str | None = None) -> float:
    """Stream mono `chunks` at `rate` Hz to `path`, and return the seconds written. A failure leaves it unchanged.

    For `codec`, see `select_format`.
    """
    container, subtype = select_format(path, codec)
    if container == "MP4":
        return _write_m4a(path, chunks, rate)
    import soundfile  # slow to import, and only writing needs it

    with write_atomically(path) as partial, partial.open("r+b") as file:
        try:
            # With a file object, soundfile would swallow exceptions, also a signal handler's, in its callbacks.
            with soundfile.SoundFile(os.dup(file.fileno()), "w", rate, 1, subtype, format=container) as encoder:
                for chunk in chunks:
                    for start in range(0, len(chunk), _BLOCK_SAMPLES):
                        encoder.write(chunk[start : start + _BLOCK_SAMPLES].clip(-1, 1))
        except soundfile.LibsndfileError as error:
            _check_appendable(file)
            raise OSError(error.error_string) from None
        _check_appendable(file)
        return float(encoder.frames / rate)


def _write_m4a(path: StrPath, chunks: Iterable[Samples], rate: int) -> float:
    from joint.audio.encode import Encoding, encode_audio

    encoding, lengths = Encoding("m4a", rate), list[int]()

    def count_samples(chunk: Samples) -> Samples:
        lengths.append(len(chunk))
        return chunk

    with write_atomically(path) as partial, partial.open("wb") as file:
        file.writelines(encode_audio(map(count_samples, chunks), encoding, rate))
    return sum(lengths) / rate


def _check_appendable(file: IO[bytes]) -> None:
    """Raise `OSError` if `file` cannot grow. libsndfile reports no errno, and ignores write errors on close."""
    size = file.seek(0, os.SEEK_END)
    file.write(bytes(_MAX_FINAL_WRITE_BYTES))
    file.truncate(size)  # flushes first
