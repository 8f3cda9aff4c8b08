"""Long-form, noisy, multi-speaker and streaming recognition."""

import io
import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from types import SimpleNamespace

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
from rapidfuzz.distance import Levenshtein

from joint import Audio, JointError, LanguageModel, Model
from joint.audio.segments import Segment, Segmenter
from joint.audio.waveform import to_pcm16
from joint.audio.writer import write_audio
from joint.config import load_config
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.ctc import decode_greedy_words
from joint.files import write_text
from joint.runtime.protocol import EncoderOutput
from joint.runtime.torch_runtime import TorchRuntime
from joint.storage.model_directory import ModelInfo, resolve_model_directory
from joint.tasks.diarization.clustering import Phrase, cluster_speakers
from joint.tasks.hypothesis_buffer import HypothesisBuffer
from joint.tasks.transcribe import decode_segments, merge_transcripts
from joint.text.ngram import generate_arpa_lines

SAMPLE_RATE = 16_000
CHARACTERS = ("", " ", "a", "b")
ASR_DECODER = AsrDecoder(
    SimpleNamespace(
        encoder_directory=None, info=ModelInfo(config=load_config("tiny").model, characters=CHARACTERS, tokens=())
    )
)
TURNS = [
    (0, "we should leave before the rain starts to fall on the hills"),
    (1, "there is still plenty of time to finish the work in the garden"),
    (0, "then bring the tools"),
    (1, "they are standing behind the door where you left them last night"),
]


def make_output(log_probs):
    return EncoderOutput(None, log_probs)


def make_silence(seconds):
    return np.zeros(int(seconds * SAMPLE_RATE), np.float32)


def make_log_probs(frames, probability=0.97):
    """Return [frames, 4] with one frame per character of `frames`; "_" is the blank."""
    one_hot = np.eye(4)[["_ ab".index(character) for character in frames]]
    return np.log(np.where(one_hot, probability, (1 - probability) / 3))


def split_segments(samples, chunk_size, **options):
    segmenter = Segmenter(**options)
    chunks = (samples[offset : offset + chunk_size] for offset in range(0, len(samples), chunk_size))
    return [segment for chunk in chunks for segment in segmenter.feed(chunk)] + segmenter.finish()


@pytest.fixture(scope="module")
def dialogue(shipped):
    """Two alternating voices, the second 10 dB quieter, and an enrollment sample of the second."""
    voices = ("slt", "bdl")
    turns = [shipped.speak(text, voices[index], sample_rate=16_000).samples * 0.3**index for index, text in TURNS]
    sample = shipped.speak("This is a sample of how I sound when I read aloud.", voices[1])
    return Audio(np.concatenate(turns), SAMPLE_RATE), sample


def test_segments_are_invariant_to_chunk_size_gain_and_dc_offset(sentence):
    speech = sentence.audio.samples
    samples = np.concatenate([make_silence(5), speech, make_silence(4), speech * 0.03, make_silence(3)])

    def get_spans(samples, chunk_size):
        return [
            (s.start_frame / 50, s.start_frame / 50 + len(s.samples) / SAMPLE_RATE)
            for s in split_segments(samples, chunk_size)
        ]

    seconds = sentence.audio.duration
    expected = get_spans(samples, len(samples))
    np.testing.assert_allclose(expected, [(5, 5 + seconds), (9 + seconds, 9 + 2 * seconds)], atol=0.7)
    assert get_spans(samples, 333) == expected
    np.testing.assert_allclose(get_spans(samples * 0.03 + 0.01, 8000), expected, atol=0.1)


def test_speaker_and_level_change_cuts_a_segment(sentence, dialogue):
    first = sentence.audio.samples
    segments = split_segments(np.concatenate([first, dialogue[1].samples * 0.1]), SAMPLE_RATE)
    assert len(segments) == 2 and segments[0].cut_frame == segments[1].start_frame
    assert segments[1].start_frame / 50 == pytest.approx(len(first) / SAMPLE_RATE, abs=0.3)


@pytest.mark.parametrize("chunk_size", [333, 10**6])
def test_segment_beyond_the_target_length_is_cut_before_its_endpoint(sentence, chunk_size):
    speech = sentence.audio.samples
    samples = np.concatenate([speech, make_silence(0.2), speech, make_silence(2)])
    options = {"chunk_size": chunk_size, "pause_seconds": 1.5, "cuts_at_changes": False}
    [whole] = split_segments(samples, **options)
    first, second, endpoint = split_segments(samples, target_seconds=2, **options)
    assert first.cut_frame / 50 == pytest.approx(sentence.audio.duration, abs=0.3)
    assert first.cut_frame - 10 < second.start_frame < first.cut_frame
    assert second.cut_frame < whole.start_frame + len(whole.samples) // 320 - 10
    assert (len(endpoint.samples), endpoint.cut_frame) == (0, None)


def test_forced_cuts_overlap_and_preserve_words(model, valid):
    samples = np.concatenate([u.load_audio() for u in valid if u.speaker == "bdl"][1:6])
    segments = split_segments(samples, SAMPLE_RATE, pause_seconds=1, max_seconds=3.6)
    assert max(len(segment.samples) for segment in segments) <= 3.6 * SAMPLE_RATE
    assert any(next_segment.start_frame < (segment.cut_frame or 0) for segment, next_segment in pairwise(segments))
    encoded = [(segment, model.runtime.encode_speech(segment.samples)) for segment in segments]
    expected, actual = model.transcribe(Audio(samples, SAMPLE_RATE)).text, decode_segments(encoded, model.asr_decoder)
    assert jiwer.cer(expected, actual) < 0.02


@pytest.mark.parametrize("cut", range(4, 12))
@pytest.mark.parametrize("lag", [-1, 0, 1])
def test_word_in_an_overlap_is_kept_once_despite_timing_jitter(cut, lag):
    log_probs = make_log_probs("ab __ba_b __ a_")
    encoded = [
        (Segment(0, None, cut, 0.9), make_output(log_probs)),
        (Segment(3 + lag, None, None, 0.9), make_output(log_probs[3:])),
    ]
    assert decode_segments(encoded, ASR_DECODER) == "ab bab a"


def test_full_buffer_is_flushed_up_to_its_widest_gap():
    buffer, word = HypothesisBuffer(ASR_DECODER), "ab " + "_" * 17
    [_] = buffer.add_segments(
        [(Segment(0, None, 2000, 0.9), make_output(make_log_probs(word * 50 + "_" * 9 + word * 10)))]
    )
    assert buffer.pop_words(is_endpoint=False) == []
    [_] = buffer.add_segments([(Segment(1209, None, 2000, 0.9), make_output(make_log_probs(word * 30)))])
    assert (len(buffer.pop_words(is_endpoint=False)), len(buffer.pop_words(is_endpoint=True)), buffer.words) == (
        50,
        40,
        [],
    )


def test_word_confidence_is_the_minimum_token_probability():
    log_probs = np.concatenate([make_log_probs("a"), make_log_probs("b", 0.4), make_log_probs("____ b")])
    assert [word.confidence for word in decode_greedy_words(log_probs, CHARACTERS)] == [0.4, 0.97]


def test_short_uncertain_words_need_a_confident_word_or_high_vad_probability():
    uncertain, segment = make_log_probs("ab a", 0.6), Segment(0, None, None, 0.9)
    assert decode_segments([(segment, make_output(uncertain))], ASR_DECODER) == ""
    assert (
        decode_segments([(segment, make_output(np.concatenate([uncertain, make_log_probs("_____ b")])))], ASR_DECODER)
        == "ab a b"
    )
    assert (
        decode_segments([(segment._replace(speech_probability=0.999), make_output(uncertain))], ASR_DECODER) == "ab a"
    )


def test_beam_search_matches_greedy_times_and_confidences(model, valid, tmp_path):
    samples = np.concatenate([u.load_audio() for u in valid if u.speaker == "slt"][:2])
    greedy = model.transcribe(Audio(samples, SAMPLE_RATE))
    write_text(tmp_path / "lm.arpa", generate_arpa_lines([greedy.text]))
    beam = model.transcribe(Audio(samples, SAMPLE_RATE), LanguageModel(tmp_path / "lm.arpa"))
    assert beam.text == greedy.text
    actual, expected = ([(w.start, w.end, w.confidence) for w in result.words] for result in (beam, greedy))
    np.testing.assert_allclose(actual, expected, atol=0.1)


def test_impulse_noise_and_hum_produce_no_words(model, sentence):
    rng, time = np.random.default_rng(0), np.arange(4000) / SAMPLE_RATE
    impulses = [np.sin(2 * np.pi * rng.uniform(300, 4000) * time) + rng.normal(0, 0.3, 4000) for _ in range(80)]
    impulse_noise = np.concatenate([impulse * np.exp(-40 * time) * rng.uniform(0, 0.3) for impulse in impulses])
    hum = np.tile(sum(np.sin(2 * np.pi * 100 * k * time) / k for k in range(1, 20)), 20) / 20
    assert model.transcribe(Audio(hum, SAMPLE_RATE)).text == ""
    result = model.transcribe(
        Audio(np.concatenate([impulse_noise, sentence.audio.samples, impulse_noise]), SAMPLE_RATE)
    )
    assert Levenshtein.distance(result.text, sentence.text) <= 1  # the segment includes some of the noise
    assert len(result.words) == len(sentence.text.split()) and 20 < result.words[0].start < 20.5


def test_transcript_is_independent_of_other_input_files(cli, sentence, dialogue, tmp_path):
    dialogue[0].save(tmp_path / "long.wav")
    expected = cli("asr", "--encoder=wav2vec2", sentence.path, "--format=json").lines
    assert cli("asr", "--encoder=wav2vec2", tmp_path / "long.wav", sentence.path, "--format=json").lines[1:] == expected


@pytest.mark.parametrize("use_torch", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_concurrent_transcription_matches_sequential(model, sentence, dialogue, use_torch):
    model = (
        Model(TorchRuntime(resolve_model_directory(None), "cpu", encoder="wav2vec2"), model.store)
        if use_torch
        else model
    )
    clips = [sentence.audio, dialogue[1]] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.transcribe, clips)) == [model.transcribe(clip) for clip in clips[:2]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("task", ["transcribe", "convert_pieces", "embed_speaker"])
def test_peak_memory_is_independent_of_duration(model, sentence, tmp_path, monkeypatch, task):
    """The networks are stubbed: they process one chunk at a time, and would take minutes."""
    output = EncoderOutput(np.zeros((9, 1)), np.zeros((9, len(model.runtime.info.characters))))
    monkeypatch.setattr(model.runtime, "encode_speech", lambda samples: output)
    monkeypatch.setattr(model.runtime, "embed_speaker", lambda samples: np.ones(2))
    monkeypatch.setattr("joint.tasks.convert._convert_chunk", lambda runtime, samples, *_: samples)
    peaks = []
    for minutes in (5, 20):
        write_audio(tmp_path / "a.wav", [sentence.audio.samples] * int(minutes * 60 / sentence.audio.duration))
        tracemalloc.start()
        result = getattr(model, task)(tmp_path / "a.wav")
        if task == "convert_pieces":
            assert sum(map(len, result)) == soundfile.info(tmp_path / "a.wav").frames
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.slow
def test_conversion_preserves_long_leading_silence(model, sentence, monkeypatch):
    monkeypatch.setattr("joint.tasks.convert.render_waveform", lambda runtime, z, *_: np.ones(len(z) * 320, np.float32))
    samples = np.concatenate([make_silence(90), sentence.audio.samples])
    converted = model.convert(Audio(samples, SAMPLE_RATE), sample_rate=16_000).samples
    assert len(converted) == len(samples) and not converted[: 50 * SAMPLE_RATE].any() and converted[-SAMPLE_RATE]


def test_transcripts_are_yielded_before_the_input_ends(model, sentence):
    audio = Audio(np.concatenate([sentence.audio.samples, make_silence(100)]), SAMPLE_RATE)
    transcripts = list(model.transcribe_pieces(audio))
    assert transcripts[0].text == merge_transcripts(transcripts).text == sentence.text
    durations = [0, *(transcript.duration for transcript in transcripts)]
    assert np.diff(durations).max() < 20 and durations[-1] == audio.duration


def test_diarization_separates_speakers_and_uses_enrolled_names(model, dialogue, sentence):
    def get_turns(audio):
        words = model.transcribe(audio, speakers=True).words
        return [(name, len(list(group))) for name, group in groupby(words, lambda word: word.speaker)]

    assert get_turns(dialogue[0]) == [(f"speaker {index + 1}", len(text.split())) for index, text in TURNS]
    model.enroll("speaker 1", dialogue[1])
    assert [name for name, _ in get_turns(dialogue[0])] == ["speaker 2", "speaker 1"] * 2
    assert get_turns(Audio(make_silence(1), SAMPLE_RATE)) == []


def test_diarization_does_not_split_one_real_speaker(model, valid):
    samples = np.concatenate([u.load_audio() for u in valid if u.speaker == "slt"][:6])
    assert {word.speaker for word in model.transcribe(Audio(samples, SAMPLE_RATE), speakers=True).words} == {
        "speaker 1"
    }


@pytest.mark.parametrize(("speaker_count", "phrase_count"), [(1, 1), (1, 50), (2, 20), (7, 700)])
def test_clustering_recovers_the_speaker_count(speaker_count, phrase_count):
    rng = np.random.default_rng(0)
    expected, seconds = np.arange(phrase_count) // 3 % speaker_count, rng.uniform(0.3, 2.5, phrase_count)
    embeddings = (
        rng.normal(size=(speaker_count, 256))[expected] + rng.normal(size=(phrase_count, 256)) / seconds[:, None] ** 0.5
    )
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    labels = cluster_speakers([Phrase(embeddings[n], 3 * n, 3 * n + seconds[n]) for n in range(phrase_count)], 0.25)
    assert len(set(labels)) == len(set(zip(labels, expected, strict=True))) == speaker_count


def test_stream_emits_partial_updates_and_a_final_update_per_endpoint(model, sentence):
    unfinished = sentence.audio.samples[: -SAMPLE_RATE // 4]  # too little trailing silence for an endpoint
    samples = np.concatenate([sentence.audio.samples, make_silence(1), unfinished])
    samples, recognizer, updates = soxr.resample(samples, SAMPLE_RATE, 44_100), model.recognizer(44_100), []
    for offset in range(0, len(samples), 4410):
        updates += [(offset / 44_100 + 0.1, update) for update in recognizer.feed(samples[offset : offset + 4410])]
    (fed_seconds, first), [second] = next(pair for pair in updates if pair[1].final), recognizer.finish()
    assert first.text == second.text == sentence.text and second.final and 0 < fed_seconds - first.end < 0.9
    assert second.start - first.start == pytest.approx(sentence.audio.duration + 1, abs=0.07)
    assert any(update.text.startswith("please bring") and seconds < first.end for seconds, update in updates)
    assert [update.text for update in model.transcribe_stream([samples], 44_100) if update.final] == [first.text] * 2
    assert recognizer.finish() == []
    with pytest.raises(JointError, match="has finished"):
        recognizer.feed(samples)


def test_stream_rejects_invalid_input_and_does_not_buffer_silence(model):
    with pytest.raises(JointError, match="sample rate"):
        model.recognizer(0)
    recognizer = model.recognizer()
    with pytest.raises(JointError, match="not finite"):
        recognizer.feed(np.float32([np.nan]))
    assert recognizer.feed(make_silence(0)) == recognizer.feed(make_silence(1)) == []
    tracemalloc.start()
    assert not any(recognizer.feed(make_silence(1)) for _ in range(60))
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 1e6 and recognizer.finish() == []


def test_asr_command_emits_results_before_the_pipe_closes(sentence):
    command = [
        sys.executable,
        "-m",
        "joint",
        "asr",
        "--encoder=wav2vec2",
        "--stream",
        "--rate=8000",
        "--format=json",
        "--written",
    ]
    data = to_pcm16(soxr.resample(np.concatenate([sentence.audio.samples, make_silence(1)]), SAMPLE_RATE, 8000))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(data + b"\0")
        process.stdin.flush()
        with ThreadPoolExecutor(1) as pool, process.stdin:
            finals = (update for update in map(json.loads, process.stdout) if update["final"])
            assert pool.submit(next, finals).result(600)["text"] == sentence.text.capitalize() + "."
    assert process.returncode == 0


def test_asr_reads_standard_input(cli, sentence, monkeypatch):
    for data, options in ((sentence.path.read_bytes(), []), (to_pcm16(sentence.audio.samples), ["--stream"])):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert cli("asr", "--encoder=wav2vec2", "-", *options).lines == [sentence.text]


def test_asr_accepts_a_directory(cli, model, sentence, tmp_path):
    directory, output_directory = tmp_path / "calls", tmp_path / "out"
    sentence.audio.save(directory / "b é" / "call.2.FLAC")
    model.speak("The price is twenty five dollars").save(directory / "a.wav")
    for name in ("._a.wav", "notes.txt"):
        (directory / name).write_text("not audio")
    result = cli("asr", "--encoder=wav2vec2", directory, "--written", "--speakers")
    assert result.status == 0
    assert result.lines == ["[speaker 1] The price is $25.", f"[speaker 1] {sentence.text.capitalize()}."]
    assert "--out-dir" in cli("asr", directory, "--format=srt").err
    paths = cli("asr", "--encoder=wav2vec2", directory, "--format=srt", "--out-dir", output_directory).lines
    assert paths == [str(output_directory / "a.srt"), str(output_directory / "b é" / "call.2.srt")]
    assert "twenty five dollars" in (output_directory / "a.srt").read_text()
    sentence.audio.save(directory / "a.flac")
    assert "would be written to the same file" in cli("asr", directory, "--out-dir", output_directory).err
