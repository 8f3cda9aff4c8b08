"""Concatenated, retimed, multi-track and damaged media files."""

import io
import json
import re
import sys
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from media_files import SAMPLE_RATE, encode_media, zero_bytes
from scipy.signal import butter, correlate, sosfilt
from serving import load_protos, run_server

from joint import JointError
from joint.audio.bitstream import FileSlice
from joint.audio.io import LimitedSource, read_audio, read_blocks, read_duration
from joint.errors import AudioTooLongError

# Low-pass noise survives every codec, and correlates with itself at one lag only.
NOISE = np.random.default_rng(0).normal(0, 0.2, 8 * SAMPLE_RATE)
SIGNAL = sosfilt(butter(4, 1500, fs=SAMPLE_RATE, output="sos"), NOISE).astype(np.float32)
FIRST, SECOND = np.split(SIGNAL, 2)
DAMAGE_SUFFIXES = ["aac", "flac", "m4a", "mp3", "ogg", "opus"]


@cache
def encode_signal(suffix):
    if suffix != "ogg":
        return encode_media(suffix, SIGNAL)
    file = io.BytesIO()  # PyAV has no Vorbis encoder
    soundfile.write(file, SIGNAL, SAMPLE_RATE, format="OGG")
    return file.getvalue()


def decode_media(data, start=0.0, end=None):
    """The samples and the warnings."""
    warnings = []
    return read_audio(LimitedSource(io.BytesIO(data), 3600, "clip", warnings.append), start, end), warnings


def find_delay(samples, time):
    """How many seconds later than `time` the 0.2 s of `SIGNAL` that start there occur, exactly once."""
    excerpt = SIGNAL[round(time * SAMPLE_RATE) :][: SAMPLE_RATE // 5]
    matches = np.flatnonzero(correlate(samples, excerpt, "valid") > 0.6 * (excerpt @ excerpt))
    assert len(matches) and np.ptp(matches) < 20
    return matches.mean() / SAMPLE_RATE - time


@pytest.mark.parametrize("suffix", ["flac", "mp3", "ogg", "opus", "wav"])
def test_intact_file_has_no_shift_or_padding(suffix, tmp_path):
    samples, warnings = decode_media(encode_signal(suffix))
    assert len(samples) == len(SIGNAL) and not warnings
    assert find_delay(samples, 5) == pytest.approx(0, abs=1e-4)
    (path := tmp_path / "a").write_bytes(encode_signal(suffix))
    assert read_duration(path) == pytest.approx(8, abs=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW", "ALAW"])
@pytest.mark.parametrize("channel_count", [1, 3, 10])
def test_pcm_samples_are_exact(subtype, channel_count, tmp_path):
    soundfile.write(tmp_path / "a.wav", SIGNAL[:30_000].reshape(-1, channel_count), SAMPLE_RATE, subtype)
    expected = soundfile.read(tmp_path / "a.wav", dtype="float32", always_2d=True)[0].mean(1)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav"), expected, atol=1e-7)


@pytest.mark.parametrize("sample_count", [1, 100, 50_000])
def test_wav_is_exact_for_any_header_length(sample_count, tmp_path):
    data = encode_media("wav", SIGNAL[:sample_count], rate=SAMPLE_RATE)
    expected, offset = soundfile.read(io.BytesIO(data), dtype="float32")[0], data.index(b"data")
    for size in [0, *range(400, 500, 2), 5000]:  # around the prefix from which a PCM file is opened
        body = data[8:offset] + b"JUNK" + size.to_bytes(4, "little") + bytes(size) + data[offset:]
        (path := tmp_path / "a.wav").write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
        np.testing.assert_array_equal(read_audio(path), expected)
        assert read_duration(path) == pytest.approx(sample_count / SAMPLE_RATE)


@pytest.mark.parametrize("subtype", ["IMA_ADPCM", "MS_ADPCM"])
def test_compressed_wav_is_read_from_its_start(subtype, tmp_path):
    soundfile.write(tmp_path / "a.wav", SIGNAL, SAMPLE_RATE, subtype)
    assert find_delay(read_audio(tmp_path / "a.wav"), 0) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("suffix", [*DAMAGE_SUFFIXES, "wav", "webm"])
@pytest.mark.parametrize(("start", "end"), [(0.1, 1), (3.21, 5), (7.5, 9), (20, 21)])
def test_segment_equals_slice_of_whole_file(suffix, start, end):
    expected = decode_media(encode_signal(suffix))[0][round(start * SAMPLE_RATE) : end * SAMPLE_RATE]
    samples, warnings = decode_media(encode_signal(suffix), start, end)
    assert len(samples) == len(expected) and not warnings
    np.testing.assert_allclose(samples[100:-100], expected[100:-100], atol=2e-3)


def test_mp3_without_xing_header_is_read_whole(tmp_path):
    options = {"write_xing": "0", "id3v2_version": "0"}
    (path := tmp_path / "a.mp3").write_bytes(  # the first frames' bit rate is not that of the rest
        encode_media("mp3", FIRST, rate=44_100, options=options)
        + encode_media("mp3", SECOND, rate=16_000, options=options)
    )
    samples, warnings = decode_media(path.read_bytes())
    assert 0 < find_delay(samples, 7.7) < 0.2 and not warnings
    assert read_duration(path) == pytest.approx(len(samples) / SAMPLE_RATE, abs=1e-3)


@pytest.mark.parametrize("suffix", ["aac", "flac", "mp3", "opus", "ts", "wav"])
@pytest.mark.parametrize("second_format", [{}, {"layout": "stereo"}, {"rate": 24_000}])
def test_concatenated_files_are_read_whole(suffix, second_format, tmp_path):
    data = encode_media(suffix, FIRST) + encode_media(suffix, SECOND, **second_format)
    samples, warnings = decode_media(data)
    assert 0 <= find_delay(samples, 3.7) + 1e-4 < 0.05 and 0 <= find_delay(samples, 7.7) + 1e-4 < 0.2
    assert not warnings
    (path := tmp_path / "a").write_bytes(data)
    assert read_duration(path) == pytest.approx(len(samples) / SAMPLE_RATE, abs=1e-3)
    np.testing.assert_allclose(read_audio(path, 6, 7)[100:-100], samples[96_100:111_900], atol=0.05)


def test_tags_between_and_after_mp3_files_are_not_damage():
    cover_art = np.random.default_rng(1).bytes(0x40 << 7)
    id3v2, id3v1 = b"ID3\3\0\0\0\0\x40\0" + cover_art, b"TAG" + bytes(125)
    first, second = (encode_media("mp3", half, options={"id3v2_version": "0"}) for half in (FIRST, SECOND))
    samples, warnings = decode_media(id3v2 + first + id3v1 + id3v2 + second + id3v1)
    assert 0 < find_delay(samples, 7.7) < 0.15 and not warnings


def test_late_audio_track_starts_at_its_offset():
    samples, warnings = decode_media(encode_media("mkv", FIRST, video=True, retime=lambda _, time: time + 4))
    assert find_delay(samples, 0) == pytest.approx(4, abs=2e-3) and not warnings


def test_container_start_time_is_time_zero():
    samples, _ = decode_media(encode_media("mkv", FIRST, retime=lambda _, time: time + 1e6))
    assert len(samples) == len(FIRST)


def test_timestamp_gap_is_silence_and_not_damage():
    data = encode_media("webm", SIGNAL, retime=lambda _, time: time + 10 * (time > 4))
    samples, warnings = decode_media(data)
    assert [find_delay(samples, 3.7), find_delay(samples, 4.1)] == pytest.approx([0, 10], abs=0.01)
    assert not warnings and not decode_media(data, 6, 7)[0].any() and len(decode_media(data, 6, 7)[0]) == 16_000


def test_timestamp_jitter_inserts_no_silence():
    data = encode_media("mkv", SIGNAL, retime=lambda index, time: time + 0.06 * (index % 2 and time < 7))
    np.testing.assert_array_equal(decode_media(data)[0], decode_media(encode_signal("mkv"))[0])


@pytest.mark.parametrize("milliseconds", [30_000, -3_000])
def test_single_wrong_timestamp_is_ignored(milliseconds):
    data = encode_signal("mkv")
    with av.open(io.BytesIO(data)) as container:
        offset = list(container.demux())[70].pos + 1  # a block's timestamp follows its track number
    edited = data[:offset] + milliseconds.to_bytes(2, signed=True) + data[offset + 2 :]
    np.testing.assert_array_equal(decode_media(edited)[0], decode_media(data)[0])


def test_timestamp_above_the_limit_is_rejected_before_its_silence():
    data = encode_media("webm", SIGNAL, retime=lambda _, time: time + 1e8 * (time > 4), options={"live": "1"})
    sample_count = 0
    with pytest.raises(AudioTooLongError, match="24 hours"):
        for block in read_blocks(io.BytesIO(data)):
            sample_count += len(block)
    assert sample_count < len(SIGNAL)


@pytest.mark.parametrize(("default_track", "time"), [(None, 0), (0, 0), (1, 4)])
def test_default_track_is_decoded(default_track, time):
    samples, _ = decode_media(encode_media("mkv", FIRST, SECOND, default_track=default_track))
    assert find_delay(samples, time) == pytest.approx(-time, abs=1e-3)


@pytest.mark.parametrize("suffix", DAMAGE_SUFFIXES)
@pytest.mark.parametrize(("ratio", "byte_count"), [(0.3, 600), (0.45, 600), (0.7, 600), (0.45, 5000)])
def test_damage_is_reported_and_shifts_nothing(suffix, ratio, byte_count):
    intact, _ = decode_media(encode_signal(suffix))
    samples, [warning] = decode_media(zero_bytes(encode_signal(suffix), ratio, byte_count))
    start, end = map(float, re.fullmatch(r"clip: .* from (\S+) s to (\S+) s", warning).groups())
    assert 0 < end - start < 3
    for time in (start - 0.3, end + 0.15, 7.7):
        assert find_delay(samples, time) == pytest.approx(find_delay(intact, time), abs=0.03)


def test_damage_in_the_first_ogg_page_shifts_nothing():
    samples, [warning] = decode_media(zero_bytes(encode_signal("opus"), 0.03))
    assert find_delay(samples, 1.5) == pytest.approx(0, abs=0.01) and "from 0.00 s to 1.0" in warning


@pytest.mark.parametrize("suffix", [*DAMAGE_SUFFIXES, "wav", "webm"])
def test_truncation_is_reported(suffix):
    data = encode_signal(suffix)
    samples, [warning] = decode_media(data[: len(data) * 9 // 10])
    assert 0 <= find_delay(samples, 5) + 1e-3 < 0.05
    assert f"from {len(samples) / SAMPLE_RATE:.2f} s to " in warning


@pytest.mark.parametrize("suffix", [*DAMAGE_SUFFIXES, "ts", "wav", "webm"])
def test_random_corruption_gives_samples_or_joint_error(suffix):
    rng = np.random.default_rng(0)
    for _ in range(10):
        data = np.frombuffer(encode_signal(suffix), np.uint8)[: rng.integers(100, 20_000)].copy()
        data[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
        try:
            assert np.isfinite(decode_media(data.tobytes())[0]).all()
        except JointError as error:
            assert str(error).startswith("clip: ")


@pytest.fixture(scope="module")
def damaged_speech(sentence):
    """The sentence, 3 s of silence with a damaged span, and the sentence again."""
    samples = sentence.audio.samples
    return zero_bytes(encode_media("mp3", np.concatenate([samples, np.zeros(48_000, "f4"), samples])), 0.5)


def test_cli_warns_once_per_damaged_file(cli, sentence, damaged_speech, tmp_path):
    (path := tmp_path / "a.mp3").write_bytes(damaged_speech)
    result = cli("asr", "--encoder=wav2vec2", path, path)
    assert result.status == 0 and result.out.lower().count("kitchen") == 4
    assert re.fullmatch(rf"{re.escape(str(path))}: damaged .* s to .* s\n", result.err)


def test_server_reports_damage_in_metadata(model, sentence, damaged_speech):
    with run_server(model) as server:

        def post_file(data, **fields):
            return server.http.post("/v1/audio/transcriptions", files={"file": data}, data=fields)

        response = post_file(damaged_speech)
        warning = response.headers["joint-warning"]
        assert warning.startswith("the recording: damaged") and response.json()["text"].count("kitchen") == 2
        assert "joint-warning" not in post_file(sentence.path.read_bytes()).headers
        *_, last_event, comment = post_file(damaged_speech, stream="true").text.strip().split("\n\n")
        assert comment == f": joint-warning: {warning}"
        assert json.loads(last_event.removeprefix("data: "))["type"] == "transcript.text.done"
        transcript, call = server.rpc.Transcribe.with_call(load_protos()[0].TranscribeRequest(audio=damaged_speech))
        assert transcript.text.count("kitchen") == 2
        assert dict(call.trailing_metadata())["joint-warning"] == warning


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("method_name", ["read", "seek"])
@pytest.mark.parametrize("suffix", ["flac", "m4a", "ogg"])
def test_interrupt_in_any_pyav_callback_propagates(monkeypatch, suffix, method_name, interrupt):
    data, method, previous_hook = encode_signal(suffix), getattr(FileSlice, method_name), sys.unraisablehook
    call_count, interrupted_call = 0, None

    def count_or_interrupt(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == interrupted_call:
            raise interrupt
        return method(*arguments)

    monkeypatch.setattr(FileSlice, method_name, count_or_interrupt)
    decode_media(data)
    assert call_count > 1
    for interrupted_call in range(1, call_count + 1):  # noqa: B007
        call_count = 0
        with pytest.raises(interrupt):
            decode_media(data)
    assert sys.unraisablehook is previous_hook
