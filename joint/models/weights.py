"""Reading and writing the weights in model and vocoder directories."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from joint.config import DistilledExtractorConfig, VocoderConfig
from joint.errors import JointError
from joint.files import write_atomically
from joint.models.encoders.adapter import Adapter
from joint.models.encoders.distilled_feature_extractor import DistilledFeatureExtractor
from joint.models.encoders.pruned_layers import PrunedLayers
from joint.models.network import JointNetwork
from joint.nn.mel import compute_mel_edges
from joint.storage.migrations import migrate_weight_keys
from joint.storage.model_directory import (
    ENCODER_WEIGHTS,
    FRONT_END_WEIGHTS,
    MODEL_WEIGHTS,
    PRUNING_WEIGHTS,
    SPEAKER_TABLE_KEY,
    VOCODER_WEIGHTS,
    VOICE_TABLE_KEY,
    ModelInfo,
    is_bundle,
    read_encoder_info,
    read_vocoder_info,
)
from vocoder.generator import Vocoder
from vocoder.melgan import MelGAN
from vocoder.source_filter import SourceFilter


def build_vocoder(config: VocoderConfig) -> Vocoder:
    """Return the untrained vocoder of `config`."""
    mel, source_filter, melgan = config.mel, None, None
    if sizes := config.source_filter:
        centers_hz, timing = compute_mel_edges(mel)[1:-1].float(), (mel.rate, config.sample_rate, config.hop_length)
        source_filter = SourceFilter(centers_hz, *timing, sizes.channels, sizes.blocks)
    if options := config.melgan:
        melgan = MelGAN(mel.bins, options.channels, options.upsampling, options.layers, bool(config.source_filter))
    return Vocoder(source_filter, melgan)


def save_weights(path: Path, module: nn.Module, tables: Mapping[str, Tensor] | None = None) -> None:
    """Write `module` and `tables` to `path`. Weight matrices are float16: half the size, and finer than bf16."""
    tensors = {name: x.half() if x.ndim > 1 and x.is_floating_point() else x for name, x in module.state_dict().items()}
    tensors |= tables or {}
    with write_atomically(path) as temporary_path:
        save_file({name: x.cpu().contiguous().clone() for name, x in tensors.items()}, temporary_path)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the weights in `path` under their current keys, without the voice and speaker tables."""
    if is_bundle(path.parent):
        raise JointError(f"{path.parent}: a bundle has no torch weights: use the model that it was exported from")
    try:
        tensors = migrate_weight_keys(load_file(path))
    except (OSError, SafetensorError) as error:
        raise JointError(f"{path}: cannot read the weights: {error}") from None
    return {name: x for name, x in tensors.items() if name not in (VOICE_TABLE_KEY, SPEAKER_TABLE_KEY)}


def load_network(directory: Path, info: ModelInfo) -> JointNetwork:
    """Load the network of the model in `directory`, for inference."""
    return _load_module(lambda: JointNetwork(info), directory / MODEL_WEIGHTS)


def load_vocoder(directory: Path) -> Vocoder:
    """Load the vocoder in `directory`, for inference."""
    return _load_module(lambda: build_vocoder(read_vocoder_info(directory).config), directory / VOCODER_WEIGHTS)


def load_adapter(directory: Path) -> Adapter:
    """Load the adapter in `directory`, for inference."""
    info = read_encoder_info(directory)
    return _load_module(lambda: Adapter(info.config, info.output_dim), directory / ENCODER_WEIGHTS)


def load_distilled_extractor(directory: Path, info: ModelInfo) -> DistilledFeatureExtractor | None:
    """Load the distilled feature extractor in `directory`, or return None if `info` has none."""
    if not (config := info.front_end):
        return None
    return _load_module(lambda: DistilledFeatureExtractor(config), directory / FRONT_END_WEIGHTS)


def load_pruning(directory: Path, config: DistilledExtractorConfig, layers: Sequence[nn.Module]) -> PrunedLayers:
    """Load the head mask and adapters in `directory` for the speech encoder's Transformer `layers`."""
    return _load_module(lambda: PrunedLayers(layers[: config.depth], config.rank), directory / PRUNING_WEIGHTS)


def _load_module[Module: nn.Module](build: Callable[[], Module], path: Path) -> Module:
    """Return `build()` with the weights in `path`, frozen and in eval mode."""
    with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's RNG
        module = build()
    set_weights(module, read_weights(path), path.parent)
    return module.eval().requires_grad_(False)


def set_weights(module: nn.Module, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load `weights` into `module`. A mismatch raises a `JointError` that names `source`."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise JointError(f"{source}: the weights do not fit the settings: {cause}") from None


def load_child_modules(module: nn.Module, weights: Mapping[str, Tensor], source: Path) -> set[str]:
    """Load each child of `module` that has weights in `weights`, and return their names."""
    loaded_names = set()
    for name, child in module.named_children():
        prefix = f"{name}."
        if child_weights := {key.removeprefix(prefix): x for key, x in weights.items() if key.startswith(prefix)}:
            set_weights(child, child_weights, source)
            loaded_names.add(name)
    return loaded_names
