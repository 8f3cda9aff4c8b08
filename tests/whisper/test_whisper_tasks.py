"""Transcription and conversion with the shipped adapters, through each interface."""

import json
from itertools import count, pairwise
from types import SimpleNamespace

import jiwer
import numpy as np
import pytest
from serving import encode_wav, load_protos, run_server

import joint
from joint.audio.segments import Segment
from joint.audio.vad import VoiceActivityDetector
from joint.audio.waveform import to_pcm16
from joint.decoding.asr_decoder import AsrDecoder
from joint.decoding.ctc import TimedWord
from joint.decoding.whisper import transcriber
from joint.errors import JointError
from joint.tasks import hypothesis_buffer, streaming
from joint.text.ngram import generate_arpa_lines

TEXT, SPOKEN = "Your order of 25 roses will arrive on Friday.", "your order of twenty five roses will arrive on friday"
SENTENCES = ["We should leave before the rain.", "There is still plenty of time.", "Then bring the tools with you."]


@pytest.fixture(scope="module")
def audio(whisper_base):
    return whisper_base.speak(TEXT, sample_rate=16_000)


def create_audio(*parts):
    """Concatenate waveforms, and silences that are given in seconds."""
    return joint.Audio(np.concatenate([np.zeros(int(x * 16000)) if np.isscalar(x) else x for x in parts]), 16000)


def generate_tune(seconds):
    """Notes with harmonics, vibrato and a decay."""
    rng, time = np.random.default_rng(0), np.arange(6000) / 16000
    phases = [2 * np.pi * 220 * 2 ** (note / 12) * time for note in rng.integers(-7, 12, int(seconds / time[-1]))]
    notes = [sum(np.sin(k * (x + 0.5 * np.sin(35 * time))) / k for k in range(1, 9)) for x in phases]
    return (0.1 * np.concatenate(np.array(notes) * np.exp(-4 * time))).astype(np.float32)


def test_default_encoder_is_whisper_small_with_the_written_form(audio, cli, tmp_path):
    audio.save(tmp_path / "a.wav")
    transcript = json.loads(cli("asr", tmp_path / "a.wav", "--format", "json").out)
    assert (transcript["text"], transcript["language"]) == (TEXT, "en")
    assert joint.load(device="cpu").runtime.encoder_directory.name == "whisper-small"


def test_written_and_spoken_forms_have_the_times_of_wav2vec2(whisper_base, shipped, audio):
    padded = create_audio(3, audio.samples, 1)
    written, spoken = (whisper_base.transcribe(padded, written=written) for written in (None, False))
    expected = shipped.transcribe(padded).words
    assert (written.text, spoken.text) == (TEXT, SPOKEN)
    assert [word.start for word in spoken.words] == pytest.approx([word.start for word in expected], abs=0.2)
    assert (written.words[3].start, written.words[3].end) == (spoken.words[3].start, spoken.words[4].end)


def test_ctc_decoder_and_language_model_give_the_spoken_form(whisper_base, audio, tmp_path):
    (tmp_path / "lm.arpa").write_text("\n".join(generate_arpa_lines([SPOKEN])))
    ctc_model = joint.Model(whisper_base.runtime, whisper_base.store, AsrDecoder(whisper_base.runtime, "ctc"))
    assert jiwer.cer(SPOKEN, ctc_model.transcribe(audio).text) < 0.1
    lm = joint.LanguageModel(tmp_path / "lm.arpa")
    assert whisper_base.transcribe(audio, lm) == ctc_model.transcribe(audio, lm)


def test_batching_leaves_a_long_transcript_unchanged(whisper_base, monkeypatch):
    recording = create_audio(
        *(part for text in SENTENCES for part in (whisper_base.speak(text, sample_rate=16_000).samples, 2.5))
    )
    batched = whisper_base.transcribe(recording)
    monkeypatch.setattr(hypothesis_buffer, "_MAX_BATCH_SIZE", 1)
    expected = whisper_base.transcribe(recording)
    assert [(x.text, x.start) for x in batched.words] == [(x.text, x.start) for x in expected.words]
    assert batched.text == " ".join(SENTENCES) and all(a.end <= b.start for a, b in pairwise(batched.words))


def test_speech_that_whisper_skips_is_transcribed_alone(whisper_base, monkeypatch):
    build_words = transcriber.build_words
    monkeypatch.setattr(transcriber, "build_words", lambda *arguments: build_words(*arguments)[:6])
    assert whisper_base.transcribe(whisper_base.speak(" ".join(SENTENCES[:2]))).text == " ".join(SENTENCES[:2])


def test_real_repetitions_are_kept(whisper_base):
    phrase = whisper_base.speak("Please close the door behind you.", "slt", sample_rate=16_000).samples
    assert whisper_base.transcribe(create_audio(*[phrase, 0.3] * 5)).text.lower().count("close the door") == 5


@pytest.mark.parametrize("language", [None, "en", "de"])
def test_no_words_for_silence_noise_or_music(whisper_base, language):
    noise = np.random.default_rng(0).normal(0, 0.1, 80_000) * np.abs(np.sin(np.arange(80_000) / 3000))
    assert whisper_base.transcribe(create_audio(3, noise, 3, generate_tune(8)), language=language).text == ""


def test_uncertain_voice_activity_needs_both_heads_to_agree(whisper_base, audio, monkeypatch):
    feed = VoiceActivityDetector.feed
    monkeypatch.setattr(VoiceActivityDetector, "feed", lambda self, samples: np.full_like(feed(self, samples), 0.6))
    ctc_model = joint.Model(whisper_base.runtime, whisper_base.store, AsrDecoder(whisper_base.runtime, "ctc"))
    assert (whisper_base.transcribe(audio).text, ctc_model.transcribe(audio).text) == (TEXT, "")
    assert whisper_base.transcribe(create_audio(generate_tune(3))).text == ""


def test_mandarin_is_detected_simplified_timed_and_translated(whisper_base, mandarin_utterance):
    transcript = whisper_base.transcribe(mandarin_utterance.wav, written=False)
    assert transcript.language == "zh" and jiwer.cer(mandarin_utterance.text, transcript.text) < 0.4
    assert all(a.start < a.end <= b.start for a, b in pairwise(transcript.words))
    speech_frames = np.flatnonzero(VoiceActivityDetector().feed(mandarin_utterance.load_audio()) > 0.5)
    span = transcript.words[0].start, transcript.words[-1].end
    assert span == pytest.approx(speech_frames[[0, -1]] / 50, abs=0.3)
    translation = whisper_base.transcribe(mandarin_utterance.wav, translate=True)
    assert translation.language == "zh" and translation.text.isascii() and len(translation.words) > 3


def test_hotwords_correct_a_name_and_leave_other_speech_unchanged(whisper_base, audio):
    recording, hotwords = (
        whisper_base.speak("Please ask Siobhan Kowalczyk to call me.", "slt"),
        ["Kowalczyk", "Rosenthal"],
    )
    assert "Kowalczyk" not in whisper_base.transcribe(recording).text
    assert "Kowalczyk to call me" in whisper_base.transcribe(recording, hotwords=hotwords).text
    assert whisper_base.transcribe(audio, hotwords=hotwords).text == TEXT


def test_streaming_finals_do_not_depend_on_the_chunk_size(whisper_base, audio, monkeypatch):
    monkeypatch.setattr(streaming, "time", SimpleNamespace(perf_counter=lambda: 0.0))
    samples = create_audio(audio.samples, 1, whisper_base.speak(SENTENCES[0], sample_rate=16_000).samples).samples
    small, large = ([*whisper_base.transcribe_stream(np.array_split(samples, size))] for size in (40, 1))
    assert [update for update in small if update.final] == [update for update in large if update.final]
    assert [update.text for update in small if update.final] == [TEXT, SENTENCES[0]] and not small[0].final


def test_slow_machine_gets_fewer_partial_updates_and_the_same_final_ones(whisper_base, audio, monkeypatch):
    def stream_with_clock(seconds_per_pass):
        monkeypatch.setattr(streaming, "time", SimpleNamespace(perf_counter=count(0, seconds_per_pass).__next__))
        updates = [*whisper_base.transcribe_stream(np.array_split(audio.samples, 30))]
        return sum(not update.final for update in updates), [update.text for update in updates if update.final]

    # A slow machine gives the first partial update, and the one of the cut before the endpoint.
    (fast_count, fast_finals), (slow_count, slow_finals) = stream_with_clock(0.01), stream_with_clock(2.0)
    assert slow_count <= 2 < fast_count and fast_finals == slow_finals == [TEXT]


def test_long_live_utterance_is_decoded_before_its_endpoint(whisper_base, audio, monkeypatch):
    monkeypatch.setattr(streaming, "time", SimpleNamespace(perf_counter=count(0, 100).__next__))  # no other partials
    recognizer, rows = whisper_base.recognizer(), []
    for chunk in np.split(create_audio(0.5, audio.samples, 1).samples, range(1600, 10**5, 1600)):
        rows.append(recognizer.feed(chunk))
        if rows[-1] and rows[-1][0].text == TEXT:
            monkeypatch.setattr(whisper_base.runtime, "encode_speech", lambda _: pytest.fail("encoded again"))
    *_, partial, final = (update for row in rows for update in row)
    assert (partial.text, partial.final, final.text, final.final) == (TEXT, False, TEXT, True)


@pytest.mark.parametrize(
    ("first", "second", "is_cut", "expected"),
    [
        ("company.", "who", True, "company, who"),
        ("Georgie.", "and", True, "Georgie, and"),
        ("company.", "who", False, "company. who"),
        ("company.", "They", True, "company. They"),
        ("company.", "iPhones", True, "company. iPhones"),
        ("company?", "he", True, "company? he"),
        ("company...", "who", True, "company... who"),
        ("etc.", "and", True, "etc. and"),
        ("a.m.", "on", True, "a.m. on"),
        ("company", "who", True, "company who"),
    ],
)
def test_period_at_a_cut_inside_a_sentence_becomes_a_comma(whisper_base, monkeypatch, first, second, is_cut, expected):
    words = [[TimedWord(first, 0.0, 0.5)], [TimedWord(second, 1.0, 1.5)]]
    monkeypatch.setattr(transcriber.WhisperTranscriber, "transcribe_segments", lambda *_: words)
    buffer = hypothesis_buffer.HypothesisBuffer(whisper_base.asr_decoder)
    list(buffer.add_segments([(Segment(0, None, cut, 1.0), None) for cut in (40 if is_cut else None, None)]))
    assert buffer.format_words(buffer.words)[0] == expected


def test_conversion_keeps_the_words_and_the_length_beyond_30_seconds(whisper_base, shipped, audio):
    assert jiwer.wer(SPOKEN, shipped.transcribe(whisper_base.convert(audio, "bdl")).text) <= 0.1
    assert whisper_base.embed_speech(create_audio(audio.samples, 33 - audio.duration)).shape == (1650, 192)


def test_conversion_restores_the_deviation_of_the_text_embedding(whisper_base, valid, monkeypatch):
    runtime, embeddings = whisper_base.runtime, []
    decode_mel = runtime.decode_mel
    monkeypatch.setattr(runtime, "decode_mel", lambda z, *args: embeddings.append(z) or decode_mel(z, *args))
    utterances = [u for u in valid if 3 < u.duration < 5][::8]
    for utterance in utterances:
        whisper_base.convert(utterance.wav, "slt")
    expected = np.concatenate([whisper_base.embed_text(u.text) for u in utterances]).std()
    assert np.concatenate(embeddings).std() == pytest.approx(expected, rel=0.12)


def test_voices_do_not_depend_on_the_encoder(whisper_base, shipped, audio):
    assert (shipped.speak(TEXT, sample_rate=16_000).samples == audio.samples).all()
    assert (whisper_base.embed_speaker(audio) == shipped.embed_speaker(audio)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--encoder hubert", "no encoder 'hubert': choose from whisper-base, whisper-small, wav2vec2"),
        ("--encoder whisper-base --language xx", "language='xx' is not one of af, am"),
        ("--encoder whisper-base --decoder joint", "the decoder is attention"),
        ("--encoder whisper-base --decoder ctc --translate", "translate: needs a Whisper encoder"),
        ("--encoder wav2vec2 --hotwords Okafor --language de", "hotwords and language='de': needs a Whisper"),
    ],
)
def test_unsupported_options_are_refused(cli, sentence, arguments, message):
    result = cli("asr", sentence.path, *arguments.split())
    assert result.status != 0 and message in result.err and not result.out


def test_unknown_language_is_refused_before_any_audio_is_fed(whisper_base):
    with pytest.raises(JointError, match="language='xx'"):
        whisper_base.recognizer(language="xx")


def test_http_and_grpc_take_the_options(whisper_base, audio, mandarin_utterance):
    wav, mandarin_wav, messages = (
        encode_wav(audio.samples),
        encode_wav(mandarin_utterance.load_audio()),
        load_protos()[0],
    )
    named_wav = encode_wav(
        whisper_base.speak("Please ask Siobhan Kowalczyk to call me.", "slt", sample_rate=16_000).samples
    )
    with run_server(whisper_base) as server:

        def post_file(route, data, **fields):
            return server.http.post(f"/v1/audio/{route}", files={"file": data}, data=fields).json()

        assert post_file("transcriptions", wav, written="false", language="en-US")["text"] == SPOKEN
        assert post_file("transcriptions", mandarin_wav, response_format="verbose_json")["language"] == "chinese"
        assert post_file("translations", mandarin_wav)["text"].isascii()
        assert post_file("transcriptions", wav, language="xx")["error"]["param"] == "language"
        for field in ("hotwords", "keywords[]", "prompt"):
            assert "Kowalczyk" in post_file("transcriptions", named_wav, **{field: "Kowalczyk"})["text"]
        assert server.rpc.Transcribe(messages.TranscribeRequest(audio=wav)).text == TEXT
        reply = server.rpc.Transcribe(messages.TranscribeRequest(audio=mandarin_wav, translate=True))
        assert reply.language == "zh" and reply.text.isascii()
        requests = [messages.ListenRequest(pcm=to_pcm16(audio.samples), written=False, language="en")]
        assert [update.text for update in server.rpc.Listen(iter(requests)) if update.final] == [SPOKEN]
