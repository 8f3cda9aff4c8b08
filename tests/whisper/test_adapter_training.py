"""Training an adapter, and a model on a Whisper encoder, with a tiny random checkpoint."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import joint
from joint.audio.channel import apply_room, apply_telephone
from joint.cli.main import main
from joint.errors import JointError
from joint.export.bundle import write_bundle
from joint.storage.model_directory import read_encoder_info


@pytest.fixture(scope="module")
def adapter_arguments(train_arguments, random_checkpoint, tiny_model):
    whisper = {"checkpoint": str(random_checkpoint), "revision": None, "channels": 32, "layers": [1, 2]}
    encoder = {"blocks": 1, "dim": 32, "heads": 2, "ffn": 64}
    fixed = [f"adapter={json.dumps({'name': 'mine', 'whisper': whisper, 'encoder': encoder})}", "train.epochs=null"]

    def build_arguments(output_directory, *overrides, init=tiny_model):
        return [*train_arguments(output_directory, *fixed, *overrides, config="whisper_base"), "--init", str(init)]

    return build_arguments


@pytest.fixture(scope="module")
def adapted_model(adapter_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted")
    assert main(adapter_arguments(directory, "train.steps=30", "train.warmup=2", "train.validate_every=15")) == 0
    return directory


def test_adapter_learns_and_the_model_is_unchanged(adapted_model, tiny_model, tone_manifest):
    first, last = (row for row in map(json.loads, (adapted_model / "history.jsonl").open()) if "score" in row)
    assert last["score"] < first["score"]
    expected, actual = (load_file(directory / "model.safetensors") for directory in (tiny_model, adapted_model))
    assert actual.keys() == expected.keys() and all((actual[key] == expected[key]).all() for key in expected)
    wav = tone_manifest.parent / "0.wav"
    original, native, adapted = (
        joint.load(directory, encoder=encoder).embed_speech(wav)
        for directory, encoder in ((tiny_model, None), (adapted_model, "wav2vec2"), (adapted_model, None))
    )
    assert (native == original).all() and adapted.shape == original.shape and not np.allclose(adapted, original)


def test_bundle_holds_one_encoder_and_needs_no_checkpoint(adapted_model, random_checkpoint, sentence, tmp_path):
    write_bundle(adapted_model, tmp_path / "bundle", exact=True)
    source = joint.load(adapted_model, runtime="torch")
    expected = source.embed_speech(sentence.audio), source.transcribe(sentence.audio, language="de").text
    hidden = shutil.move(random_checkpoint, tmp_path / "hidden")
    try:
        bundle = joint.load(tmp_path / "bundle")
        np.testing.assert_allclose(bundle.embed_speech(sentence.audio), expected[0], atol=0.02)
        assert bundle.transcribe(sentence.audio, language="de").text == expected[1]
    finally:
        shutil.move(hidden, random_checkpoint)
    with pytest.raises(JointError, match="no encoder 'wav2vec2': choose from mine$"):
        joint.load(tmp_path / "bundle", encoder="wav2vec2")


def test_training_continues_from_a_stored_adapter(adapted_model, adapter_arguments, tmp_path):
    assert main(adapter_arguments(tmp_path, "train.lr=1e-9", init=adapted_model)) == 0
    before, after = (load_file(x / "encoders/mine/encoder.safetensors") for x in (adapted_model, tmp_path))
    assert all(np.allclose(after[key], before[key], atol=1e-5) for key in before)
    assert read_encoder_info(tmp_path / "encoders/mine").steps == 34


@pytest.mark.parametrize(
    ("frozen", "is_kept", "default"),
    [("", False, None), ("shared, ctc", True, None), ("shared, ctc, speech_input", True, "mine")],
)
def test_adapters_survive_only_an_unchanged_shared_space(
    adapted_model, train_arguments, tmp_path, frozen, is_kept, default
):
    arguments = train_arguments(tmp_path, f"train.freeze=[{frozen}]", "train.steps=1")
    assert main([*arguments, "--init", str(adapted_model)]) == 0
    assert (tmp_path / "encoders/mine").exists() == is_kept and joint.load(tmp_path).runtime.info.encoder == default


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("adapter.name=../x", "adapter.name"),
        ("adapter.name=wav2vec2", "is the name of the encoder"),
        ("data.max_seconds=31", "exceeds Whisper's 30 s"),
        ("data.rooms=0.5", "`rooms` and `rooms_from`"),
    ],
)
def test_invalid_settings_are_refused(adapter_arguments, cli, tmp_path, override, message):
    result = cli(*adapter_arguments(tmp_path, override))
    assert result.status != 0 and message in result.err


@pytest.mark.parametrize("frozen", [True, False])
def test_whisper_checkpoint_as_the_speech_encoder(train_arguments, random_checkpoint, sentence, tmp_path, frozen):
    speech = {"checkpoint": str(random_checkpoint), "channels": 32, "layers": [1], "frozen": frozen}
    assert main(train_arguments(tmp_path, f"model.speech={json.dumps(speech)}", "train.steps=1")) == 0
    expected, actual = (joint.load(tmp_path, runtime=name).embed_speech(sentence.audio) for name in ("torch", "onnx"))
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98


def test_telephone_removes_the_upper_band_and_a_room_adds_no_delay():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(16001, np.float32)
    telephone = apply_telephone(noise, rng)
    power = np.abs(np.fft.rfft(telephone)) ** 2
    assert len(telephone) == len(noise) and power[4200:].mean() < 1e-4 * power[500:3000].mean()
    response = np.concatenate([np.zeros(500), [1.0], 0.1 * rng.standard_normal(4000)]).astype(np.float32)
    reverberant = apply_room(np.eye(1, 8000, 100, dtype=np.float32)[0], response, rng)
    assert np.abs(reverberant).argmax() == 100 and np.abs(reverberant[1000:4000]).max() > 1e-4
