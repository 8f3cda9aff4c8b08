"""Synthesize one sentence in a single pass, with a voice, rate, pitch and volume for each word."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from joint.config import ENGLISH, FRAME_RATE
from joint.runtime.protocol import FloatArray, IntArray, Runtime
from joint.runtime.voice import Voice
from joint.tasks.render import MAX_SEMITONES, adapt_f0, vocode_mel
from joint.tasks.synthesis.intonation import apply_intonation
from joint.tasks.synthesis.loudness import limit_peaks
from joint.text.script.style import Style
from joint.text.symbols import PAUSE, SENTENCE_BOUNDARY, Word, symbols_to_ids, words_to_mark_ids, words_to_tokens

MIN_SPEED, MAX_SPEED = 0.25, 4.0
_MAX_TOKEN_FRAMES = 50
_MAX_BOUNDARY_FRAMES = 20  # some corpora have a second of leading and trailing silence
_MIN_MEAN_TOKEN_FRAMES = 3.1  # at faster speaking rates, adjacent phonemes merge
_SINGLE_WORD_SPEED = 0.85  # isolated words are spoken more slowly, and most training utterances are sentences
_MAX_RANGE_SCALE, _RANGE_DEVIATIONS = 3.0, 4  # a pitch range in Hz spans this many standard deviations
_SMOOTHING_FRAMES = 5


class Prosody(NamedTuple):
    """How to speak a word. `speed`, `range_scale` and `gain` are factors."""

    voice: Voice
    speed: float = 1.0
    semitones: float = 0.0
    range_scale: float = 1.0
    gain: float = 1.0


class SentenceEmbedding(NamedTuple):
    """The shared embedding of a sentence, and its alignment."""

    z: FloatArray  # [frames, dim]
    words: Sequence[Word]
    word_frames: IntArray  # [words, 2], the start and end of each word's phonemes
    mark_ids: IntArray  # [frames]
    frame_tokens: list[str]


def resolve_prosody(style: Style, voice: Voice, speed: float, semitones: float) -> Prosody:
    """Combine `style` with the caller's `speed` and pitch shift in `semitones`, clamped to their limits."""
    mean_hz = voice.mean_f0_hz * 2 ** (semitones / 12)
    semitones += 12 * np.log2(max(style.pitch.compute_ratio(mean_hz), 1e-3)) + style.emphasis.semitones
    range_scale = style.pitch_range.compute_ratio(_RANGE_DEVIATIONS * mean_hz * max(float(voice.log_f0_std), 1e-3))
    return Prosody(
        voice,
        min(max(speed * style.rate * style.emphasis.rate, MIN_SPEED), MAX_SPEED),
        min(max(semitones, -MAX_SEMITONES), MAX_SEMITONES),
        min(max(range_scale, 0.0), _MAX_RANGE_SCALE),
        10 ** ((style.volume_db + style.emphasis.volume_db) / 20),
    )


def embed_sentence(
    runtime: Runtime, words: Sequence[Word], prosodies: Sequence[Prosody], breaks: Mapping[int, float]
) -> SentenceEmbedding:
    """Embed `words`, each with one of `prosodies`. `breaks` has the maximum seconds of the pause before a word."""
    marked = _mark_pauses(words, prosodies, breaks)
    tokens, mark_ids = words_to_tokens(marked, pauses=True), np.array(words_to_mark_ids(marked), np.int64)
    token_counts = np.array([len(word.phonemes) + 1 for word in words])  # with the boundary after the word
    word_indices = np.concatenate([[0], np.repeat(np.arange(len(words)), token_counts)])
    boundary_indices = token_counts.cumsum()
    durations = np.zeros(len(tokens), np.float32)
    for voice in dict.fromkeys(prosody.voice for prosody in prosodies):
        states, voice_durations = _encode_tokens(runtime, tokens, voice, mark_ids)  # all voices give these states
        is_selected = np.array([prosody.voice is voice for prosody in prosodies])[word_indices]
        durations[is_selected] = voice_durations[is_selected]
    speeds = [prosody.speed * (_SINGLE_WORD_SPEED if len(words) == 1 else 1) for prosody in prosodies]
    durations /= np.array(speeds, np.float32)[word_indices]
    for index, seconds in breaks.items():
        if seconds:
            durations[boundary_indices[index - 1]] = min(durations[boundary_indices[index - 1]], seconds * FRAME_RATE)
    # Rounding the cumulative sum preserves the total duration. A token with 0 frames still conditions its neighbors.
    end_frames = np.cumsum(durations).round().astype(np.int64)
    word_frames = np.stack([end_frames[boundary_indices - token_counts], end_frames[boundary_indices - 1]], 1)
    frame_counts = np.diff(end_frames, prepend=0)
    z, frame_tokens = runtime.embed_text(states, frame_counts), np.repeat(tokens, frame_counts).tolist()
    return SentenceEmbedding(z, words, word_frames, mark_ids.repeat(frame_counts), frame_tokens)


def render_sentence(
    runtime: Runtime, embedding: SentenceEmbedding, prosodies: Sequence[Prosody], sample_rate: int
) -> FloatArray:
    """Return the waveform [samples] of `embedding` at `sample_rate` Hz.

    Each voice decodes the whole sentence and contributes the frames of its own words, so the intonation continues.
    """
    z, words, word_frames, mark_ids, frame_tokens = embedding
    change_frames = (word_frames[:-1, 1] + word_frames[1:, 0]) // 2
    word_indices = np.searchsorted(change_frames, np.arange(len(z)), "right")
    semitones = _smooth_values([prosody.semitones for prosody in prosodies], word_indices)
    range_scale = _smooth_values([prosody.range_scale for prosody in prosodies], word_indices)
    mel = np.zeros((len(z), runtime.info.config.mel.bins), np.float32)
    f0, voiced = np.zeros(len(z), np.float32), np.zeros(len(z), bool)
    for voice in dict.fromkeys(prosody.voice for prosody in prosodies):
        voice_f0, voice_voiced = runtime.predict_pitch(z, voice, mark_ids)
        voice_f0 = adapt_f0(voice_f0, voice_voiced, voice, semitones, range_scale)
        if runtime.info.config.language.code == ENGLISH:
            voice_f0, voice_voiced = apply_intonation(voice_f0, voice_voiced, words, word_frames, frame_tokens)
        frames = np.array([prosody.voice is voice for prosody in prosodies])[word_indices]
        mel[frames] = runtime.decode_mel(z, voice, voice_f0 * voice_voiced)[frames]
        f0[frames], voiced[frames] = voice_f0[frames], voice_voiced[frames]
    samples = vocode_mel(runtime, mel, f0, voiced, sample_rate)
    if all(prosody.gain == 1 for prosody in prosodies):
        return samples
    frame_gains = np.array([prosody.gain for prosody in prosodies])[word_indices]
    gains = np.interp(np.arange(len(samples)) * FRAME_RATE / sample_rate - 0.5, np.arange(len(z)), frame_gains)
    return limit_peaks(samples * gains.astype(np.float32), sample_rate)


def _mark_pauses(words: Sequence[Word], prosodies: Sequence[Prosody], breaks: Mapping[int, float]) -> list[Word]:
    """Add a comma before a break or a change of voice. A break of 0 s removes one. The end needs a mark too."""
    marked = [*words[:-1], replace(words[-1], mark=words[-1].mark or ".")]
    for index, word in enumerate(words[:-1], 1):
        if index in breaks or prosodies[index].voice is not prosodies[index - 1].voice:
            marked[index - 1] = replace(word, mark="," if breaks.get(index, 1) else "")
    return marked


def _encode_tokens(
    runtime: Runtime, tokens: list[str], voice: Voice, mark_ids: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the states [tokens, dim] of `tokens`, and their bounded durations [tokens] in frames for `voice`."""
    states, durations = runtime.encode_text(symbols_to_ids(tokens, runtime.info.tokens), voice, mark_ids)
    durations = durations.clip(1, _MAX_TOKEN_FRAMES)
    durations[[0, -1]] = durations[[0, -1]].clip(max=_MAX_BOUNDARY_FRAMES)
    if runtime.info.config.language.code == ENGLISH:
        is_speech = np.array([token not in (SENTENCE_BOUNDARY, PAUSE) for token in tokens])
        durations[is_speech] *= max(_MIN_MEAN_TOKEN_FRAMES / durations[is_speech].mean(), 1)
    return states, durations


def _smooth_values(word_values: list[float], word_indices: IntArray) -> FloatArray:
    """Return a moving average [frames] of the values of the words at `word_indices` [frames]."""
    padded = np.pad(np.array(word_values)[word_indices], _SMOOTHING_FRAMES // 2, "edge")
    return (np.convolve(padded, np.ones(_SMOOTHING_FRAMES), "valid") / _SMOOTHING_FRAMES).astype(np.float32)
