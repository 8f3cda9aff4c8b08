"""Parity checks of an exported bundle against its source model."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance
from joint.evaluate.recognition import score_asr
from joint.tasks.model import Model
from joint.tasks.voices import compute_speaker_embedding

# The default WER limit is the larger of these: rounding alone changes a few words, which a small sample magnifies.
_TOLERATED_WER_POINTS, _TOLERATED_WORD_COUNT = 1.5, 8
_MAX_COSINE_DISTANCE, _MAX_MEL_DISTANCE = 0.01, 0.25
_TTS_UTTERANCE_COUNT = 8


class ParityCheck(NamedTuple):
    """The bundle's degradation `loss` in metric `name`. The check passes if it is at most `limit`."""

    name: str
    loss: float
    limit: float
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name:<32} {self.loss:7.3f}  limit {self.limit:g}  {self.detail}".rstrip()


def measure_parity(
    source: Model, bundle: Model, utterances: Sequence[Utterance], wer_limit: float | None
) -> list[ParityCheck]:
    """Compare `bundle` with `source` on `utterances`, once per task. `wer_limit` is in percentage points."""
    tasks, checks, models = source.runtime.info.config.tasks, [], (source, bundle)
    if "asr" in tasks:
        language = source.language
        references = [language.split_for_scoring(language.normalize_transcript(u.text)) for u in utterances]
        metric = next(iter(references[0]))
        if wer_limit is None:
            word_count = max(sum(len(reference[metric]) for reference in references), 1)
            wer_limit = round(max(_TOLERATED_WER_POINTS, 100 * _TOLERATED_WORD_COUNT / word_count), 1)
        source_wer, bundle_wer = (score_asr(model, utterances)[metric] for model in models)
        detail = f"{source_wer:.2f} % before, {bundle_wer:.2f} % after"
        checks.append(ParityCheck(f"{metric.upper()}, points added", bundle_wer - source_wer, wer_limit, detail))
    if "speaker" in tasks:
        waveforms = (utterance.load_audio() for utterance in utterances)
        cosines = [np.dot(*(compute_speaker_embedding(model.runtime, x) for model in models)) for x in waveforms]
        checks.append(ParityCheck("speaker, cosine distance", 1 - float(np.mean(cosines)), _MAX_COSINE_DISTANCE))
    if "tts" in tasks:
        distance = fmean(_compute_mel_distance(source, bundle, u) for u in utterances[:_TTS_UTTERANCE_COUNT])
        checks.append(ParityCheck("synthesis, log-mel distance", distance, _MAX_MEL_DISTANCE))
    return checks


def _compute_mel_distance(source: Model, bundle: Model, utterance: Utterance) -> float:
    voice = None if source.voices else Audio(utterance.load_audio(), SAMPLE_RATE)
    mels = [
        source.runtime.compute_mel(model.speak(utterance.text, voice, sample_rate=SAMPLE_RATE).samples)
        for model in (source, bundle)
    ]
    frame_count = min(map(len, mels))
    return float(np.abs(mels[0][:frame_count] - mels[1][:frame_count]).mean())
