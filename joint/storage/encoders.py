"""The speech encoders of a model directory: the one that it was trained with, and adapters for Whisper checkpoints."""

from pathlib import Path

from joint.config import SpeechEncoderConfig
from joint.errors import JointError
from joint.storage.model_directory import (
    ENCODER_JSON,
    ENCODER_WEIGHTS,
    ENCODERS_DIRECTORY,
    ModelInfo,
    copy_file,
    is_bundle,
)


def get_native_encoder_name(config: SpeechEncoderConfig) -> str:
    """Return the `--encoder` name of the encoder `config`, with which a model was trained."""
    is_whisper = "whisper" in Path(config.checkpoint or "").name.lower()
    return config.encoder or ("mel" if config.mel else "whisper" if is_whisper else "wav2vec2")


def list_encoder_directories(directory: Path) -> dict[str, Path]:
    """Return the directories of the adapters in the model `directory`, by name."""
    return {path.parent.name: path.parent for path in sorted(directory.glob(f"{ENCODERS_DIRECTORY}/*/{ENCODER_JSON}"))}


def find_encoder_directory(directory: Path, info: ModelInfo, name: str | None) -> Path | None:
    """Return the adapter `name`, by default `info.encoder`, of the model `directory`; None for its native encoder."""
    choices: dict[str, Path | None] = {**list_encoder_directories(directory)}
    native_name = get_native_encoder_name(info.config.speech)
    if not (info.encoder and is_bundle(directory)):  # a bundle holds one encoder
        choices[native_name] = None
    if (name := name or info.encoder or native_name) not in choices:
        raise JointError(f"{directory} has no encoder {name!r}: choose from {', '.join(choices)}")
    return choices[name]


def copy_encoders(source: Path, target: Path, excluded_name: str | None = None) -> None:
    """Copy the adapters of the model `source` to `target`. The JSON is last, so an interrupted copy is not listed."""
    for name, directory in list_encoder_directories(source).items():
        for filename in (ENCODER_WEIGHTS, ENCODER_JSON) if name != excluded_name else ():
            copy_file(directory / filename, target / ENCODERS_DIRECTORY / name / filename)
