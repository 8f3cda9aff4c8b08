"""Byte-level facts that FFmpeg's demuxers do not report: concatenation, truncation and embedded tags."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, NamedTuple

_SCAN_BYTES = 1 << 20
_SIGNATURES = {"wav": rb".{8}WAVE", "flac": b"fLaC", "ogg": b"OggS", "mp3": rb"\xff[\xe2-\xfb].{11,34}(Xing|Info)"}
_OGG_FIRST_PAGE = b"OggS\0\2" + bytes(8)  # version 0, the beginning-of-stream flag, granule position 0
_FLAC_HEADER = b"fLaC\0\0\0\x22"  # with the header of the STREAMINFO block
_OGG_MAX_PAGE_BYTES = 65_307
_WAV_UNKNOWN_SIZE = 0x7FFF_0000  # programs that write to a pipe declare 0, or at least this
_MP3_KILOBIT_RATES = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG-2 and 2.5
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG-1
)


class FileSlice:
    """Bytes `start` to `end` of `file`. It has no name or mode, from which FFmpeg would guess the format."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self._file, self._start, self._offset, self.size = file, start, 0, end - start
        self.read_limit = self.size  # the offset at which `read` reports the end of the file

    def read_at(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes from `offset`, without changing the position."""
        if not 0 <= offset < self.size:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(size, self.size - offset))

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes from the position, and advance it."""
        data = self.read_at(self._offset, max(min(size, self.read_limit - self._offset), 0))
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Set the position as `io.IOBase.seek` does, and return it."""
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def tell(self) -> int:
        """Return the position in bytes from `start`."""
        return self._offset


class OggPage(NamedTuple):
    """Fields of an Ogg page header (RFC 3533)."""

    granule_position: int  # 0 in header pages; -1 if no packet ends in the page
    end_offset: int  # bytes
    is_end_of_stream: bool
    serial_number: bytes


def detect_format(data: FileSlice) -> str | None:
    """Return the FFmpeg demuxer whose signature `data` starts with, or `None` if FFmpeg must probe for one."""
    header = data.read_at(get_tag_size(data, 0), 48)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), None)


def split_concatenated(file: IO[bytes], full_scan: bool) -> list[FileSlice]:
    """Split `file` into the links of a chained Ogg, or concatenated FLAC or WAV files. Other files are one part.

    Ogg and FLAC parts are found by reading the whole file. Without `full_scan`, that is done for a file
    above `_SCAN_BYTES` only if its first and last Ogg pages belong to different streams.
    """
    data = FileSlice(file, 0, file.seek(0, os.SEEK_END))
    signature, full_scan = data.read_at(0, 4), full_scan or data.size <= _SCAN_BYTES
    starts: Iterable[int]
    if signature == b"OggS":
        last_page = None if full_scan else find_last_ogg_page(data)
        is_one_stream = last_page and last_page.serial_number == _read_ogg_page(data, 0).serial_number
        starts = () if is_one_stream else _find_ogg_links(data)
    elif signature == b"fLaC":
        starts = filter(None, _find_offsets(data, _FLAC_HEADER)) if full_scan else ()
    else:
        starts = _find_wav_headers(data)
    return [FileSlice(file, start, end) for start, end in pairwise([0, *starts, data.size])]


def is_truncated_wav(data: FileSlice) -> bool:
    """Whether `data` is a WAV file whose RIFF chunk extends past its end."""
    return data.size + 8 < _get_riff_size(data, 0) < _WAV_UNKNOWN_SIZE  # some writers count 8 bytes more


def find_last_ogg_page(data: FileSlice) -> OggPage | None:
    """Return the last page that starts in `data`, which may extend past its end."""
    tail_start = max(data.size - _OGG_MAX_PAGE_BYTES, 0)
    index = data.read_at(tail_start, _OGG_MAX_PAGE_BYTES).rfind(b"OggS\0")
    return _read_ogg_page(data, tail_start + index) if index >= 0 else None


def find_ogg_audio_offset(data: FileSlice) -> int:
    """Return the byte offset at which the Ogg header pages of `data` end."""
    offset = audio_offset = 0
    while data.read_at(offset, 4) == b"OggS" and (page := _read_ogg_page(data, offset)).granule_position <= 0:
        offset = page.end_offset
        if page.granule_position == 0:
            audio_offset = offset
    return audio_offset


def get_tag_size(data: FileSlice, offset: int) -> int:
    """Return the total bytes of the ID3, APE and Lyrics3 tags that start at `offset` in `data`; 0 if there are none."""
    end = offset
    while True:
        header = data.read_at(end, 16)
        if re.match(rb"ID3[\2-\4]\0", header):
            end += 10 + sum(byte << 7 * index for index, byte in enumerate(header[9:5:-1]))
        elif header.startswith(b"APETAGEX"):
            end += 32 + int.from_bytes(header[12:], "little")
        elif header.startswith(b"LYRICSBEGIN"):
            end += len(data.read_at(end, _SCAN_BYTES).partition(b"LYRICS200")[0]) + 9
        elif header.startswith(b"TAG"):
            end += 128
        else:
            return end - offset


def is_partial_mp3_frame(frame: bytes, rate: int) -> bool:
    """Whether a Layer III `frame` at `rate` Hz is shorter than its header's bit rate implies."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2:
        return False
    is_mpeg1 = frame[1] >> 3 & 1
    return len(frame) < _MP3_KILOBIT_RATES[is_mpeg1][frame[2] >> 4] * (144_000 if is_mpeg1 else 72_000) // rate


def _find_offsets(data: FileSlice, signature: bytes) -> Iterator[int]:
    for chunk_start in range(0, data.size, _SCAN_BYTES):
        chunk, index = data.read_at(chunk_start, _SCAN_BYTES + len(signature) - 1), -1
        while (index := chunk.find(signature, index + 1)) >= 0:
            yield chunk_start + index


def _find_ogg_links(data: FileSlice) -> Iterator[int]:
    group_end = 0  # the first pages of multiplexed streams are adjacent, and start one link
    for offset in _find_offsets(data, _OGG_FIRST_PAGE):
        if offset > group_end:
            yield offset
        group_end = _read_ogg_page(data, offset).end_offset


def _read_ogg_page(data: FileSlice, offset: int) -> OggPage:
    header = data.read_at(offset, 27 + 255).ljust(27)
    size = 27 + header[26] + sum(header[27 : 27 + header[26]])
    return OggPage(
        int.from_bytes(header[6:14], "little", signed=True), offset + size, bool(header[5] & 4), header[14:18]
    )


def _find_wav_headers(data: FileSlice) -> Iterator[int]:
    offset, size = 0, _get_riff_size(data, 0)
    while size and (size := _get_riff_size(data, offset := offset + size)):
        yield offset


def _get_riff_size(data: FileSlice, offset: int) -> int:
    """The declared size of the WAV file at `offset`, with its header; 0 if none starts there."""
    header = data.read_at(offset, 12)
    return 8 + int.from_bytes(header[4:8], "little") if header[:4] + header[8:] == b"RIFFWAVE" else 0
