"""The shipped model of earlier releases. Users' fine-tuned models and interrupted runs have its settings."""

from typing import Literal

from msgspec.structs import replace

from joint.config.vocoder import MelGANConfig, SourceFilterConfig, VocoderConfig
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, ModelInfo, Thresholds, read_model_info

type Release = Literal["0.8", "0.9", "0.10"]  # the last to ship each model; that of 0.8 dates from 0.5.1

EARLIER_VOCODER_CONFIGS = (
    VocoderConfig(source_filter=SourceFilterConfig()),
    VocoderConfig(source_filter=SourceFilterConfig(), melgan=MelGANConfig(channels=128)),
)
_VOICES = ("slt", "bdl", "p239", "ls19", "ls7367", "ls26", "ls163", "ls460")
_ENSEMBLE_THRESHOLDS = Thresholds(verify=0.228, identify=0.3279)
_SINGLE_HEAD_THRESHOLDS = Thresholds(verify=0.1715, identify=0.3051)
_STEP_COUNT = 10_420


def build_earlier_info(release: Release) -> ModelInfo:
    """Return the metadata of the shipped model of `release`."""
    info, has_ensemble = read_model_info(SHIPPED_MODEL_DIRECTORY), release == "0.8"
    speaker = replace(info.config.speaker, extra_head_count=2 * has_ensemble, has_voice_head=release == "0.9")
    config = replace(info.config, speaker=speaker)
    info = replace(info, config=config, thresholds=_ENSEMBLE_THRESHOLDS if has_ensemble else _SINGLE_HEAD_THRESHOLDS)
    if release == "0.10":
        return info
    config = replace(config, decoder=replace(config.decoder, punctuation=False))
    return replace(info, config=config, voices=_VOICES, steps=_STEP_COUNT)
