"""ASR error rates, and speech-to-text retrieval accuracy in the shared embedding space."""

from collections.abc import Callable, Sequence

import numpy as np
from tqdm import tqdm

from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance, sample_evenly
from joint.evaluate.error_rates import compute_error_rates
from joint.runtime.protocol import FloatArray
from joint.tasks.model import Model
from joint.tasks.transcribe import decode_segments, encode_utterance

_MAX_RETRIEVAL_UTTERANCES = 100


def score_asr(
    model: Model, utterances: Sequence[Utterance], transcribe: Callable[[FloatArray], str] | None = None
) -> dict[str, float]:
    """Return the error rates of `model` on `utterances` in percent, with its language's primary metric first.

    `transcribe`, a function from a waveform [samples] to text, replaces the recognizer of `model`.
    """
    references = [model.language.normalize_transcript(utterance.text) for utterance in utterances]
    waveforms = (utterance.load_audio() for utterance in tqdm(utterances, "asr", unit="file", disable=None))
    transcribe = transcribe or (lambda x: decode_segments(encode_utterance(model.runtime, x), model.asr_decoder))
    return compute_error_rates(model.language, references, [*map(transcribe, waveforms)])


def score_retrieval(model: Model, utterances: Sequence[Utterance]) -> dict[str, float]:
    """Return top-1 speech-to-text retrieval accuracy in percent, on up to 100 `utterances` with distinct texts."""
    by_text = {model.language.normalize_transcript(u.text): u for u in utterances if u.text}
    utterances, is_correct = sample_evenly([*by_text.values()], _MAX_RETRIEVAL_UTTERANCES), []
    if len(utterances) < 2:
        return {}
    text_embeddings = [_normalize_rows(model.embed_text(utterance.text)) for utterance in utterances]
    for index, utterance in enumerate(tqdm(utterances, "retrieval", unit="file", disable=None)):
        speech = _normalize_rows(model.embed_speech(Audio(utterance.load_audio(), SAMPLE_RATE)))
        is_correct.append(np.argmin([compute_dtw_distance(speech, text) for text in text_embeddings]) == index)
    return {"finds_own_text": 100 * float(np.mean(is_correct))}


def compute_dtw_distance(first: FloatArray, second: FloatArray) -> float:
    """Return the mean cosine distance on the DTW path between `first` and `second`, both unit-norm [frames, dim]."""
    import librosa

    costs, path = librosa.sequence.dtw(C=1 - first @ second.T)
    return float(costs[-1, -1] / len(path))


def _normalize_rows(embeddings: FloatArray) -> FloatArray:
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))
