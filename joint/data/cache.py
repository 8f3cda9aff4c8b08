"""A disk cache of arrays that are computed once per utterance."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tqdm import tqdm

from joint.data.utterance import Utterance
from joint.errors import AudioError
from joint.files import write_atomically

Arrays = dict[str, NDArray[Any]]

_CHECKSUM_KEY = "checksum"


def _compute_digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:24]


def _compute_checksum(arrays: Arrays) -> int:
    """CRC-32 of the arrays' names, dtypes, shapes and values."""
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return checksum


class FeatureCache:
    """Stores `compute(utterance)` as one safetensors file per utterance, in `root/NAME-DIGEST`.

    The digest covers `settings`, which holds every input of `compute` except the audio. An entry's key covers the
    audio's path, size and modification time, so a changed input never hits a stale entry. Writes are atomic:
    `precompute` can be interrupted, resumed, or run in several processes. An entry that is unreadable or fails its
    checksum is recomputed.
    """

    def __init__(
        self,
        root: Path,
        name: str,
        settings: object,
        compute: Callable[[Utterance], Arrays],
        depends_on_text: bool = False,
    ) -> None:
        self.name, self.compute, self.depends_on_text = name, compute, depends_on_text
        self.directory = root / f"{name}-{_compute_digest(settings)}"

    def __getitem__(self, utterance: Utterance) -> Arrays:
        path = self._get_entry_path(utterance)
        with suppress(OSError, SafetensorError, KeyError, TypeError):  # TypeError: a dtype that NumPy lacks
            arrays = load_file(path)
            if arrays.pop(_CHECKSUM_KEY).tolist() == [_compute_checksum(arrays)]:
                return arrays
        arrays = {name: np.ascontiguousarray(array) for name, array in self.compute(utterance).items()}
        with write_atomically(path, durable=False) as temporary_path:
            save_file(arrays | {_CHECKSUM_KEY: np.array([_compute_checksum(arrays)], np.int64)}, temporary_path)
        return arrays

    def precompute(self, utterances: Sequence[Utterance]) -> None:
        """Compute the missing entries of `utterances`. Unreadable audio raises only when its entry is read."""
        missing = [utterance for utterance in utterances if not self._get_entry_path(utterance).exists()]
        for utterance in tqdm(missing, f"caching {self.name}", unit="file", disable=None if missing else True):
            with suppress(AudioError):
                self[utterance]

    def _get_entry_path(self, utterance: Utterance) -> Path:
        stat = utterance.wav.stat()
        channel = [] if utterance.channel is None else [utterance.channel]
        text = [utterance.text] * self.depends_on_text
        key = _compute_digest(
            [str(utterance.wav), stat.st_size, stat.st_mtime_ns, utterance.start, utterance.end, *channel, *text]
        )
        return self.directory / key[:2] / f"{key[2:]}.safetensors"


def quantize_features(features: NDArray[np.float32]) -> Arrays:
    """Quantise `features` [frames, channels] to int8 `codes`, with a `centre` and a `step` per channel."""
    low, high = features.min(0), features.max(0)
    center, step = (high + low) / 2, np.maximum(high - low, 1e-8) / 254
    return {"codes": np.rint((features - center) / step).astype(np.int8), "centre": center, "step": step}


def dequantize_features(arrays: Arrays) -> NDArray[np.float32]:
    """Return float32 [frames, channels] from the `arrays` of `quantize_features`."""
    features: NDArray[np.float32] = arrays["codes"] * arrays["step"]
    features += arrays["centre"]
    return features
