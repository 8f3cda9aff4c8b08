"""Typed settings: the architectures, and one schema for each training task."""

from joint.config.adapter import MAX_WHISPER_SECONDS, AdapterConfig, WhisperConfig
from joint.config.base import (
    ENGLISH,
    FRAME_RATE,
    HOP_LENGTH,
    MANDARIN,
    MAX_BEAM,
    SAMPLE_RATE,
    DecoderName,
    MelConfig,
    NonNegativeFloat,
    PositiveFloat,
    Task,
    find_first_difference,
)
from joint.config.distilled_extractor import DistilledExtractorConfig
from joint.config.loading import list_presets, load_config
from joint.config.model import (
    AlignerConfig,
    AttentionConfig,
    ConformerConfig,
    DecoderConfig,
    LanguageConfig,
    ModelConfig,
    SpeakerConfig,
    SpeechEncoderConfig,
)
from joint.config.training import DataConfig, RunConfig, TrainConfig
from joint.config.vocoder import VocoderConfig

__all__ = [
    "AdapterConfig",
    "AlignerConfig",
    "AttentionConfig",
    "ConformerConfig",
    "DataConfig",
    "DecoderConfig",
    "DecoderName",
    "DistilledExtractorConfig",
    "ENGLISH",
    "FRAME_RATE",
    "HOP_LENGTH",
    "LanguageConfig",
    "MANDARIN",
    "MAX_BEAM",
    "MAX_WHISPER_SECONDS",
    "MelConfig",
    "ModelConfig",
    "NonNegativeFloat",
    "PositiveFloat",
    "RunConfig",
    "SAMPLE_RATE",
    "SpeakerConfig",
    "SpeechEncoderConfig",
    "Task",
    "TrainConfig",
    "VocoderConfig",
    "WhisperConfig",
    "find_first_difference",
    "list_presets",
    "load_config",
]
