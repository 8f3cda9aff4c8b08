"""The cached output of a frozen speech encoder."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from joint.config import HOP_LENGTH, ModelConfig, SpeechEncoderConfig
from joint.data.batches import Batch, pad_rows
from joint.data.cache import Arrays, FeatureCache, dequantize_features, quantize_features
from joint.data.features import AUDIO_VERSION, open_audio_cache
from joint.data.utterance import Utterance
from joint.models.encoders.pretrained import fetch_checkpoint
from joint.models.encoders.speech_encoder import FrozenSpeechEncoder


class EncoderFeatureCache(FeatureCache):
    """Quantised features, and the `logits` of the encoder's own CTC head if it has one."""

    def __init__(self, root: Path, config: SpeechEncoderConfig, device: torch.device) -> None:
        self.encoder, self.audio_cache = FrozenSpeechEncoder(config, device), open_audio_cache(root)
        key: dict[str, object] = {"version": AUDIO_VERSION, "speech": config}
        if config.revision is None:  # an unpinned checkpoint can change under the same name
            stat = (fetch_checkpoint(config) / "model.safetensors").stat()
            key["weights"] = (stat.st_size, stat.st_mtime_ns)
        super().__init__(root, "encoder", key, self._compute_entry)

    def __deepcopy__(self, memo: object) -> Self:
        """Copies of an objective share one encoder."""
        return self

    def add_features(self, batch: Batch) -> Batch:
        """Return `batch` with `features` and `encoder_logits`. Augmented rows bypass the cache, as one batch."""
        if "features" in batch:
            return batch
        waveforms = batch["noisy_waveform" if "noisy_waveform" in batch else "waveform"]
        augmented_rows = [row for row, is_augmented in enumerate(batch["augmented"]) if is_augmented]
        cached_rows = [row for row, is_augmented in enumerate(batch["augmented"]) if not is_augmented]
        parts = []
        if cached_rows:
            entries = [self[batch["utterances"][row]] for row in cached_rows]
            columns = [
                [*map(dequantize_features, entries)],
                [x["logits"] for x in entries if "logits" in x],
            ]
            frame_count = waveforms.shape[1] // HOP_LENGTH
            parts.append([pad_rows(x, frame_count).to(waveforms.device, non_blocking=True) for x in columns if x])
        if augmented_rows:
            parts.append(self._encode(waveforms[augmented_rows], batch["sample_lengths"][augmented_rows]))
        order = np.argsort(cached_rows + augmented_rows).tolist()
        tensors = (torch.cat(column)[order] if len(column) > 1 else column[0] for column in zip(*parts, strict=True))
        return batch | dict(zip(("features", "encoder_logits"), tensors, strict=False))

    def _compute_entry(self, utterance: Utterance) -> Arrays:
        features, *logits = self._encode(torch.from_numpy(self.audio_cache[utterance]["waveform"])[None])
        arrays = quantize_features(features[0].cpu().numpy())
        return arrays | {"logits": logits[0][0].half().cpu().numpy()} if logits else arrays

    def _encode(self, waveforms: Tensor, sample_lengths: Tensor | None = None) -> list[Tensor]:
        """Return the features of `waveforms` [batch, samples], and the logits if the encoder has a CTC head."""
        with torch.random.fork_rng(devices=[]):  # the first call builds the encoder, which draws random numbers
            return [x for x in self.encoder(waveforms, sample_lengths) if x is not None]


def open_encoder_cache(root: str, model: ModelConfig, device: torch.device) -> EncoderFeatureCache | None:
    """Return the cache under the directory `root`, or None unless `model` reads a frozen speech encoder."""
    is_frozen = model.speech.frozen and model.uses_speech_encoder
    return EncoderFeatureCache(Path(root), model.speech, device) if is_frozen else None
