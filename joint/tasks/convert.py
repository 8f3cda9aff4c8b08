"""Voice conversion: resynthesize speech in a target voice."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from joint.audio.chunking import has_speech, read_chunks
from joint.audio.io import AudioSource, get_source_name
from joint.audio.pitch import interpolate_unvoiced, track_pitch
from joint.config import MAX_WHISPER_SECONDS, SAMPLE_RATE
from joint.errors import AudioError
from joint.runtime.protocol import FloatArray, Runtime
from joint.runtime.voice import Voice
from joint.tasks.render import check_output_rate, check_pitch_shift, render_waveform

# An adapter regresses to the text embedding, and reaches about 0.8 of its deviation, which oversmooths the mel.
_ADAPTER_GAIN = 1.25


def convert_voice(
    runtime: Runtime, source: AudioSource, voice: Voice, pitch: float, sample_rate: int
) -> Iterator[FloatArray]:
    """Return waveform chunks [samples] in `voice`, with the total duration, timing and intonation of `source`.

    `pitch` is a shift in semitones, and `sample_rate` the output's, in Hz. A `source` without speech raises
    `AudioError` before iteration starts.
    """
    check_pitch_shift(pitch)
    check_output_rate(sample_rate)
    chunks, silence_lengths = read_chunks(source, MAX_WHISPER_SECONDS), list[int]()
    for chunk in chunks:
        if has_speech(chunk):
            silence = (np.zeros(length, np.float32) for length in silence_lengths)
            return _convert_chunks(runtime, chain(silence, [chunk], chunks), voice, pitch, int(sample_rate))
        silence_lengths.append(len(chunk))
    raise AudioError(f"{get_source_name(source)}: no speech to convert: it is too short, silent, or steady noise")


def _convert_chunks(
    runtime: Runtime, chunks: Iterable[FloatArray], voice: Voice, pitch: float, sample_rate: int
) -> Iterator[FloatArray]:
    """Pad each output chunk to its cumulative length, so that rounding does not accumulate."""
    input_length = output_length = 0
    for chunk in chunks:
        input_length += len(chunk)
        length = round(input_length * sample_rate / SAMPLE_RATE) - output_length
        output_length += length
        waveform = _convert_chunk(runtime, chunk, voice, pitch, sample_rate)[:length]
        yield np.pad(waveform, (0, length - len(waveform)))


def _convert_chunk(runtime: Runtime, samples: FloatArray, voice: Voice, pitch: float, sample_rate: int) -> FloatArray:
    if not has_speech(samples):
        return samples[:0]
    f0, z = track_pitch(samples), runtime.encode_speech(samples).z
    z = _ADAPTER_GAIN * z if runtime.encoder_directory else z
    return render_waveform(runtime, z, voice, interpolate_unvoiced(f0), f0 > 0, pitch, sample_rate)
