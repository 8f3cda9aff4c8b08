"""Batches of cached Whisper features, with their CTC targets and text embeddings."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from joint.config import HOP_LENGTH
from joint.config.adapter_training import AdapterDataConfig
from joint.data.batches import Batch, UtteranceBatches, pad_rows, round_up
from joint.data.cache import Arrays, FeatureCache, dequantize_features
from joint.data.examples import NO_USABLE_UTTERANCE, ExampleLoader
from joint.data.features import AUDIO_VERSION, open_audio_cache
from joint.data.utterance import Utterance
from joint.errors import AudioError, JointError
from joint.models.inference import make_full_mask
from joint.models.network import JointNetwork
from joint.models.tts.aligner import compute_viterbi_durations, label_pauses
from joint.storage.model_directory import ModelInfo
from joint.train.adapter.features import WhisperFeatureExtractor, open_whisper_cache, trim_utterances

_FRAME_MULTIPLE = 16


class TargetEncoder:
    """Computes an utterance's targets with the frozen `network` of `info`, whose weights have `digest`."""

    def __init__(self, network: JointNetwork, info: ModelInfo, digest: str) -> None:
        self.network, self.info, self.digest = network, info, digest

    @torch.no_grad()
    def embed_text(self, waveform: np.ndarray, token_ids: list[int]) -> np.ndarray:
        """Return z_text [frames, dim] of `token_ids`, aligned with the clean `waveform` [samples]."""
        network, device = self.network, self.network.mel.window.device
        with torch.autocast(device.type, enabled=False):
            mel, tokens = network.mel(torch.tensor(waveform, device=device)[None]), torch.tensor([token_ids]).to(device)
            frame_mask, token_mask = make_full_mask(mel), make_full_mask(tokens)
            lengths = frame_mask.sum(1), token_mask.sum(1)
            durations = compute_viterbi_durations(network.aligner(mel, lengths[0], tokens, lengths[1]), *lengths)
            states = network.text(label_pauses(tokens, durations, self.info.tokens), token_mask)
            return network.embed_text(states, durations, token_mask, frame_mask)[0].half().cpu().numpy()


class AdapterBatches:
    """Padded batches of the manifest `name`, augmented as `data` specifies.

    Keys: `features` [batch, frames, width], `characters` [batch, symbols], `frame_lengths` and `character_lengths`
    [batch], the list `utterances`, and for a model that speaks `z_text` [batch, frames, dim].
    """

    def __init__(
        self,
        name: str,
        utterances: Sequence[Utterance],
        data: AdapterDataConfig,
        extractor: WhisperFeatureExtractor,
        target_encoder: TargetEncoder,
        seed: int = 0,
    ) -> None:
        root, self._target_encoder = Path(data.cache), target_encoder
        self._loader = ExampleLoader(open_audio_cache(root), data, target_encoder.info)
        self._sampler = UtteranceBatches(
            self._loader.filter_usable(name, trim_utterances(utterances, root)), self._loader, {}, seed
        )
        self.batches_per_epoch = self._sampler.batches_per_epoch
        self._features = open_whisper_cache(extractor, data, self._sampler.add_noise)
        key = {"version": AUDIO_VERSION, "model": target_encoder.digest}
        self._targets = FeatureCache(root, "targets", key, self._compute_targets, depends_on_text=True)

    def precompute(self) -> None:
        """Fill the caches, so that loading a batch runs no model."""
        for cache in (self._targets, self._features):
            cache.precompute(self._sampler.utterances)

    def __getitem__(self, index: int) -> Batch:
        """Return batch `index`, or the next batch that has a usable utterance."""
        for next_index in range(index, index + 2 * self.batches_per_epoch):
            if rows := [row for u in self._sampler.get_utterances(next_index) if (row := self._load_row(u))]:
                return _collate(*zip(*rows, strict=True))
        raise JointError(NO_USABLE_UTTERANCE)

    def _load_row(self, utterance: Utterance) -> tuple[Utterance, np.ndarray, Arrays] | None:
        try:
            targets = self._targets[utterance]
            return utterance, dequantize_features(self._features[utterance]), targets
        except AudioError as error:
            self._loader.report_skipped(utterance, str(error))
            return None

    def _compute_targets(self, utterance: Utterance) -> Arrays:
        waveform = utterance.load_audio()
        if isinstance(symbols := self._loader.validate_and_encode(utterance, len(waveform) // HOP_LENGTH), str):
            raise AudioError(symbols)
        characters, tokens, _ = symbols
        text_targets = {"z_text": self._target_encoder.embed_text(waveform, tokens)} if tokens else {}
        return {"characters": np.array(characters, np.int32)} | text_targets


def _collate(utterances: Sequence[Utterance], features: Sequence[np.ndarray], targets: Sequence[Arrays]) -> Batch:
    frame_count = round_up(max(map(len, features)), _FRAME_MULTIPLE)
    characters = [row["characters"] for row in targets]
    batch = {
        "utterances": list(utterances),
        "features": pad_rows(features, frame_count),
        "frame_lengths": torch.tensor([*map(len, features)]),
        "characters": pad_rows(characters, max(map(len, characters))).long(),
        "character_lengths": torch.tensor([*map(len, characters)]),
    }
    if "z_text" in targets[0]:
        batch["z_text"] = pad_rows([row["z_text"] for row in targets], frame_count)
    return batch
