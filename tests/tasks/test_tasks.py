"""The shipped model, through the Python API."""

import jiwer
import numpy as np
import pytest

from joint import Audio, JointError
from joint.audio.io import read_audio
from joint.audio.pitch import track_pitch
from joint.data.utterance import sample_evenly
from joint.evaluate.recognition import score_retrieval
from joint.text.transcript import transcript

NOISE = np.random.default_rng(0).normal(0, 0.05, 48_000)


def compute_median_f0(audio):
    f0 = track_pitch(read_audio(audio))
    return np.median(f0[f0 > 0])


def test_real_speech_wer(model, valid):
    utterances = sample_evenly(valid, 12)
    assert (
        jiwer.wer([transcript(u.text) for u in utterances], [model.transcribe(u.wav).text for u in utterances]) < 0.08
    )


def test_transcript_and_embedding_are_invariant_to_gain_and_dc_offset(model, sentence):
    changed = Audio(sentence.audio.samples * 10 ** (-30 / 20) + 0.1, 16_000)
    assert model.transcribe(changed).text == sentence.text
    assert model.embed_speaker(changed) @ model.embed_speaker(sentence.audio) > 0.999


@pytest.mark.parametrize(
    "samples", [NOISE[:0], NOISE[:160], 0 * NOISE, NOISE], ids=["none", "10 ms", "silence", "noise"]
)
def test_non_speech_gives_empty_transcript_and_is_rejected_as_voice_sample(model, samples):
    audio = Audio(samples, 16_000)
    assert model.transcribe(audio).text == ""
    for task in (model.embed_speaker, model.convert, lambda sample: model.speak("Hi", voice=sample)):
        with pytest.raises(JointError, match="too short|silent"):
            task(audio)


@pytest.mark.slow
def test_long_recording_has_no_deleted_or_duplicated_words(model, sentence):
    repeats = int(80 / sentence.audio.duration)
    result = model.transcribe(Audio(np.tile(sentence.audio.samples, repeats), 16_000))
    assert result.text == " ".join([sentence.text] * repeats)
    starts = [word.start for word in result.words if word.text == "green"]
    np.testing.assert_allclose(np.diff(starts), sentence.audio.duration, atol=0.07)


def test_built_in_voices_are_intelligible_and_distinct(model):
    text = "the children walked home from school in the rain"
    clips = [model.speak(text, voice) for voice in model.voices]
    assert len(clips) >= 6
    assert jiwer.wer([text] * len(clips), [model.transcribe(clip).text for clip in clips]) < 0.1
    # The speaker table has the voices of real speakers. A teacher's voice is compared with another of its sentences.
    other_text = "We will take the morning train to the coast."
    centroids = np.stack(
        [model.runtime.speakers.get(v, model.embed_speaker(model.speak(other_text, v))) for v in model.voices]
    )
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    assert [(centroids @ model.embed_speaker(clip)).argmax() for clip in clips] == list(range(len(clips)))
    for clip in clips:
        assert clip.samples.dtype == np.float32 and clip.rate == 24_000
        assert 0.1 < np.abs(clip.samples).max() < 1 and clip.samples[0] == clip.samples[-1] == 0


def test_speed_scales_duration_and_pitch_shifts_f0(model, sentence):
    faster, higher = model.speak(sentence.text, speed=1.5), model.speak(sentence.text, pitch=4)
    assert faster.duration == pytest.approx(sentence.audio.duration / 1.5, abs=0.04)
    assert compute_median_f0(higher) / compute_median_f0(sentence.audio) == pytest.approx(2 ** (4 / 12), rel=0.03)
    with pytest.raises(JointError, match="speed must be"):
        model.speak("Hi", speed=0)
    with pytest.raises(JointError, match="pitch must be"):
        model.speak("Hi", pitch=float("nan"))


def test_comma_inserts_a_pause(model):
    assert (
        model.speak("When we left, the rain stopped.").duration
        > model.speak("When we left the rain stopped.").duration + 0.1
    )


@pytest.mark.parametrize("text", ["", "...", "你好"])
def test_text_without_words_is_rejected(model, text):
    with pytest.raises(JointError, match="nothing to speak"):
        model.speak(text)


def test_conversion_preserves_text_and_duration_and_matches_the_target_speaker(model, sentence):
    converted = model.convert(sentence.path, "bdl")
    assert converted.duration == sentence.audio.duration
    assert model.transcribe(converted).text == sentence.text
    embedding = model.embed_speaker(converted)
    assert embedding @ model.runtime.speakers["bdl"] > embedding @ model.embed_speaker(sentence.path) + 0.2


def test_voice_is_cloned_from_a_sample_or_an_enrolled_name(model, sentence):
    sample = model.speak("This is a sample of how I sound when I read aloud.", model.voices[1])
    model.enroll("Zoë", sample)
    for voice in (sample, "Zoë"):
        assert compute_median_f0(model.speak(sentence.text, voice)) == pytest.approx(compute_median_f0(sample), rel=0.1)
    with pytest.raises(JointError, match=f"no voice 'nobody'.*{model.voices[0]}"):
        model.speak("Hi", "nobody")


def test_identification_accepts_enrolled_speakers_and_rejects_impostors(model, valid):
    slt, bdl, p239 = ([u.wav for u in valid if u.speaker == name] for name in ("slt", "bdl", "p239"))
    model.enroll("ada", *slt[:3])
    model.enroll("bob", *bdl[:3])
    assert [model.identify(wav).name for wav in (slt[3], bdl[3], p239[0])] == ["ada", "bob", "unknown"]
    assert model.verify(slt[0], slt[1]) and not model.verify(slt[0], p239[0])
    assert np.linalg.norm(model.embed_speaker(slt[0])) == pytest.approx(1)


@pytest.mark.slow
def test_speech_and_text_embeddings_share_a_space(model, valid, sentence):
    speech, text = model.embed_speech(sentence.path), model.embed_text(sentence.text)
    assert speech.shape == (len(sentence.audio.samples) // 320, text.shape[1])
    assert np.square(speech.mean(0)).sum() < 0.3 * np.square(speech).sum(1).mean()  # no large constant vector
    assert score_retrieval(model, sample_evenly(valid, 8)) == {"finds_own_text": 100}
