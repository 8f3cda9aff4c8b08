"""Cached Whisper features of utterances that are trimmed to their speech and augmented once."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime
import torch

from joint.audio.level import Samples
from joint.audio.segments import Segmenter
from joint.config import FRAME_RATE, SAMPLE_RATE, WhisperConfig
from joint.config.adapter_training import AdapterDataConfig
from joint.data.augmentation import ChannelAugmenter
from joint.data.cache import Arrays, FeatureCache, quantize_features
from joint.data.features import AUDIO_VERSION
from joint.data.noise import NoiseAugmenter
from joint.data.utterance import Utterance
from joint.errors import AudioError
from joint.export.whisper_graphs import build_encoder_graph
from joint.models.encoders.whisper_encoder import load_whisper_encoder
from joint.storage.whisper_checkpoint import fetch_whisper

_AUGMENTATION_SETTINGS = ("augment", "noise", "noise_from", "snr", "rooms", "rooms_from", "telephone", "codec")


def trim_utterances(utterances: Sequence[Utterance], cache_root: Path) -> list[Utterance]:
    """Cut each of `utterances` to the span that recognition would encode. One without detected speech stays whole."""

    def find_speech_span(utterance: Utterance) -> Arrays:
        segmenter = Segmenter()
        segments = segmenter.feed(utterance.load_audio()) + segmenter.finish()
        ends = [segment.start_frame / FRAME_RATE + len(segment.samples) / SAMPLE_RATE for segment in segments]
        return {"span": np.array([segments[0].start_frame / FRAME_RATE, ends[-1]] if segments else [])}

    cache, trimmed = FeatureCache(cache_root, "speech_spans", AUDIO_VERSION, find_speech_span), []
    cache.precompute(utterances)
    for utterance in utterances:
        with suppress(AudioError, ValueError):  # the loader reports unreadable audio
            start, end = (utterance.start + cache[utterance]["span"]).tolist()
            utterance = replace(utterance, start=start, end=end, duration=end - start)
        trimmed.append(utterance)
    return trimmed


class WhisperFeatureExtractor:
    """Loads the encoder `config` on first use. On a CPU it runs the int8 graph, as inference does there."""

    def __init__(self, config: WhisperConfig, device: torch.device) -> None:
        self.config, self.device = config, device

    @cached_property
    def encode(self) -> Callable[[Samples], Samples]:
        """The function from a waveform [samples] to features [frames, width]."""
        config = self.config
        encoder = load_whisper_encoder(fetch_whisper(config), config)
        if self.device.type != "cpu":
            encoder.requires_grad_(False).to(self.device)
            return lambda x: encoder(torch.tensor(x, device=self.device)[None]).features[0].float().cpu().numpy()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        with torch.autocast("cpu", enabled=False):
            session = onnxruntime.InferenceSession(build_encoder_graph(encoder).SerializeToString(), options)
        return lambda x: session.run(None, {session.get_inputs()[0].name: x[None]})[0][0]

    def unload(self) -> None:
        """Free the encoder's memory."""
        vars(self).pop("encode", None)


def open_whisper_cache(
    extractor: WhisperFeatureExtractor, data: AdapterDataConfig, add_noise: NoiseAugmenter
) -> FeatureCache:
    """Open the cache of quantized features. An utterance's augmentation by `data` is seeded by its id."""
    augment = ChannelAugmenter(data, add_noise)

    def compute_entry(utterance: Utterance) -> Arrays:
        rng = np.random.default_rng(zlib.crc32(utterance.id.encode()))
        return quantize_features(extractor.encode(augment(utterance.load_audio(), rng)))

    settings = {name: msgspec.to_builtins(getattr(data, name)) for name in _AUGMENTATION_SETTINGS}
    key = {"version": AUDIO_VERSION, "whisper": extractor.config, "augmentation": settings}
    return FeatureCache(Path(data.cache), "whisper", key, compute_entry)
