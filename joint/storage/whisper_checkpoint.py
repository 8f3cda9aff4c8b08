"""The metadata files of a Whisper checkpoint in the layout of transformers."""

from pathlib import Path

import msgspec
from msgspec import Struct

from joint.config import WhisperConfig
from joint.errors import JointError
from joint.hub import fetch_snapshot
from joint.storage.model_directory import read_encoder_info

ARCHITECTURE_JSON, GENERATION_JSON, TOKENIZER_JSON = "config.json", "generation_config.json", "tokenizer.json"
METADATA_FILES = (ARCHITECTURE_JSON, GENERATION_JSON, TOKENIZER_JSON)  # a bundle holds these


class WhisperArchitecture(Struct, frozen=True):
    """The sizes in `ARCHITECTURE_JSON`."""

    d_model: int
    num_mel_bins: int
    vocab_size: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    max_source_positions: int
    max_target_positions: int


class GenerationConfig(Struct, frozen=True):
    """The special token ids in `GENERATION_JSON`. An English-only checkpoint has no language or task tokens."""

    decoder_start_token_id: int
    eos_token_id: int  # text tokens have lower ids, and all other special tokens higher ones
    no_timestamps_token_id: int
    prev_sot_token_id: int
    suppress_tokens: tuple[int, ...]
    begin_suppress_tokens: tuple[int, ...]
    alignment_heads: tuple[tuple[int, int], ...]  # (layer, head) of the cross-attention that follows time
    lang_to_id: dict[str, int] = {}
    task_to_id: dict[str, int] = {}


class _ModelType(Struct):
    model_type: str = ""


def fetch_whisper(config: WhisperConfig, with_weights: bool = True, force_verify: bool = False) -> Path:
    """Return the directory of `config.checkpoint`. Only missing or corrupt files are downloaded."""
    if Path(config.checkpoint).is_dir():
        return Path(config.checkpoint)
    filenames = [*METADATA_FILES, *["model.safetensors"] * with_weights]
    return fetch_snapshot(config.checkpoint, filenames, config.revision, force_verify=force_verify)


def find_metadata_directory(encoder_directory: Path) -> Path:
    """Return the directory with the `METADATA_FILES` for the adapter in `encoder_directory`."""
    if (encoder_directory / TOKENIZER_JSON).exists():
        return encoder_directory
    return fetch_whisper(read_encoder_info(encoder_directory).config.whisper, with_weights=False)


def is_whisper_checkpoint(directory: Path) -> bool:
    """Whether the transformers checkpoint in `directory` is a Whisper model."""
    return _read_json(directory / ARCHITECTURE_JSON, _ModelType).model_type == "whisper"


def read_architecture(directory: Path) -> WhisperArchitecture:
    """Read the sizes of the checkpoint in `directory`."""
    return _read_json(directory / ARCHITECTURE_JSON, WhisperArchitecture)


def read_generation_config(directory: Path) -> GenerationConfig:
    """Read the special tokens of the checkpoint in `directory`."""
    return _read_json(directory / GENERATION_JSON, GenerationConfig)


def _read_json[Content: Struct](path: Path, content_type: type[Content]) -> Content:
    try:
        return msgspec.json.decode(path.read_bytes(), type=content_type)
    except (OSError, msgspec.DecodeError) as error:
        raise JointError(f"{path}: cannot read this file of a pretrained checkpoint: {error}") from None
