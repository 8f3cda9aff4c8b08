"""Voice samples: reading, FLAC coding for the voice store, speaker embeddings, and resolving a `Voice`."""

import io
import os
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from joint.audio.chunking import has_speech, read_chunks, split_at_pauses
from joint.audio.io import AudioSource, get_source_name, read_audio
from joint.audio.level import normalize_level
from joint.audio.pitch import track_pitch
from joint.config import SAMPLE_RATE
from joint.errors import AudioError, JointError
from joint.names import normalize_name
from joint.runtime.protocol import FloatArray, Runtime
from joint.runtime.voice import Voice, average_voices
from joint.signals import defer_signals
from joint.storage.voice_store import VoiceStore
from joint.text.script.style import VoiceRequest

MIN_SECONDS = 0.5
HIGH_PITCH_MIN_HZ = 150
_MAX_VOICE_NAME_COUNT = 8  # alternatives in one SSML attribute
_MAX_CHUNK_COUNT = 8  # chunks of up to 36 s

type VoiceSource = Voice | AudioSource | None


class UnknownVoiceError(JointError):
    """A name is not an enrolled speaker, a built-in voice or a permitted path."""


def resolve_voice(runtime: Runtime, store: VoiceStore, source: VoiceSource, *, allow_paths: bool) -> Voice:
    """Return the voice that `source` specifies: None is the first built-in voice, and audio is a sample to clone.

    A string is an enrolled name, else a built-in name (both compared in NFC), else a path if `allow_paths`.
    """
    if isinstance(source, Voice):
        return source
    if source is None:
        if not runtime.voices:
            raise JointError("this model has no built-in voice yet: train it longer, or give a voice sample")
        return next(iter(runtime.voices.values()))
    if isinstance(source, str):
        # The recordings are empty if the speaker is removed between the two queries.
        if source in store.count_recordings() and (recordings := store.read_recordings(source)):
            return compute_voice(runtime, map(decode_flac, recordings))
        for name, voice in runtime.voices.items():
            if normalize_name(name) == normalize_name(source):
                return voice
        if not (allow_paths and os.path.exists(source)):
            kinds = "a file, an enrolled name" if allow_paths else "an enrolled name"
            raise UnknownVoiceError(f"no voice {source!r}: it is not {kinds} or one of {', '.join(runtime.voices)}")
    return compute_voice(runtime, [read_voice_sample(source)])


def find_requested_voice(runtime: Runtime, store: VoiceStore, request: VoiceRequest) -> Voice:
    """Return the voice for an SSML `voice` element. A name is never opened as a path.

    It is the first known name, else the first built-in voice whose mean F0 is typical of the gender.
    """
    for name in dict.fromkeys([request.name, *request.name.split()[:_MAX_VOICE_NAME_COUNT]]):
        with suppress(UnknownVoiceError):
            return resolve_voice(runtime, store, name, allow_paths=False)
    if request.name:
        return resolve_voice(runtime, store, request.name, allow_paths=False)
    for voice in runtime.voices.values():
        if request.gender in ("neutral", "female" if voice.mean_f0_hz > HIGH_PITCH_MIN_HZ else "male"):
            return voice
    raise UnknownVoiceError(f"no built-in voice has the pitch of gender={request.gender!r}: give a name")


def read_voice_sample(source: AudioSource) -> FloatArray:
    """Read the speech in `source` as a waveform [samples], or raise `AudioError` if it is too short or has none.

    A long recording is subsampled to at most `_MAX_CHUNK_COUNT` evenly spaced chunks.
    """
    chunks: list[FloatArray] = []
    sample_count, speech_chunk_count, stride = 0, 0, 1
    for chunk in read_chunks(source):
        sample_count += len(chunk)
        if has_speech(chunk):
            if speech_chunk_count % stride == 0:
                chunks.append(chunk)
            if len(chunks) > _MAX_CHUNK_COUNT:
                chunks, stride = chunks[::2], 2 * stride
            speech_chunk_count += 1
    if sample_count < MIN_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{get_source_name(source)}: too short for a voice sample: the minimum is {MIN_SECONDS} s")
    if not chunks:
        raise AudioError(f"{get_source_name(source)}: no voice in the sample: it is silent, or steady noise")
    return np.concatenate(chunks)


def encode_flac(samples: FloatArray) -> bytes:
    """Encode a 16 kHz waveform [samples] as peak-normalized 16-bit FLAC, the voice store's format."""
    import soundfile  # slow to import, and only enrollment needs it

    buffer = io.BytesIO()
    with defer_signals():  # soundfile's I/O callbacks would swallow a handler's exception and truncate the data
        soundfile.write(buffer, samples * (0.99 / np.abs(samples).max()), SAMPLE_RATE, "PCM_16", format="FLAC")
    return buffer.getvalue()


def decode_flac(flac: bytes) -> FloatArray:
    """Decode a recording from the voice store to a level-normalized waveform [samples]."""
    return normalize_level(read_audio(io.BytesIO(flac)))


def compute_speaker_embedding(runtime: Runtime, samples: FloatArray) -> FloatArray:
    """Return the unit-norm, length-weighted mean embedding [embedding_dim] of the chunks of `samples`."""
    chunks = _split_speech_chunks([samples])
    mean = np.average([*map(runtime.embed_speaker, chunks)], 0, [*map(len, chunks)]).astype(np.float32)
    return np.asarray(mean / np.linalg.norm(mean))


def compute_voice(runtime: Runtime, recordings: Iterable[FloatArray]) -> Voice:
    """Return the length-weighted mean voice of the chunks of `recordings`, which are waveforms [samples]."""
    chunks = _split_speech_chunks(recordings)
    return average_voices([runtime.compute_voice(chunk, track_pitch(chunk)) for chunk in chunks], [*map(len, chunks)])


def _split_speech_chunks(recordings: Iterable[FloatArray]) -> list[FloatArray]:
    """Split `recordings` at pauses, and drop the chunks without speech unless no chunk has any."""
    chunks = [chunk for samples in recordings for _, chunk in split_at_pauses(samples)]
    return [*filter(has_speech, chunks)] or chunks
