"""Load utterances as training examples, and skip those that cannot be trained on."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from joint.audio.level import Samples
from joint.config import FRAME_RATE, DataConfig
from joint.data.cache import FeatureCache
from joint.data.phonemes import PhonemeCache
from joint.data.utterance import Utterance
from joint.errors import AudioError, JointError
from joint.storage.model_directory import ModelInfo
from joint.text.languages import get_language

log = logging.getLogger(__name__)

NO_USABLE_UTTERANCE = "no usable utterance remains in a manifest: see the warnings above"
_MIN_FRAMES = 8


class Example(NamedTuple):
    """An utterance with its `waveform` [samples], `f0` [frames] in Hz, CTC ids, text encoder ids and their mark ids."""

    utterance: Utterance
    waveform: Samples
    f0: Samples
    characters: list[int]
    tokens: list[int]
    marks: list[int]


type SymbolIds = tuple[list[int], list[int], list[int]]  # the last three fields of `Example`


class ExampleLoader:
    """Loads examples from `audio_cache` on demand, so that a long manifest does not delay the start of training.

    With `model_info`, transcripts are encoded with that model's `characters` and `tokens` vocabularies. An utterance
    without a transcript is then skipped, unless `keeps_untranscribed`.
    """

    def __init__(
        self,
        audio_cache: FeatureCache,
        data: DataConfig,
        model_info: ModelInfo | None = None,
        keeps_untranscribed: bool = False,
    ) -> None:
        self.audio_cache, self.data, self.model_info = audio_cache, data, model_info
        self.keeps_untranscribed = keeps_untranscribed
        if model_info:
            self.language = get_language(model_info.config.language)
            self.character_ids = {character: index for index, character in enumerate(model_info.characters)}
            self.token_ids = {token: index for index, token in enumerate(model_info.tokens)}
        if model_info and "tts" in model_info.config.tasks:
            self.phoneme_cache = PhonemeCache(audio_cache.directory.parent, model_info.config.language)
        self.skipped_utterances: set[Utterance] = set()

    def is_untranscribed(self, utterance: Utterance) -> bool:
        """Whether `utterance` is loaded without symbols, beside others that have them."""
        return self.keeps_untranscribed and not utterance.is_transcribed

    def filter_usable(self, name: str, utterances: Sequence[Utterance]) -> list[Utterance]:
        """Return the `utterances` whose manifest fields are usable, and log the skip counts under `name`."""
        usable, reasons = [], Counter[str]()
        for utterance in utterances:
            # Typical speech has one letter per three frames, so only atypical text is encoded in advance.
            is_atypical = not utterance.text.isascii() or 2 * len(utterance.text) > utterance.frame_count
            result = self.validate_and_encode(utterance if is_atypical else None, utterance.frame_count)
            if isinstance(result, str):
                reasons[result] += 1
            else:
                usable.append(utterance)
        counts = "".join(f"; skipped {count}: {reason}" for reason, count in reasons.items())
        if not usable:
            raise JointError(f"{name}: no usable utterance{counts}")
        log.info("%s: %d utterances, %.2f hours%s", name, len(usable), sum(u.duration for u in usable) / 3600, counts)
        return usable

    def load(self, utterance: Utterance) -> Example | None:
        """Return the example of `utterance`, or None if it is unusable."""
        try:
            arrays = self.audio_cache[utterance]
            result = self.validate_and_encode(utterance, len(arrays["f0"]))
        except AudioError as error:
            result = str(error)
        if not isinstance(result, str):
            return Example(utterance, arrays["waveform"].astype(np.float32), arrays["f0"], *result)
        self.report_skipped(utterance, result)
        return None

    def report_skipped(self, utterance: Utterance, reason: str) -> None:
        """Log that `utterance` is skipped for `reason`, unless that was logged before."""
        if utterance not in self.skipped_utterances:
            self.skipped_utterances.add(utterance)
            log.warning("skipped %s (%d so far): %s", utterance.id, len(self.skipped_utterances), reason)

    def validate_and_encode(self, utterance: Utterance | None, frame_count: int) -> SymbolIds | str:
        """Return the symbol ids of `utterance`, or the reason to skip it. None checks the length."""
        data, info = self.data, self.model_info
        if frame_count > data.max_seconds * FRAME_RATE:
            return f"longer than data.max_seconds ({data.max_seconds:g})"
        if frame_count < data.min_seconds * FRAME_RATE:
            return "shorter than the crop"
        if frame_count < _MIN_FRAMES:
            return f"shorter than {_MIN_FRAMES / FRAME_RATE} s"
        if info is None or utterance is None or self.is_untranscribed(utterance):
            return [], [], []
        if not (units := self.language.text_to_units(utterance.text)):
            return f"no {self.language.name} words in the transcript"
        tokens = self.phoneme_cache.load_tokens(utterance) if "tts" in info.config.tasks else []
        if max(len(units) + sum(a == b for a, b in pairwise(units)), len(tokens)) > frame_count:
            return "more symbols than frames"
        # Only validation text can hold out-of-vocabulary symbols. The error rates still count them.
        character_ids = [self.character_ids[unit] for unit in units if unit in self.character_ids]
        known = [(self.token_ids[token], mark_id) for token, mark_id in tokens if token in self.token_ids]
        return character_ids, [token_id for token_id, _ in known], [mark_id for _, mark_id in known]
