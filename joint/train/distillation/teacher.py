"""The frozen model whose speech encoder is distilled."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from joint.data.batches import Batch
from joint.models.inference import InferenceModel, Tensors

CACHED_BATCH_COUNT = 256


class Teacher:
    """Runs the speech encoder of `model` up to Transformer layer `depth`. It is no part of an objective's state."""

    def __init__(self, model: InferenceModel, depth: int) -> None:
        self.model, self.depth, self.frozen_encoder = model, depth, model.frozen_encoder
        self.encoder = self.frozen_encoder.module
        self.layers = self.encoder.backbone.encoder.layers[:depth]
        self._cache: OrderedDict[str, Tensor] = OrderedDict()

    def __deepcopy__(self, memo: object) -> Self:
        """An objective and its EMA share one teacher."""
        return self

    def get_hidden_states(self, batch: Batch) -> Tensor:
        """Return the states [depth + 1, batch, frames, channels] of `batch`.

        They cost more than a training step, so those of a batch with a `cache_key` go to a float16 LRU cache.
        """
        if (key := batch.get("cache_key")) is None:
            return self._compute_hidden_states(batch["waveform"]).float()
        if key not in self._cache:
            self._cache[key] = self._compute_hidden_states(batch["waveform"]).half()
        self._cache.move_to_end(key)
        if len(self._cache) > CACHED_BATCH_COUNT:
            self._cache.popitem(last=False)
        return self._cache[key].float()

    def run_asr_head(self, states: Sequence[Tensor]) -> Tensors:
        """Return the speech embedding and CTC log-probabilities of `states`, or () without ASR or enough layers."""
        config = self.model.info.config
        if "asr" not in config.tasks or config.speech.layers[-1] > self.depth:
            return ()
        return self.model.encode_speech(torch.cat([states[layer] for layer in config.speech.layers], 2).float())

    @torch.no_grad()
    def _compute_hidden_states(self, waveform: Tensor) -> Tensor:
        with self.frozen_encoder.autocast():
            x = self.encoder.embed_waveform(waveform)
            return torch.stack(self.encoder.compute_hidden_states(x, None, self.depth))
