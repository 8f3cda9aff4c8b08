"""Reading audio, level normalization, pitch tracking, chunking and augmentation."""

import os
import threading

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from joint import Audio, JointError
from joint.audio import io
from joint.audio.augment import augment_waveform
from joint.audio.chunking import has_speech, split_at_pauses
from joint.audio.io import read_audio, read_speech
from joint.audio.level import normalize_level
from joint.audio.pitch import interpolate_unvoiced, track_pitch

RNG = np.random.default_rng(0)


def generate_harmonic_tone(f0, seconds=1.0):
    time = np.arange(int(16_000 * seconds)) / 16_000
    return (0.1 * sum(np.sin(2 * np.pi * f0 * order * time) / order for order in range(1, 8))).astype(np.float32)


def encode_file(path, samples, codec, rate=48_000):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 16_000, rate)[None], format="flt", layout="mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 8_000, "ULAW"),
        ("a.wav", 22_050, "PCM_24"),
        ("a.wav", 48_000, "FLOAT"),
        ("a.flac", 44_100, "PCM_16"),
        ("a.mp3", 44_100, None),
        ("a.ogg", 48_000, None),
    ],
)
def test_transcript_is_independent_of_rate_and_format(model, sentence, tmp_path, name, rate, subtype):
    samples = soxr.resample(sentence.audio.samples, 16_000, rate)
    soundfile.write(tmp_path / name, np.stack([samples, 0 * samples], 1), rate, subtype)
    assert model.transcribe(tmp_path / name).text == sentence.text


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mp4", "aac"), ("a.webm", "libopus")])
def test_transcript_is_independent_of_container(model, sentence, tmp_path, name, codec):
    encode_file(tmp_path / name, sentence.audio.samples, codec)
    assert model.transcribe(tmp_path / name).text == sentence.text


@pytest.mark.parametrize("length", [b"\0\0\0\0", b"\xff\xff\xff\xff"])
def test_piped_wav_with_unknown_length_is_read_whole(tmp_path, length):
    Audio(generate_harmonic_tone(150), 16_000).save(tmp_path / "a.wav")
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = length
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data], daemon=True).start()
    np.testing.assert_array_equal(read_audio(tmp_path / "pipe"), read_audio(tmp_path / "a.wav"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"RIFF\x24\0\0\0WAVEfmt ", "not audio"),
        (b"just some text\n" * 50, "not audio"),
        (None, "No such"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(JointError, match=f"bad.wav: .*{cause}"):
        read_audio(tmp_path / "bad.wav")


def test_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Audio(generate_harmonic_tone(150), 16_000).save("private.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(JointError):
        read_audio("list.wav")


def test_audio_above_duration_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(io, "MAX_SECONDS", 0.5)
    Audio(generate_harmonic_tone(150), 16_000).save(tmp_path / "a.wav")
    encode_file(tmp_path / "a.m4a", generate_harmonic_tone(150), "aac")
    for name in ("a.wav", "a.m4a"):
        with pytest.raises(JointError, match="longer than the limit"):
            read_audio(tmp_path / name)


def test_time_range_is_sample_exact(tmp_path):
    samples = RNG.uniform(-0.5, 0.5, 40 * 16_000).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", samples, 16_000, "FLOAT")
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", 15.5, 35), samples[248_000:560_000])


def test_audio_accepts_tensors_integers_and_either_channel_order():
    samples = generate_harmonic_tone(150)
    stereo = np.stack([samples, samples])
    for array in (torch.from_numpy(stereo), stereo.T, (samples * 32768).astype(np.int16), samples.astype(float)):
        audio = Audio(array, 16_000)
        assert audio.samples.dtype == np.float32
        np.testing.assert_allclose(audio.samples, samples, atol=1e-4)
    with pytest.raises(JointError, match="not finite"):
        Audio(np.array([0.0, np.nan]), 16_000)
    with pytest.raises(JointError, match="sample rate"):
        Audio(samples, 0)


@given(st.floats(0.01, 3), st.floats(-0.2, 0.2))
def test_level_normalization_ignores_gain_and_offset(gain, offset):
    samples = generate_harmonic_tone(150)
    np.testing.assert_allclose(read_speech(Audio(samples * gain + offset, 16_000)), normalize_level(samples), atol=1e-4)


def test_level_normalization_ignores_trailing_silence():
    samples = generate_harmonic_tone(150)
    np.testing.assert_allclose(
        normalize_level(np.pad(samples, (0, 160_000)))[:16_000], normalize_level(samples), atol=1e-4
    )


@given(st.floats(65, 500))
def test_pitch_is_tracked_within_one_percent(f0):
    tracked = track_pitch(
        np.concatenate([generate_harmonic_tone(f0, 0.5), RNG.normal(0, 0.02, 8_000).astype(np.float32)])
    )
    assert len(tracked) == 50
    np.testing.assert_allclose(tracked[2:23], f0, rtol=0.01)
    assert not tracked[28:].any()


def test_unvoiced_frames_are_interpolated_in_log_f0():
    np.testing.assert_allclose(
        interpolate_unvoiced(np.array([0, 100, 0, 400, 0], np.float32)), [100, 100, 200, 400, 400], rtol=1e-5
    )


def test_stationary_signals_are_not_speech(sentence):
    noise = RNG.normal(0, 0.1, 160_000).astype(np.float32)
    for samples in (0 * noise, noise, noise.cumsum(), generate_harmonic_tone(50, 5), noise[:160]):
        assert not has_speech(samples)
    speech = sentence.audio.samples
    assert has_speech(speech) and has_speech(speech + noise[: len(speech)] * 0.2)


@given(st.integers(0, 1_000_000))
def test_chunks_partition_the_input_within_max_length(length):
    samples = np.random.default_rng(length).standard_normal(length, np.float32)
    chunks = split_at_pauses(samples, 10)
    np.testing.assert_array_equal(np.concatenate([chunk for _, chunk in chunks]), samples)
    for start_frame, chunk in chunks:
        assert len(chunk) // 320 <= 500 and np.array_equal(chunk[:9], samples[320 * start_frame :][:9])


def test_chunk_boundary_is_inside_the_pause():
    samples = generate_harmonic_tone(150, 15)
    samples[7 * 16_000 : 7 * 16_000 + 8_000] = 0
    assert [350 < start < 375 for start, _ in split_at_pauses(samples, 10)] == [False, True]


def test_augmentation_changes_waveform_and_preserves_power():
    samples = generate_harmonic_tone(150)
    augmented = augment_waveform(samples, 1.0, np.random.default_rng(0))
    assert augmented.dtype == np.float32 and np.abs(augmented - samples).max() > 0.01
    assert augmented.std() == pytest.approx(samples.std(), rel=0.01)
