"""Intelligibility and speaker similarity of TTS and voice conversion."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from tqdm import tqdm

from joint.audio.level import Samples
from joint.audio.waveform import Audio
from joint.config import SAMPLE_RATE
from joint.data.utterance import Utterance, sample_evenly
from joint.errors import JointError
from joint.evaluate.scorers import SpeakerSimilarityScorer, WhisperScorer
from joint.tasks.model import Model

_REFERENCE_COUNT = 10  # recordings per speaker centroid


def score_tts(model: Model, utterances: Sequence[Utterance], asr_scorer: WhisperScorer) -> dict[str, float]:
    """Return the WER in percent of `asr_scorer` on the texts of `utterances`, synthesized in the default voice."""
    texts = [utterance.text for utterance in _select_transcribed(utterances)]
    waveforms = (
        model.speak(text, sample_rate=SAMPLE_RATE).samples for text in tqdm(texts, "tts", unit="text", disable=None)
    )
    return {"judge_wer": asr_scorer.compute_wer(texts, waveforms)}


def score_conversion(
    model: Model,
    utterances: Sequence[Utterance],
    asr_scorer: WhisperScorer,
    speaker_scorer: SpeakerSimilarityScorer | None,
    references: Sequence[Utterance],
) -> dict[str, float]:
    """Convert `utterances` round-robin to the built-in voices other than their speaker's, and score them in percent.

    Target centroids come from `references`. Without those, they come from the model's TTS output, which biases the
    similarity upward, so that metric has a different key.
    """
    utterances, is_nearer_target = _select_transcribed(utterances), []

    @cache
    def compute_centroid(speaker: str, is_target: bool) -> Samples:
        assert speaker_scorer
        if is_target and not references:
            texts = [utterance.text for utterance in sample_evenly(utterances, _REFERENCE_COUNT)]
            return speaker_scorer.compute_centroid(
                model.speak(text, speaker, sample_rate=SAMPLE_RATE).samples for text in texts
            )
        recordings = [u for u in (references if is_target else utterances) if u.speaker == speaker]
        if not recordings:
            raise JointError(f"--references has no recording of the built-in voice {speaker}")
        return speaker_scorer.compute_centroid(u.load_audio() for u in sample_evenly(recordings, _REFERENCE_COUNT))

    def convert_utterances() -> Iterator[Samples]:
        for index, utterance in enumerate(tqdm(utterances, "vc", unit="file", disable=None)):
            voices = [voice for voice in model.voices if voice != utterance.speaker]
            if not voices:
                raise JointError(f"the model has no built-in voice to convert {utterance.speaker} into")
            voice = voices[index % len(voices)]
            samples = model.convert(Audio(utterance.load_audio(), SAMPLE_RATE), voice, sample_rate=SAMPLE_RATE).samples
            if speaker_scorer:
                embedding = speaker_scorer.embed(samples)
                target, source = compute_centroid(voice, True), compute_centroid(utterance.speaker, False)
                is_nearer_target.append(embedding @ target > embedding @ source)
            yield samples

    results = {"judge_wer": asr_scorer.compute_wer([utterance.text for utterance in utterances], convert_utterances())}
    key = "nearer_target" if references else "nearer_synthetic_target"
    return results | ({key: 100 * float(np.mean(is_nearer_target))} if is_nearer_target else {})


def _select_transcribed(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Drop empty texts (only non-speech tags), and sort by duration: a Whisper batch runs until its last item ends."""
    return sorted((utterance for utterance in utterances if utterance.text), key=lambda utterance: utterance.duration)
