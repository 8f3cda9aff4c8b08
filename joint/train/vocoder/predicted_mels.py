"""Ground-truth-aligned mels, which a model predicts for recordings, for fine-tuning a vocoder."""

import zlib
from functools import cached_property
from pathlib import Path

import torch
from accelerate.utils import send_to_device
from msgspec.structs import replace

from joint.config import DataConfig, find_first_difference
from joint.config.joint_training import JointTrainConfig
from joint.config.vocoder_training import VocoderRunConfig
from joint.data.batches import UtteranceBatches
from joint.data.cache import Arrays, FeatureCache
from joint.data.examples import ExampleLoader
from joint.data.features import AUDIO_VERSION, open_audio_cache
from joint.data.utterance import Utterance
from joint.errors import JointError
from joint.models.tts.denoise import match_noise_floor
from joint.nn.device import has_fast_bf16
from joint.storage.model_directory import MODEL_WEIGHTS, read_model_info, resolve_model_directory
from joint.train.joint.objective import JointObjective

_VERSION = 1  # increment when cached values change


def open_predicted_mel_cache(config: VocoderRunConfig, device: torch.device) -> FeatureCache:
    """Open the cache of `predicted` [frames, bins], which the model `config.data.mels_from` computes on `device`.

    It is decoded from the text with the recording's durations, F0 and voice. The recording's noise floor is added,
    or the vocoder would learn to add noise. A recording without usable text keeps its ground-truth mel.
    """
    directory = resolve_model_directory(config.data.mels_from)
    info = read_model_info(directory)
    if "tts" not in info.config.tasks:
        raise JointError(f'data.mels_from={directory}: model.tasks={list(info.config.tasks)} lacks "tts"')
    if difference := find_first_difference(config.vocoder.mel, info.config.mel):
        raise JointError("data.mels_from: the vocoder has mel.{} {}, but the model has {}".format(*difference))
    checksum = zlib.crc32((directory / MODEL_WEIGHTS).read_bytes())
    settings = {"version": _VERSION, "audio": AUDIO_VERSION, "weights": checksum}
    return FeatureCache(Path(config.data.cache), "predicted", settings, _MelPredictor(directory, config.data, device))


class _MelPredictor:
    """Computes one cache entry. The model is loaded on the first call, and is never pickled."""

    def __init__(self, model_directory: Path, data: DataConfig, device: torch.device) -> None:
        self.model_directory, self.data, self.device = model_directory, data, device
        info = read_model_info(model_directory)
        self.info = replace(info, config=replace(info.config, tasks=("speaker", "tts"), heads={}))
        self.loader = ExampleLoader(open_audio_cache(Path(data.cache)), replace(data, repeat={}), self.info)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.model_directory, self.data, self.device)

    @cached_property
    def objective(self) -> JointObjective:
        config = JointTrainConfig(steps=1)
        return JointObjective.load_model(self.model_directory, self.info, config, self.data.cache, self.device)

    @torch.no_grad()
    def __call__(self, utterance: Utterance) -> Arrays:
        objective, loader, device = self.objective, self.loader, self.device
        if utterance.is_transcribed and loader.load(utterance):
            batch = send_to_device(UtteranceBatches([utterance], loader, {})[0], device)
            with torch.autocast(device.type, torch.bfloat16, has_fast_bf16(device)):
                output = objective.run(batch)
            mel = match_noise_floor(output["decoded"], output["mel"], output.frame_mask)
        else:
            mel = objective.network.mel(torch.from_numpy(loader.audio_cache[utterance]["waveform"])[None].to(device))
        return {"predicted": mel[0].half().cpu().numpy()}
