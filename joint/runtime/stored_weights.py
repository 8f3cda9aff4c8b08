"""The tensors from which a graph's weights are computed, read from safetensors files with NumPy.

The exporter folds arithmetic on weights into constants. Such a result is derived here, under a key of its own.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from joint.errors import JointError
from joint.models.encoders.pretrained import fetch_checkpoint
from joint.runtime.graph_names import WHISPER_GRAPHS, GraphName
from joint.storage import model_directory as storage
from joint.storage.migrations import migrate_weight_keys
from joint.storage.whisper_checkpoint import fetch_whisper

type Tensor = NDArray[np.float32]
type TensorLoaders = dict[str, Callable[[], Tensor]]

# Of the approximation of wav2vec2's positional convolution. The exact taps are on each side of the kernel's center.
_EXACT_TAPS, _POOLED_TAPS = 16, 8
_POSITIONAL_CONV = "wav2vec2.encoder.pos_conv_embed.conv"


def open_stored_weights(directory: Path, name: GraphName) -> TensorLoaders:
    """Return a loader for each tensor that graph `name` of the model, encoder or vocoder `directory` may read."""
    if name == GraphName.VOCODE:
        return _open_file(directory / storage.VOCODER_WEIGHTS)
    if name == GraphName.ADAPT_FEATURES:
        return _open_file(directory / storage.ENCODER_WEIGHTS)
    if name in WHISPER_GRAPHS:
        return _open_file(fetch_whisper(storage.read_encoder_info(directory).config.whisper) / storage.MODEL_WEIGHTS)
    if name == GraphName.EXTRACT_FEATURES:
        return _open_distilled_wav2vec2(directory)
    loaders = _open_file(directory / storage.MODEL_WEIGHTS)
    return loaders | {"aligner.squared_embedding": lambda: np.square(loaders["aligner.embedding.weight"]())}


def _open_file(path: Path) -> TensorLoaders:
    try:
        file = safe_open(path, "numpy")
    except (OSError, SafetensorError) as error:
        raise JointError(f"{path}: cannot read the weights: {error}") from None

    def load_tensor(key: str) -> Tensor:
        return file.get_tensor(key).astype(np.float32, copy=False)

    return migrate_weight_keys({key: partial(load_tensor, key) for key in [*file.keys()]})


def _open_distilled_wav2vec2(directory: Path) -> TensorLoaders:
    """Add the tensors that `apply_conv_group_norm` and `ApproximatePositionalConv` derive from the stored ones."""
    checkpoint = fetch_checkpoint(storage.read_model_info(directory).config.speech)
    loaders = _open_file(checkpoint / storage.MODEL_WEIGHTS) | _open_file(directory / storage.FRONT_END_WEIGHTS)

    @cache
    def split_positional_conv() -> tuple[Tensor, Tensor]:
        gain, direction = (loaders[f"{_POSITIONAL_CONV}.weight_{part}"]() for part in "gv")
        norm = np.sqrt(np.square(direction).sum((0, 1), np.float64))
        weight, center = direction * (gain / norm).astype(np.float32), direction.shape[2] // 2
        means = weight.reshape(*weight.shape[:2], -1, _POOLED_TAPS).mean(3)
        residual = weight - means.repeat(_POOLED_TAPS, 2)
        return residual[..., center - _EXACT_TAPS : center + _EXACT_TAPS], means * _POOLED_TAPS

    return loaders | {
        "input_conv.scaled_weight": lambda: loaders["input_conv.weight"]()[:, 0].T * loaders["norm.weight"](),
        "pos_conv.local_weight": lambda: split_positional_conv()[0],
        "pos_conv.pooled_weight": lambda: split_positional_conv()[1],
    }
