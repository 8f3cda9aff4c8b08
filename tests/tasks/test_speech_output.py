"""Directed synthesis with the shipped model: SSML, word times, loudness, sample rates and file formats."""

import io
import json
import re

import numpy as np
import pyloudnorm
import pytest
import soundfile

from joint import Audio, JointError
from joint.audio.encode import Encoding, encode_audio
from joint.audio.io import read_audio
from joint.audio.pitch import track_pitch
from joint.cli.main import main
from joint.tasks.synthesis.loudness import MAX_AMPLITUDE, limit_peaks, normalize_loudness

TEXT = "Dr. Lee paid $4.50 for the box. Is it ready?"
TEMPLATE = "<speak>We will take the {}morning{} train to the coast.</speak>"


def measure_lufs(samples, rate):
    return pyloudnorm.Meter(rate).integrated_loudness(samples.astype(np.float64))


def measure_word(speech, index):
    """Return the seconds, the median F0 in Hz and the level in dB of a word."""
    word = speech.words[index]
    f0 = track_pitch(read_audio(speech))[round(word.start * 50) : round(word.end * 50)]
    samples = speech.samples[round(word.start * speech.rate) : round(word.end * speech.rate)]
    return word.end - word.start, np.median(f0[f0 > 0]), 20 * np.log10(samples.std())


@pytest.fixture(scope="module")
def plain_speech(shipped):
    return shipped.speak("We will take the morning train to the coast.")


@pytest.mark.parametrize("rate", [8_000, 22_050, 48_000])
@pytest.mark.parametrize("frequency_hz", [100, 1000, 3500])
def test_loudness_of_a_gated_tone_matches_pyloudnorm(rate, frequency_hz):
    time = np.arange(3 * rate) / rate
    samples = (0.01 * np.sin(2 * np.pi * frequency_hz * time) * (time < 1.5) + 0.2).astype(np.float32)
    assert measure_lufs(normalize_loudness(samples, rate), rate) == pytest.approx(-18, abs=0.3)
    assert not normalize_loudness(np.zeros(320, np.float32), rate).any()


def test_limiter_bounds_peaks_smoothly_and_locally():
    samples = np.full(8_001, 0.5, np.float32)
    samples[[0, 3_999, 8_000]] = 2, -4, 3
    gains = limit_peaks(samples, 16_000) / samples
    assert np.abs(samples * gains).max() <= MAX_AMPLITUDE + 1e-6
    assert np.abs(np.diff(gains)).max() < 0.01 and (gains[1_000:3_000] == 1).all()


def test_every_voice_streams_at_the_target_loudness_without_clipping(model):
    for voice, rate in zip(model.voices, [8_000, 16_000, 44_100] * len(model.voices), strict=False):
        samples = np.concatenate(list(model.speak_pieces(["Go ba", "ck. Is it?"], voice, sample_rate=rate)))
        assert measure_lufs(samples, rate) == pytest.approx(-18, abs=1.5) and np.abs(samples).max() < 0.85, voice


def test_conversion_has_the_requested_rate_and_the_target_loudness(model, sentence):
    audio = model.convert(sentence.audio, "bdl", sample_rate=11_025)
    assert (audio.rate, len(audio.samples)) == (11_025, round(sentence.audio.duration * 11_025))
    assert measure_lufs(audio.samples, audio.rate) == pytest.approx(-18, abs=1)


@pytest.mark.parametrize("rate", [0, 7_999, 48_001, 16_000.5, "16000"])
def test_invalid_sample_rate_is_refused(model, sentence, rate):
    with pytest.raises(JointError, match="sample_rate must be"):
        model.speak_pieces("Hi", sample_rate=rate)
    with pytest.raises(JointError, match="sample_rate must be"):
        model.convert_pieces(sentence.audio, sample_rate=rate)


def test_word_times_agree_with_forced_alignment(model):
    text = TEXT.replace("box. ", "box.\n\n")
    speech = model.speak(text, speed=1.1, sample_rate=22_050)
    assert [word.text for word in speech.words] == text.split()
    actual, expected = (
        [(word.start, word.end) for word in words] for words in (speech.words, model.align(speech, text))
    )
    np.testing.assert_allclose(actual, expected, atol=0.1)
    chunks = list(model.speak_timed_pieces(list(text), speed=1.1))
    assert [len(chunk.words) for chunk in chunks] == [7, 0, 3]
    assert [word for chunk in chunks for word in chunk.words] == speech.words


def test_neutral_markup_leaves_the_waveform_unchanged(model, plain_speech):
    speech = model.speak(TEMPLATE.format("<voice name='af_heart'><emphasis level='none'>", "</emphasis></voice>"))
    np.testing.assert_array_equal(speech.samples, plain_speech.samples)


@pytest.mark.parametrize(
    ("tag", "duration_ratio", "f0_ratio", "gain_db"),
    [
        ("prosody rate='50%'", 2, 1, None),
        ("prosody pitch='+5st'", 1, 2 ** (5 / 12), None),
        ("prosody volume='-10dB'", 1, 1, -10),
        ("emphasis level='strong'", 1 / 0.75, 2 ** (2.5 / 12), None),
    ],
)
def test_prosody_changes_only_its_own_word(model, tag, duration_ratio, f0_ratio, gain_db):
    # `slt` has a narrow pitch range, so a word's F0 barely depends on the rest of the contour.
    speech = model.speak(TEMPLATE.format(f"<{tag}>", f"</{tag.split()[0]}>"), "slt")
    plain_speech = model.speak(TEMPLATE.format("", ""), "slt")
    (seconds, f0, level), (plain_seconds, plain_f0, plain_level) = (measure_word(s, 4) for s in (speech, plain_speech))
    assert (seconds / plain_seconds, f0 / plain_f0) == pytest.approx((duration_ratio, f0_ratio), rel=0.08)
    assert gain_db is None or level - plain_level == pytest.approx(gain_db, abs=0.5)
    assert speech.duration - seconds == pytest.approx(plain_speech.duration - plain_seconds, abs=0.07)
    assert measure_word(speech, 1)[1] == pytest.approx(measure_word(plain_speech, 1)[1], rel=0.05)


def test_voice_changes_inside_a_sentence(model, plain_speech):
    speech = model.speak(TEMPLATE.format("<voice name='nobody am_michael'>", "</voice>"))
    assert measure_word(speech, 4)[1] < 150 < measure_word(speech, 5)[1]
    assert re.fullmatch(r"we will take th\w+ morning train to the coast", model.transcribe(speech).text)
    male_speech = model.speak("<speak><voice gender='male'>Good morning.</voice></speak>")
    np.testing.assert_array_equal(male_speech.samples, model.speak("Good morning.", "am_michael").samples)


def test_voice_name_is_never_a_path_and_is_checked_before_synthesis(model, sentence):
    with pytest.raises(JointError, match="no voice .*sentence.wav"):
        model.speak_pieces(f"<speak><s>Hi.</s><voice name='{sentence.path}'>Hello.</voice></speak>")


def test_breaks_have_their_duration(model):
    speech = model.speak("<speak><break time='1s'/>Wait<break time='1500ms'/>here<break time='60ms'/>now.</speak>")
    wait, here, now = speech.words
    assert (here.start - wait.end, now.start - here.end) == pytest.approx((1.5, 0.06), abs=0.021)
    assert not speech.samples[: speech.rate].any() and 1 < wait.start <= 1.4
    pause = speech.samples[round((wait.end + 0.1) * speech.rate) : round((here.start - 0.1) * speech.rate)]
    assert np.abs(pause).max() < 0.02
    assert model.speak("<speak><break time='20s'/><break time='5s'/></speak>").duration == 25


def test_tts_command_reads_a_file_and_a_lexicon_and_writes_timings(cli, model, tmp_path):
    (tmp_path / "a.md").write_bytes("\ufeff# Menu\r\n\r\nWe have **Xq**.\r\n".encode())
    (tmp_path / "lexicon.txt").write_text("Xq = coffee\n")
    arguments = ["tts", "--file", tmp_path / "a.md", "--lexicon", tmp_path / "lexicon.txt", "--device=cpu"]
    for output, timings in (("a.m4a", "a.json"), ("a.wav", "a.srt")):
        result = cli(*arguments, "-o", tmp_path / output, "--timings", tmp_path / timings, "--sample-rate=44100")
        assert result.status == 0, result.err
    assert soundfile.info(tmp_path / "a.wav").samplerate == 44_100
    expected = model.speak("# Menu\n\nWe have coffee.", sample_rate=16_000).samples
    assert np.std(read_audio(tmp_path / "a.m4a")[: len(expected)] - expected) < 0.2 * expected.std()
    assert [word["text"] for word in json.loads((tmp_path / "a.json").read_text())] == ["Menu", "We", "have", "Xq."]
    assert (tmp_path / "a.srt").read_text().split("\n")[2::4] == ["Menu", "We have Xq."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hi", "--file=a.json", "-o=b.wav"], "TEXT or --file"),
        (["--file=a.json", "-o=b.wav", "--timings=a.json"], "same file as the input"),
        (["Hi", "--lexicon=a.json", "-o=b.wav", "--timings=a.json"], "same file as the input"),
        (["Hi", "-o=b.wav", "--timings=b.txt"], ".srt, .vtt or .json"),
        (["Hi", "-o=b.mp3", "--codec=alaw", "--timings=b.srt"], "must end in .wav or .alaw"),
    ],
)
def test_invalid_tts_options_write_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text("{}")
    result = cli("tts", *arguments, "--device=cpu")
    assert result.status == 2 and message in result.err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "{}")]


@pytest.mark.parametrize(("codec", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_g711_outputs_decode_to_the_8khz_waveform(model, tmp_path, capsysbinary, codec, subtype):
    def read_bare(data):
        return soundfile.read(io.BytesIO(data), samplerate=8_000, channels=1, format="RAW", subtype=subtype)

    expected, speech = model.speak("Hello.", sample_rate=8_000).samples, model.speak("Hello.")
    speech.save(tmp_path / "a.wav", codec)
    speech.save(tmp_path / f"a.{codec}")
    assert main(["tts", "Hello.", "-o", "-", "--codec", codec, "--device=cpu"]) == 0
    assert soundfile.info(tmp_path / "a.wav").subtype == subtype
    for samples, rate in (
        soundfile.read(tmp_path / "a.wav"),
        soundfile.read(io.BytesIO(b"".join(encode_audio([expected], Encoding(f"wav_{codec}", 8_000), 8_000)))),
        read_bare((tmp_path / f"a.{codec}").read_bytes()),
        read_bare(capsysbinary.readouterr().out),
    ):
        assert rate == 8_000 and np.std(samples - expected) < 0.1 * expected.std()


def test_m4a_file_keeps_the_duration(tmp_path):
    Audio(0.3 * np.sin(np.arange(24_000) / 5), 24_000).save(tmp_path / "a.m4a")
    samples = read_audio(tmp_path / "a.m4a")
    assert len(samples) / 16_000 == pytest.approx(1, abs=0.05) and samples.std() == pytest.approx(0.21, rel=0.1)
