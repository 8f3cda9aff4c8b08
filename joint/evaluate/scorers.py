"""Pretrained scorers of 16 kHz waveforms: Whisper for intelligibility, and Resemblyzer for speaker similarity."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

import jiwer
import numpy as np
import torch

from joint.audio.chunking import split_at_pauses
from joint.audio.level import Samples
from joint.config import SAMPLE_RATE
from joint.environment import limit_onednn_cache
from joint.evaluate.error_rates import load_whisper_normalizer
from joint.hub import fetch_snapshot
from joint.models.speaker.resemblyzer import load_resemblyzer
from joint.nn.device import has_fast_bf16, select_device

WHISPER = "openai/whisper-base"
WHISPER_REVISION = "e37978b90ca9030d5170a5c07aadb050351a65bb"
WHISPER_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)

_BATCH_SIZE, _WINDOW_SECONDS = 16, 30
_MAX_TOKENS_PER_SECOND = 8  # twice the rate of fast speech; bounds Whisper's repetition loops


class WhisperScorer:
    """Whisper base with greedy decoding on `device`. The weights load on first use."""

    def __init__(self, device: str | None = None) -> None:
        limit_onednn_cache()
        self.device = select_device(device)
        self.dtype = torch.bfloat16 if has_fast_bf16(self.device) else torch.float32

    @cached_property
    def _processor_and_model(self) -> tuple[Any, Any]:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        directory = fetch_snapshot(WHISPER, WHISPER_FILES, WHISPER_REVISION)
        # On a CPU, eager attention doubles the decoder's speed, and SDPA is faster for the encoder.
        load: Any = transformers.WhisperForConditionalGeneration.from_pretrained
        model, sdpa_model = (load(directory, dtype=self.dtype, attn_implementation=name) for name in ("eager", "sdpa"))
        model.model.encoder = sdpa_model.model.encoder
        return transformers.WhisperProcessor.from_pretrained(directory), model.to(self.device).eval()

    def transcribe(self, recordings: Iterable[Samples]) -> list[str]:
        """Return the text of each of `recordings`, which are waveforms [samples] of any length."""
        processor, model = self._processor_and_model
        chunks = (
            (index, chunk)
            for index, samples in enumerate(recordings)
            for _, chunk in split_at_pauses(samples, _WINDOW_SECONDS)
        )
        texts: dict[int, str] = {}
        for batch in batched(chunks, _BATCH_SIZE):
            waveforms = [chunk for _, chunk in batch]
            features = processor(waveforms, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            max_tokens = 16 + _MAX_TOKENS_PER_SECOND * max(map(len, waveforms)) // SAMPLE_RATE
            tokens = model.generate(
                features.to(self.device, self.dtype), language="en", task="transcribe", max_new_tokens=max_tokens
            )
            for (index, _), text in zip(batch, processor.batch_decode(tokens, skip_special_tokens=True), strict=True):
                texts[index] = texts.get(index, "") + text
        return list(texts.values())

    def compute_wer(self, texts: Sequence[str], recordings: Iterable[Samples]) -> float:
        """Return the WER in percent of `recordings` against `texts`, after Whisper's text normalizer."""
        normalize = load_whisper_normalizer()
        return 100 * float(jiwer.wer([*map(normalize, texts)], [*map(normalize, self.transcribe(recordings))]))


class SpeakerSimilarityScorer:
    """Resemblyzer with its preprocessing. It is an optional dependency: see `has_resemblyzer`."""

    def __init__(self) -> None:
        self._preprocess, self._encoder = load_resemblyzer()

    def embed(self, samples: Samples) -> Samples:
        """Return the unit-norm speaker embedding [256] of a waveform [samples]."""
        return np.asarray(self._encoder.embed_utterance(self._preprocess(samples)))

    def compute_centroid(self, recordings: Iterable[Samples]) -> Samples:
        """Return the unit-norm mean embedding [256] of `recordings`."""
        mean = np.mean([self.embed(samples) for samples in recordings], 0)
        return np.asarray(mean / np.linalg.norm(mean))
