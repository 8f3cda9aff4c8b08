"""The `Voice` type, and voice resolution in the API and the server."""

import shutil

import numpy as np
import pytest
from serving import run_server

from joint.audio.encode import Encoding, encode_audio
from joint.runtime.voice import Voice, average_voices
from joint.tasks.voices import UnknownVoiceError, encode_flac, read_voice_sample


def test_vector_round_trip_and_weighted_average():
    vector = np.arange(7, dtype=np.float32)
    voice = Voice.from_vector(vector, embedding_dim=2)
    assert (voice.speaker_embedding.tolist(), voice.mean_spectrum.tolist()) == ([0, 1], [2, 3, 4])
    assert (voice.log_f0_mean, voice.log_f0_std, voice.mean_f0_hz) == (5, 6, pytest.approx(np.exp(5)))
    np.testing.assert_array_equal(voice.to_vector(), vector, strict=True)
    mean = average_voices([voice, Voice.from_vector(vector + 4, embedding_dim=2)], [3, 1])
    np.testing.assert_array_equal(mean.to_vector(), vector + 1, strict=True)


def test_resolution_order_is_enrolled_name_then_built_in_name_then_path(
    model, sentence, tone_manifest, tmp_path, monkeypatch
):
    name = model.voices[1]
    monkeypatch.chdir(tmp_path)
    shutil.copy(sentence.path, name)
    assert model.resolve_voice(name) is model.runtime.voices[name]
    # `enroll` refuses a built-in name, but a store can have one from another model.
    model.store.add_recordings(name, [encode_flac(read_voice_sample(tone_manifest.parent / "1.wav"))])
    assert model.resolve_voice(name).mean_f0_hz == pytest.approx(210, rel=0.03)


def test_path_is_read_only_if_allowed(model, tone_manifest):
    path = str(tone_manifest.parent / "1.wav")
    assert model.resolve_voice(path).mean_f0_hz == pytest.approx(210, rel=0.03)
    with pytest.raises(UnknownVoiceError, match="is not an enrolled name"):
        model.resolve_voice(path, allow_paths=False)


@pytest.mark.parametrize("stored_name", ["Zo\u00eb", "Zoe\u0308"], ids=["NFC", "NFD"])
def test_built_in_name_matches_in_either_normalization_form(model, monkeypatch, stored_name):
    voice = model.resolve_voice(None)
    monkeypatch.setattr(model.runtime, "voices", {stored_name: voice})
    assert model.resolve_voice("Zo\u00eb") is model.resolve_voice("Zoe\u0308") is voice


def test_server_and_api_give_equal_samples_for_an_enrolled_voice(model, sentence, tone_manifest):
    model.enroll("ada", sentence.path, tone_manifest.parent / "0.wav")
    request = {"input": "Good morning.", "response_format": "pcm"}
    with run_server(model) as server:
        response = server.http.post("/v1/audio/speech", json=request | {"voice": "ada"})
        path_response = server.http.post("/v1/audio/speech", json=request | {"voice": str(sentence.path)})
    samples = model.speak(request["input"], "ada", sample_rate=24_000).samples
    assert response.content == b"".join(encode_audio([samples], Encoding("pcm", 24_000), 24_000))
    assert path_response.status_code == 400 and "no such voice" in path_response.text
