"""Alignment of recordings with transcripts, and the mapping of spoken words to source words."""

import json
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joint import Audio, JointError
from joint.config import ENGLISH, MANDARIN, LanguageConfig
from joint.tasks.align import align_transcript
from joint.tasks.source_words import map_source_words
from joint.tasks.subtitles import cues
from joint.text.languages import get_language
from joint.text.symbols import SPECIAL_TOKENS

SAMPLE_RATE, TOLERANCE_SECONDS = 16_000, 0.15
CONTEXT_DEPENDENT_TOKENS = "Dr. St. 1,204 $3 million - # <b> [a](b) IT the 7:05 pm ... 你好"


def concatenate(*waveforms):
    return Audio(np.concatenate(waveforms), SAMPLE_RATE)


def get_times(words):
    return np.array([(word.start, word.end) for word in words])


def map_words(text, code=ENGLISH):
    language = get_language(LanguageConfig(code=code))
    spoken = language.pronounce(text)
    words = map_source_words(language, text, spoken)
    return [(word.text, " ".join(spoken[index].text for index in word.spoken_indices)) for word in words]


@pytest.fixture(scope="module")
def reference_times(shipped, sentence):
    return get_times(shipped.align(sentence.audio, sentence.text))


@pytest.fixture(scope="module")
def other_speech(shipped):
    return shipped.speak("please wait for the evening train", sample_rate=16_000).samples


@pytest.mark.parametrize(
    "expected",
    [
        [("Dr.", "doctor"), ("Lee", "lee"), ("paid", "paid"), ("$4.50", "four dollars fifty cents"), ("🎉", "")],
        [("In", "in"), ("1998,", "nineteen ninety eight"), ("—", ""), ("well-known", "well known")],
        [
            ("$4.5", "four point five"),
            ("million", "million dollars"),
            ("for", "for"),
            ("5", "five"),
            ("km", "kilometers"),
        ],
        [("10", "ten"), ("-", "to"), ("20", "twenty"), ("on", "on"), ("Elm", "elm"), ("St.", "street")],
    ],
)
def test_source_words_own_their_spoken_words(expected):
    assert map_words(" ".join(text for text, _ in expected)) == expected


def test_han_characters_are_words_that_keep_their_punctuation():
    expected = [("他", "他"), ("说：", "说"), ("“好，", "好"), ("25", "二 十 五"), ("个。”", "个")]
    assert map_words("他说：“好，25个。”", MANDARIN) == expected


@given(st.lists(st.sampled_from([*CONTEXT_DEPENDENT_TOKENS.split(), "\n"])))
def test_source_words_partition_the_text_and_its_spoken_words(tokens):
    text = " ".join(["go", *tokens])
    sources, spoken = zip(*map_words(text), strict=True)
    assert "".join(sources) == "".join(text.split())
    assert " ".join(spoken).split() == [word.text for word in get_language(LanguageConfig()).pronounce(text)]


@pytest.mark.parametrize("kind", ["silence", "noise", "speech"])
def test_times_are_independent_of_surrounding_audio(model, sentence, reference_times, other_speech, kind):
    noise = np.random.default_rng(0).normal(0, 0.05, 5 * SAMPLE_RATE)
    padding = {"silence": 0 * noise, "noise": noise, "speech": other_speech}[kind]
    words = model.align(concatenate(padding, sentence.audio.samples, padding), sentence.text)
    assert np.abs(get_times(words) - len(padding) / SAMPLE_RATE - reference_times).max() < TOLERANCE_SECONDS


def test_long_recording_with_a_gap_and_untranscribed_speech(model, sentence, reference_times, other_speech):
    parts = sentence.audio.samples, np.zeros(180 * SAMPLE_RATE), other_speech
    words = model.align(concatenate(*parts, sentence.audio.samples), f"{sentence.text}\n{sentence.text}")
    expected = np.concatenate([reference_times, reference_times + sum(map(len, parts)) / SAMPLE_RATE])
    assert np.abs(get_times(words) - expected).max() < TOLERANCE_SECONDS


def test_absent_words_have_no_duration(model, sentence, reference_times, caplog):
    text = sentence.text.replace("green", "green and extraordinarily uncomfortable")
    words = model.align(sentence.audio, f"Chapter twelve. {text}")
    absent = [word for word in words if word.text not in sentence.text.split()]
    assert all(word.start == word.end and not word.phonemes for word in absent) and "5 of the" in caplog.text
    assert np.abs(get_times(word for word in words if word not in absent) - reference_times).max() < TOLERANCE_SECONDS


@pytest.mark.parametrize("use_ctc", [True, False])
def test_words_are_returned_as_typed(model, use_ctc):
    first, second = (
        model.speak("good morning", "slt", sample_rate=16_000).samples,
        model.speak("it is $4.50", "slt", sample_rate=16_000).samples,
    )
    text = "Good morning! [music] — It is $4.50 🎉"
    words = align_transcript(model.runtime, concatenate(first, np.zeros(SAMPLE_RATE), second), text, use_ctc)
    assert [word.text for word in words] == text.split()
    assert [phoneme.text for phoneme in words[0].phonemes] == ["G", "UH1", "D"]
    assert words[1].end < len(first) / SAMPLE_RATE + 0.1 and words[4].start > len(first) / SAMPLE_RATE + 0.9
    assert words[-2].end - words[-2].start > 1 and words[-1].start == words[-1].end == words[-2].end
    assert [len(cue) for cue in cues(words)] == [2, 6]


@pytest.mark.parametrize(
    ("config", "text", "expected"),
    [
        (LanguageConfig(code=MANDARIN), "你好，世界。", ["你", "好，", "世", "界。"]),
        (LanguageConfig(code=MANDARIN, units="pinyin"), "你好，世界。", ["你", "好，", "世", "界。"]),
        (LanguageConfig(code="de"), "Süße Öfen, ja?", ["Süße", "Öfen,", "ja?"]),
    ],
)
def test_other_languages_are_aligned_by_their_ctc_units(sentence, config, text, expected):
    """The mock CTC head emits word `n` from frame `20 + 30 n`. The mock TTS aligner slightly prefers any phoneme."""
    language = get_language(config)
    characters, tokens = language.build_ctc_vocabulary([text]), language.build_token_vocabulary([text])
    log_probs = np.full((len(sentence.audio.samples) // 320, len(characters)), -12, np.float32)
    log_probs[:, 0] = -6
    for index, word in enumerate(expected):
        for offset, unit in enumerate(language.text_to_units(word)):
            log_probs[20 + 30 * index + 2 * offset, characters.index(unit)] = 0
    runtime = SimpleNamespace(
        info=SimpleNamespace(config=SimpleNamespace(language=config), characters=characters, tokens=tokens),
        encode_speech=lambda _: SimpleNamespace(log_probs=log_probs),
        compute_mel=lambda samples: samples[::320],
        run_graph=lambda _, mel, token_ids: [np.tile(0.01 * (token_ids >= len(SPECIAL_TOKENS)), (len(mel), 1))],
    )
    words = align_transcript(runtime, sentence.audio, text, use_ctc=True)
    assert [word.text for word in words] == expected
    assert [word.start for word in words] == pytest.approx([0.4, 1.0, 1.6, 2.2][: len(words)], abs=TOLERANCE_SECONDS)


def test_model_without_asr_task_aligns(model, sentence, reference_times, monkeypatch):
    info = model.runtime.info
    config = msgspec.structs.replace(info.config, tasks=("speaker", "tts"))
    monkeypatch.setattr(model.runtime, "info", msgspec.structs.replace(info, config=config))
    monkeypatch.setattr(model.runtime, "encode_speech", None)
    assert np.abs(get_times(model.align(sentence.audio, sentence.text)) - reference_times).max() < TOLERANCE_SECONDS
    with pytest.raises(JointError, match="180 s, the limit for a model without a CTC head"):
        model.align(concatenate(np.zeros(181 * SAMPLE_RATE)), sentence.text)


def test_unrelated_transcript_and_silence_are_rejected(model, sentence):
    with pytest.raises(JointError, match="does not match the speech$"):
        model.align(sentence.audio, "Our flight was cancelled because of a storm.")
    with pytest.raises(JointError, match="too long for"):
        model.align(sentence.audio, "many words " * 50)
    with pytest.raises(JointError, match="no speech"):
        model.align(concatenate(np.zeros(SAMPLE_RATE)), sentence.text)


def test_command_reads_a_transcript_file_and_writes_subtitles(cli, model, sentence, tmp_path, monkeypatch):
    monkeypatch.setattr("joint.cli.align.load_model", lambda _: model)
    (path := tmp_path / "text.txt").write_bytes(
        b"\xef\xbb\xbfPlease bring the green box.\r\nTo the kitchen, this evening!"
    )
    expected = ["Please bring the green box.", "To the kitchen, this evening!"]
    assert cli("align", "--encoder=wav2vec2", sentence.path, "--file", path, "--format", "srt").lines[2::4] == expected
    assert cli("align", "--encoder=wav2vec2", sentence.path, "--format", "vtt", sentence.text).lines[0] == "WEBVTT"
    assert (
        json.loads(cli("align", "--encoder=wav2vec2", sentence.path, "--file", path, "--format", "json").out)[0]["text"]
        == "Please"
    )
    assert "needs one transcript" in cli("align", sentence.path).err
    assert "missing.txt: No such file" in cli("align", sentence.path, "--file", tmp_path / "missing.txt").err
