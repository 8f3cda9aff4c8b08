"""Open files, pipes, length limits and raw PCM as audio sources."""

import io
import os

import numpy as np
import pytest
import soundfile

from joint import JointError
from joint.audio import io as audio_io
from joint.audio.io import LimitedSource, read_audio
from joint.audio.waveform import from_pcm16, to_pcm16
from joint.errors import AudioTooLongError

SAMPLE_RATE = 16_000


def test_open_file_is_read_from_the_start_and_left_open(sentence):
    file = io.BytesIO(sentence.path.read_bytes())
    file.seek(100)
    np.testing.assert_array_equal(read_audio(file), read_audio(sentence.path))
    assert not file.closed
    for invalid_source in (io.StringIO("text"), b"RIFF", np.zeros(9)):
        with pytest.raises(JointError, match="a file opened with 'rb'"):
            read_audio(invalid_source)


@pytest.mark.parametrize(
    "playlist",
    ["ffconcat version 1.0\nfile a.mp3\n", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\na.mp3\n#EXT-X-ENDLIST\n"],
)
def test_playlist_upload_opens_no_other_file(sentence, tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    sentence.audio.save("a.mp3")
    (tmp_path / "list.m3u8").write_text(playlist)
    with open("list.m3u8", "rb") as file, pytest.raises(JointError, match="list.m3u8: not audio"):
        read_audio(file)


def test_duration_limit_applies_with_and_without_header_length(sentence):
    with_length = sentence.path.read_bytes()
    without_length = with_length[:40] + bytes(4) + with_length[44:]
    for source in (io.BytesIO(with_length), io.BytesIO(without_length), sentence.audio):
        assert len(read_audio(LimitedSource(source, 10, "upload"))) == len(sentence.audio.samples)
        with pytest.raises(AudioTooLongError, match="^upload: longer than the limit of 1 s$"):
            read_audio(LimitedSource(source, 1, "upload"))


def test_pipe_byte_limit(monkeypatch):
    monkeypatch.setattr(audio_io, "MAX_PIPE_BYTES", 1000)
    reader, writer = os.pipe()
    os.write(writer, bytes(1001))
    os.close(writer)
    with open(reader, "rb") as pipe, pytest.raises(AudioTooLongError, match="for a pipe"):
        read_audio(pipe)


def test_antiphase_channels_do_not_cancel(sentence, tmp_path):
    samples = sentence.audio.samples
    soundfile.write(tmp_path / "a.wav", np.stack([samples, -samples], 1), SAMPLE_RATE, "FLOAT")
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav"), samples)


def test_pcm16_round_trip():
    data = np.array([-32768, -1, 0, 258, 32767], "<i2").tobytes()
    assert to_pcm16(from_pcm16(data)) == data and from_pcm16(data).dtype == np.float32
    assert to_pcm16(np.float32([-3, 3])) == b"\x00\x80\xff\x7f"
    with pytest.raises(JointError, match="even number"):
        from_pcm16(b"odd")
