"""Separate channels, a known speaker count, and RTTM."""

import io
import os
from itertools import groupby
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import soundfile
from serving import load_protos, run_server

from joint import Audio, JointError
from joint.audio.channel import apply_telephone
from joint.audio.io import LimitedSource, open_channels, read_audio
from joint.audio.level import compute_block_power
from joint.config import SAMPLE_RATE
from joint.data.utterance import group_by_speaker
from joint.decoding.ctc import TimedWord
from joint.tasks.diarization.clustering import Phrase, cluster_speakers
from joint.tasks.diarization.crosstalk import ChannelAnalysis, ChannelMeter, mute_frames
from joint.tasks.diarization.turns import merge_channels, to_rttm
from joint.tasks.subtitles import to_srt

REPLY = "we can leave in the morning"


def encode_wav(channels):
    file = io.BytesIO()
    soundfile.write(file, np.transpose(channels), SAMPLE_RATE, format="WAV")
    return file.getvalue()


def list_turns(words):
    return [(name, " ".join(word.text for word in group)) for name, group in groupby(words, lambda word: word.speaker)]


def make_words(text, start, speaker):
    return [TimedWord(word, start + i / 2, start + i / 2 + 0.4, 1.0, speaker) for i, word in enumerate(text.split())]


@pytest.fixture(scope="module")
def call(shipped, sentence):
    """Two parties' waveforms of equal length. `right` speaks first, and `overlapping` speaks during `left`."""
    first, second = shipped.speak(REPLY, voice="bdl", sample_rate=SAMPLE_RATE).samples, sentence.audio.samples
    gap = SAMPLE_RATE // 2
    left, right = np.pad(second, (len(first) + gap, gap)), np.pad(first, (0, len(second) + 2 * gap))
    return SimpleNamespace(left=left, right=right, overlapping=np.roll(right, len(first) + 2 * gap), text=sentence.text)


def test_simultaneous_speech_keeps_each_phrase_together(model, call):
    transcript = model.transcribe(Audio(np.stack([call.left, call.overlapping], 1), SAMPLE_RATE), split_channels=True)
    assert list_turns(transcript.words) == [("channel 0", call.text), ("channel 1", REPLY)]
    assert transcript.text == f"{call.text} {REPLY}" and transcript.duration == len(call.left) / SAMPLE_RATE


def test_speakers_uses_channels_despite_echo_and_applies_enrolled_names(model, call, sentence):
    model.enroll("ada", sentence.audio)
    channels = [call.left + np.roll(call.right, 3000) / 6, call.right + np.roll(call.left, 3000) / 6]
    transcripts = list(model.transcribe_pieces(io.BytesIO(encode_wav(channels)), speakers=True))
    assert list_turns(transcripts[-1].words) == [("speaker 1", REPLY), ("ada", call.text)]
    durations = [transcript.duration for transcript in transcripts]
    assert durations == sorted(durations)


@pytest.mark.parametrize(("gains", "channel"), [((1,), 0), ((1, 1), 0), ((0, 1), 1), ((0.3, -1), 1)])
def test_mono_silent_and_duplicated_channels_give_each_word_once(model, call, gains, channel):
    audio = Audio(np.outer(gains, call.right[: 3 * SAMPLE_RATE]), SAMPLE_RATE)
    assert list_turns(model.transcribe(audio, split_channels=True).words) == [(f"channel {channel}", REPLY)]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([[1, 0], [0, 0.1]], True),
        ([[1, 0.1], [0.1, 1]], True),
        ([[1, 0.5], [0.5, 1]], False),
        ([[1, 1], [0.1, 0.1]], False),
        ([[1, 1], [0, 0]], False),
    ],
)
def test_channel_decision(call, gains, expected):
    meters = [ChannelMeter(), ChannelMeter()]
    for meter, samples in zip(meters, np.float32(gains) @ [call.left, call.right], strict=True):
        meter.feed(samples)
    assert ChannelAnalysis(meters).has_separate_speakers() is expected


def test_faint_crosstalk_during_one_turn_of_three_is_muted(call):
    left, right = np.tile(call.left, 3), np.tile(call.right, 3)
    leakage = np.pad(call.left / 50, (0, 2 * len(call.left)))
    meters = [ChannelMeter(), ChannelMeter()]
    for meter, samples in zip(meters, (left, right + leakage), strict=True):
        meter.feed(samples)
    is_muted = ChannelAnalysis(meters).find_crosstalk(1)
    has_leakage, has_own_speech = (
        x[: len(is_muted)] > x.max() / 300 for x in map(compute_block_power, (leakage, right))
    )
    assert is_muted[has_leakage].mean() > 0.95 and not is_muted[has_own_speech].any()


@pytest.mark.parametrize("sample_count", [1, 700])
def test_very_short_stereo_has_no_words(model, sample_count):
    assert not model.transcribe(io.BytesIO(encode_wav(np.full((2, sample_count), 0.1))), speakers=True).words


def test_muting_is_independent_of_block_sizes():
    samples, is_muted = np.ones(3200, np.float32), np.arange(9) % 4 > 1
    [whole] = mute_frames([samples], is_muted)
    assert np.allclose(np.concatenate([*mute_frames(np.split(samples, [1, 1, 777]), is_muted)]), whole)
    assert whole[:320].all() and not whole[640:960].any()


@pytest.mark.parametrize("as_path", [False, True])
def test_channels_of_a_pipe_can_be_read_repeatedly(as_path):
    read_end, write_end = os.pipe()
    with open(write_end, "wb") as file:
        file.write(encode_wav(np.outer([0.25, 0.5], np.ones(800))))
    with open(read_end, "rb") as pipe, open_channels(f"/dev/fd/{read_end}" if as_path else pipe) as (source, count):
        assert [read_audio(source, channel=channel).mean() for channel in range(count)] == [0.25, 0.5]


def test_damage_is_reported_once_for_all_channels():
    messages, file = [], io.BytesIO(encode_wav(np.zeros((2, SAMPLE_RATE)))[:30_000])
    with open_channels(LimitedSource(file, 10, "call", messages.append)) as (source, count):
        for channel in range(count):
            read_audio(source, channel=channel)
    assert count == 2 and len(messages) == 1


def test_invalid_options_are_rejected(model, cli):
    audio = Audio(np.zeros((17, 100)), SAMPLE_RATE)
    for value in (0, -1, 101, 2.0, "2", True):
        with pytest.raises(JointError, match="num_speakers must be an integer from 1 to 100"):
            model.transcribe(audio, num_speakers=value)
    with pytest.raises(JointError, match="split_channels must be"):
        model.transcribe(audio, split_channels="no")
    with pytest.raises(JointError, match="at most 16 channels, not 17"):
        model.transcribe(audio, split_channels=True)
    assert "--stream takes no" in cli("asr", "--stream", "--split-channels").err
    assert "same RTTM file id, a_b" in cli("asr", "x/a b.wav", "y/a_b.mp3", "--format", "rttm").err


@pytest.mark.parametrize("verify_threshold", [-0.9, 0.25, 0.99])
@pytest.mark.parametrize(("speaker_count", "phrase_count"), [(1, 9), (2, 12), (3, 30), (5, 30), (5, 2)])
def test_clustering_returns_the_given_speaker_count(verify_threshold, speaker_count, phrase_count):
    rng, expected = np.random.default_rng(0), np.arange(phrase_count) // 2 % 3
    embeddings = rng.normal(size=(3, 64))[expected] + rng.normal(size=(phrase_count, 64))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    phrases = [Phrase(embedding, 3 * index, 3 * index + 2) for index, embedding in enumerate(embeddings)]
    labels = cluster_speakers(phrases, verify_threshold, speaker_count)
    assert len(set(labels)) == min(speaker_count, phrase_count)
    assert speaker_count != 3 or len(set(zip(labels, expected, strict=True))) == 3


def test_overlapping_speakers_in_subtitles_and_rttm():
    words = merge_channels([make_words("One two three four. Five", 0, "a b"), make_words("Yes, sure.", 0.6, "a_b")])
    assert list_turns(words) == [("a b", "One two three four."), ("a_b", "Yes, sure."), ("a b", "Five")]
    assert [line for line in to_srt(words).splitlines() if "-->" in line] == [
        "00:00:00,000 --> 00:00:02,000",
        "00:00:00,600 --> 00:00:01,800",
        "00:00:02,000 --> 00:00:03,000",
    ]
    assert to_rttm(words, "my call").splitlines() == [
        "SPEAKER my_call 1 0.000 2.400 <NA> <NA> a_b <NA> <NA>",
        "SPEAKER my_call 1 0.600 0.900 <NA> <NA> a_b_ <NA> <NA>",
    ]


def test_cli_writes_rttm_for_several_files(cli, model, call, tmp_path, monkeypatch):
    monkeypatch.setattr("joint.cli.asr.load_model", lambda args: model)
    paths = tmp_path / "my call.wav", tmp_path / "silence.wav"
    paths[0].write_bytes(encode_wav([call.left, call.right]))
    paths[1].write_bytes(encode_wav(np.zeros((2, 800))))
    rows = [line.split(" ") for line in cli("asr", "--encoder=wav2vec2", *paths, "--format", "rttm").lines]
    assert [(len(row), row[1], row[7]) for row in rows] == [(10, "my_call", "speaker_1"), (10, "my_call", "speaker_2")]
    result = cli(
        "asr", "--encoder=wav2vec2", *paths, "--format", "rttm", "--num-speakers", 1, "--out-dir", tmp_path / "out"
    )
    assert result.status == 0 and (tmp_path / "out/silence.rttm").read_text() == ""
    assert {line.split()[7] for line in (tmp_path / "out/my call.rttm").read_text().splitlines()} == {"speaker_1"}


def test_http_and_grpc_take_the_options(model, call):
    data = encode_wav(np.outer([0, 1], call.right[: 3 * SAMPLE_RATE]))
    request_type = load_protos()[0].TranscribeRequest
    with run_server(model) as server:

        def post_form(**fields):
            return server.http.post("/v1/audio/transcriptions", data=fields, files={"file": ("my call.wav", data)})

        assert post_form(response_format="rttm").text.startswith("SPEAKER my_call 1 ")
        assert f"channel 1: {REPLY}" in post_form(response_format="srt", split_channels=True, written=False).text
        assert post_form(num_speakers=0).json()["error"]["param"] == "num_speakers"
        assert "speaker 1: " in post_form(response_format="srt", num_speakers=1).text
        words = server.rpc.Transcribe(request_type(audio=data, split_channels=True)).words
        assert list_turns(words) == [("channel 1", REPLY)]
        with pytest.raises(grpc.RpcError, match="num_speakers must be"):
            server.rpc.Transcribe(request_type(audio=data, num_speakers=0))


def test_parties_on_one_telephone_line_are_separated(model, valid):
    groups = group_by_speaker(valid)
    turns = [x for pair in zip(groups["bdl"][:2], groups["slt"][:2], strict=True) for x in pair]
    mixture = np.concatenate([np.pad(turn.load_audio(), (0, SAMPLE_RATE // 2)) for turn in turns])
    audio = Audio(apply_telephone(mixture, np.random.default_rng(0)), SAMPLE_RATE)
    names = [name for name, _ in list_turns(model.transcribe(audio, speakers=True).words)]
    assert names == ["speaker 1", "speaker 2"] * 2


@pytest.mark.parametrize(("other_count", "expected"), [(1, 2), (15, 1)])
def test_short_phrase_joins_a_weakly_similar_speaker_only_if_that_one_dominates(other_count, expected):
    first, second = np.array([[1, 0], [0.1, 0.995]], np.float32)
    phrases = [Phrase(first if index else second, 3.0 * index, 3.0 * index + 2.5) for index in range(1 + other_count)]
    assert len(set(cluster_speakers(phrases, 0.0))) == expected
