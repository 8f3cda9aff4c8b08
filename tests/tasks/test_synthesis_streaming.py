"""Streaming TTS: fragmented text input, per-sentence audio output, and long texts."""

import os
import select
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joint import JointError
from joint.audio.waveform import to_pcm16
from joint.cli.main import main
from joint.config import SAMPLE_RATE
from joint.text.passages import MAX_PASSAGE_CHARACTERS, passages
from joint.text.phonemes import pronounce
from joint.text.sentences import sentences

PROSE = """# Notes

Dr. Lee paid $4.50 at 5 p.m. Monday. He lives on Elm St. We met
J. R. Smith, e.g. at No. 5 in the U.S. Army... or so. “Really?” she asked! See www.example.com/a?b=1.

1. First, version 1.2.
2. Then figs, etc. Nuts too

- one
- two

Done 🎉 **really**"""


def phonemize_sentences(texts):
    word_lists = (words for text in texts for words in sentences(pronounce(text)))
    return [[(word.phonemes, word.mark if word is not words[-1] else "") for word in words] for words in word_lists]


@given(st.lists(st.integers(0, len(PROSE))))
def test_phonemes_are_invariant_to_fragment_boundaries(split_indices):
    edges = [0, *sorted(split_indices), len(PROSE)]
    fragments = [PROSE[start:end] for start, end in zip(edges, edges[1:], strict=False)]
    assert (
        phonemize_sentences(passages(fragments)) == phonemize_sentences(passages(PROSE)) == phonemize_sentences([PROSE])
    )


@pytest.mark.parametrize(
    ("received", "expected"),
    [
        ("Hello there.\n", ["Hello there.\n"]),
        ("Is it? Yes! It is 3.", ["Is it? ", "Yes! "]),
        ("A title\n\n", ["A title\n\n"]),
        ("Ask Dr. ", []),
        ("On Elm St. We ", ["On Elm St. "]),
        ("a wrapped\n", []),
    ],
)
def test_passage_is_emitted_once_its_boundary_is_unambiguous(received, expected):
    assert list(passages(received))[:-1] == expected


@pytest.mark.parametrize("text", ["on and on ", "x", ". ", "\n"])
def test_passage_length_is_bounded_without_sentence_boundaries(text):
    text *= 3 * MAX_PASSAGE_CHARACTERS // len(text)
    chunks = list(passages([text]))
    assert "".join(chunks) == text and max(map(len, chunks)) < 1.2 * MAX_PASSAGE_CHARACTERS


def test_fragments_are_consumed_lazily_per_sentence(model):
    fragments = iter(["It co", "sts $4.", "50. ", "Thank", None, " you"])
    chunks = model.speak_pieces(fragments)
    np.testing.assert_array_equal(next(chunks), model.speak("It costs $4.50.", sample_rate=SAMPLE_RATE).samples)
    assert next(fragments) == "Thank"
    np.testing.assert_array_equal(np.concatenate(list(chunks)), model.speak("you", sample_rate=SAMPLE_RATE).samples)
    with pytest.raises(JointError, match="nothing to speak"):
        model.speak(["...", " 你好"])


def test_tts_command_emits_audio_before_the_pipe_closes(model):
    first, second = (len(to_pcm16(chunk)) for chunk in model.speak_pieces("Hi. A café."))
    command = [sys.executable, "-m", "joint", "tts", "-", "-o", "-", "--device", "cpu"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"Hi. A caf\xc3")
        output = b""
        while len(output) < first:
            assert select.select([process.stdout], [], [], 300)[0] and (block := process.stdout.read(2**16))
            output += block
        remaining_output, _ = process.communicate(b"\xa9.", timeout=300)
    assert (len(output), len(remaining_output), process.returncode) == (first, second, 0)


def test_tts_and_vc_write_raw_pcm(model, sentence, capsysbinary):
    voice = model.voices[1]
    for arguments, audio in (
        (["tts", "Hello."], model.speak("Hello.", voice, sample_rate=SAMPLE_RATE)),
        (
            ["vc", str(sentence.path), "--encoder=wav2vec2"],
            model.convert(sentence.path, voice, sample_rate=SAMPLE_RATE),
        ),
    ):
        assert main([*arguments, "--voice", voice, "-o", "-", "--device", "cpu"]) == 0
        np.testing.assert_allclose(
            np.frombuffer(capsysbinary.readouterr().out, "<i2") / 32768, audio.samples, atol=1e-3
        )


@pytest.mark.parametrize(
    ("input_bytes", "cause"),
    [
        (b"", "nothing to speak"),
        (b"...", "nothing to speak"),
        ("你好".encode(), "nothing to speak"),
        ("café".encode("latin-1"), "not UTF-8"),
        ("Hello".encode("utf-16-le"), "not UTF-8"),
        pytest.param(b"a" * 1_000_001, "limit of 1,000,000 characters", id="long"),
    ],
)
def test_invalid_text_gives_one_error_line_and_no_file(cli, tmp_path, monkeypatch, input_bytes, cause):
    (tmp_path / "text").write_bytes(input_bytes)
    with (tmp_path / "text").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = cli("tts", "-", "-o", tmp_path / "out.wav")
    assert (result.status, result.err.count("\n"), os.listdir(tmp_path)) == (2, 1, ["text"])
    assert cause in result.err


MISHEARD_WORD = pytest.param("Go", marks=pytest.mark.xfail(reason="the voices weaken the G of an isolated word"))


@pytest.mark.parametrize("text", ["Yes", "No", MISHEARD_WORD, "Two", "Stop", "TURN LEFT NOW"])
def test_short_texts_are_intelligible(model, text):
    assert model.transcribe(model.speak(text)).text == text.lower()


def test_isolated_low_confidence_word_is_not_discarded(model):
    assert model.transcribe(model.speak("Hi")).text.startswith("h")


def test_sentences_are_separated_by_a_pause(model):
    words = model.transcribe(model.speak("We went home. Then we had some tea.")).words
    gaps = [after.start - before.end for before, after in zip(words, words[1:], strict=False)]
    assert gaps.pop(2) > 0.2 + max(gaps)


@pytest.mark.slow
def test_speaking_rate_and_leading_silence_are_bounded_for_all_voices(model):
    text = "The committee will publish the results of the election on Thursday."
    words = {voice: model.transcribe(model.speak(text, voice)).words for voice in model.voices}
    seconds = {voice: voice_words[-1].end - voice_words[0].start for voice, voice_words in words.items()}
    assert min(seconds.values()) > 0.85 * seconds["slt"]
    assert max(voice_words[0].start for voice_words in words.values()) < 0.55


@pytest.mark.slow
def test_long_text_is_synthesized_completely_in_constant_memory(model):
    def measure_synthesis(count):
        tracemalloc.start()
        lengths = [
            len(chunk) for chunk in model.speak_pieces("The old boat came slowly down the wide brown river. " * count)
        ]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return lengths, peak

    (short, short_peak), (long, long_peak) = measure_synthesis(10), measure_synthesis(500)
    assert long == short * 50 and long[0] > 2 * SAMPLE_RATE
    assert long_peak - short_peak < 2**22  # the waveform takes 80 MB or more
