"""Concatenated, retimed, multi-track and damaged uploads, transcribed over HTTP and gRPC."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from media_files import SAMPLE_RATE, encode_media, zero_bytes
from serving import load_protos, run_server

import joint
from joint.storage.voice_store import VoiceStore

CLIP_SECONDS = 4
TEXTS = ("please bring the green box to the kitchen", "nobody told me about the train to the coast")
NO_XING_HEADER = {"write_xing": "0", "id3v2_version": "0"}
# Unlike digital silence, noise has a bit rate close to that of speech, so a byte ratio approximates a time ratio.
PAUSE = np.random.default_rng(0).normal(0, 1e-3, CLIP_SECONDS * SAMPLE_RATE).astype(np.float32)

# Name: a function from both clips to the file, the start of each clip in seconds (None: absent), and the duration.
INTACT_CASES = {
    "mp3_with_changing_bit_rate_and_no_xing_header": (
        lambda first, second: (
            encode_media("mp3", first, rate=44_100, options=NO_XING_HEADER)
            + encode_media("mp3", second, rate=16_000, options=NO_XING_HEADER)
        ),
        (0, 4),
        8,
    ),
    "concatenated_mp3": (lambda first, second: encode_media("mp3", first) + encode_media("mp3", second), (0, 4), 8),
    "concatenated_opus": (lambda first, second: encode_media("opus", first) + encode_media("opus", second), (0, 4), 8),
    "concatenated_mono_and_stereo_aac": (
        lambda first, second: encode_media("aac", first) + encode_media("aac", second, layout="stereo"),
        (0, 4),
        8,
    ),
    "audio_starts_after_video": (
        lambda first, _: encode_media("mkv", first, video=True, retime=lambda _, time: time + 4),
        (4, None),
        8,
    ),
    "timestamp_gap": (
        lambda *clips: encode_media("webm", np.concatenate(clips), retime=lambda _, time: time + 10 * (time > 3.9)),
        (0, 14),
        18,
    ),
    "second_track_is_default": (lambda *clips: encode_media("mkv", *clips, default_track=1), (None, 0), 4),
}


@pytest.fixture(scope="module")
def server(shipped, tmp_path_factory):
    with run_server(joint.Model(shipped.runtime, VoiceStore(tmp_path_factory.mktemp("store") / "v.db"))) as server:
        yield server


@pytest.fixture(scope="module")
def speech_clips(shipped):
    """The `samples` of both texts, each padded to `CLIP_SECONDS`, and the `words` transcribed from them."""
    spoken = [shipped.speak(text, sample_rate=SAMPLE_RATE).samples for text in TEXTS]
    samples = [np.concatenate([clip, PAUSE[len(clip) :]]) for clip in spoken]
    transcripts = [shipped.transcribe(joint.Audio(clip, SAMPLE_RATE)) for clip in samples]
    assert tuple(transcript.text for transcript in transcripts) == TEXTS
    return SimpleNamespace(samples=samples, words=[transcript.words for transcript in transcripts])


def transcribe_upload(server, data):
    """Return the (text, start) pairs, the duration and the warnings, which must be equal over HTTP and gRPC."""
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": "word", "written": False}
    response = server.http.post("/v1/audio/transcriptions", files={"file": data}, data=fields).raise_for_status()
    words = [(word["word"], word["start"]) for word in response.json()["words"]]
    duration, warnings = response.json()["duration"], response.headers.get_list("joint-warning")

    transcript, call = server.rpc.Transcribe.with_call(load_protos()[0].TranscribeRequest(audio=data))
    assert [(word.text, word.start) for word in transcript.words] == words and transcript.duration == duration
    assert [value for key, value in call.trailing_metadata() if key == "joint-warning"] == warnings
    return words, duration, warnings


def get_expected_words(speech_clips, offsets):
    return [
        (word.text, pytest.approx(word.start + offset, abs=0.25))
        for words, offset in zip(speech_clips.words, offsets, strict=True)
        if offset is not None
        for word in words
    ]


@pytest.mark.parametrize(("encode", "offsets", "expected_duration"), INTACT_CASES.values(), ids=INTACT_CASES)
def test_intact_upload_has_every_word_at_its_playback_time(server, speech_clips, encode, offsets, expected_duration):
    words, duration, warnings = transcribe_upload(server, encode(*speech_clips.samples))
    assert words == get_expected_words(speech_clips, offsets)
    assert duration == pytest.approx(expected_duration, abs=0.3) and not warnings


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["aac", "m4a", "mp3", "opus"])
@pytest.mark.parametrize(("damage", "earliest_start", "latest_start"), [("zeroed", 3, 8), ("truncated", 11, 16)])
def test_damaged_upload_keeps_its_words_and_reports_the_lost_span(
    server, speech_clips, suffix, damage, earliest_start, latest_start
):
    first, second = speech_clips.samples
    data = encode_media(suffix, np.concatenate([first, PAUSE, second, PAUSE]))
    data = zero_bytes(data, 0.375) if damage == "zeroed" else data[: len(data) * 9 // 10]  # each within a pause
    words, _, [warning] = transcribe_upload(server, data)
    assert words == get_expected_words(speech_clips, (0, 8))
    assert earliest_start < float(re.fullmatch(r"the recording: .* from (\S+) s to .*", warning)[1]) < latest_start
