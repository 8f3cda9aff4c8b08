"""Sampling, forced alignment and error handling for the utterances of an analysis."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from joint.audio.waveform import Audio
from joint.config import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from joint.data.utterance import Utterance, group_by_speaker
from joint.errors import AudioError, JointError
from joint.runtime.protocol import IntArray
from joint.tasks.align import MAX_SINGLE_PASS_SECONDS, align_in_single_pass
from joint.tasks.model import Model
from joint.text.symbols import words_to_tokens

log = logging.getLogger(__name__)


class TokenAlignment(NamedTuple):
    """An utterance's audio and tokens, with each token's duration in frames and its word ("" between words)."""

    audio: Audio
    tokens: list[str]
    durations: IntArray
    words: list[str]


def align_utterance(model: Model, utterance: Utterance) -> TokenAlignment:
    """Force-align `utterance` with the TTS aligner alone. Raise `AudioError` if it is too long or has no words."""
    if utterance.duration > MAX_SINGLE_PASS_SECONDS:
        raise AudioError(f"longer than the alignment limit of {MAX_SINGLE_PASS_SECONDS} s")
    if "tts" not in (tasks := model.runtime.info.config.tasks):
        raise JointError(f"this model was trained without the task tts: model.tasks={list(tasks)}")
    if not (pronunciations := model.language.pronounce(utterance.text)):
        raise AudioError(f"no {model.language.name} words in the transcript")
    audio, starts, words = Audio(utterance.load_audio(), SAMPLE_RATE), [0.0], [""]
    for word, phonemes in zip(pronunciations, align_in_single_pass(model.runtime, audio, pronunciations), strict=True):
        starts += [*(phoneme.start for phoneme in phonemes), phonemes[-1].end]
        words += [word.text] * len(word.phonemes) + [""]
    start_frames = np.rint(np.array(starts) * FRAME_RATE).astype(np.int64)
    durations = np.diff(start_frames, append=len(audio.samples) // HOP_LENGTH)
    return TokenAlignment(audio, words_to_tokens(pronunciations, pauses=False), durations, words)


def sample_round_robin(utterances: Sequence[Utterance], count: int, per_speaker: int = 6) -> list[Utterance]:
    """Return a seeded sample of `count` `utterances`, taking `per_speaker` from each speaker in turn."""
    rng = np.random.default_rng(0)
    groups = [[group[i] for i in rng.permutation(len(group))] for group in group_by_speaker(utterances).values()]
    groups.sort(key=lambda group: (-min(len(group), per_speaker), rng.random()))
    ranked = [(index // per_speaker, utterance) for group in groups for index, utterance in enumerate(group)]
    return [utterance for _, utterance in sorted(ranked, key=lambda pair: pair[0])[:count]]


def map_utterances[Result](
    description: str, utterances: Sequence[Utterance], function: Callable[[Utterance], Result]
) -> list[tuple[Utterance, Result]]:
    """Pair `utterances` with their results of `function`, logging and skipping those that raise `AudioError`."""
    results = []
    for utterance in tqdm(utterances, description, unit="file", disable=None):
        try:
            results.append((utterance, function(utterance)))
        except AudioError as error:
            log.warning("skipped %s: %s", utterance.id, error)
    if not results:
        raise JointError(f"{description}: no usable utterance")
    return results
