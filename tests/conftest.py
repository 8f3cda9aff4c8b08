import json
import logging
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

import joint
from joint.cli.main import main
from joint.data.lists import read_lists

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SPEECH = Path(__file__).resolve().parents[2] / "shared" / "speech"


@pytest.fixture(autouse=True)
def isolate_voice_store(tmp_path, monkeypatch):
    monkeypatch.setenv("JOINT_STORE", str(tmp_path / "default-voices.db"))


@pytest.fixture(scope="session")
def speech():
    if not SPEECH.is_dir():
        (pytest.fail if os.environ.get("JOINT_REQUIRE_SPEECH") else pytest.skip)(f"needs real speech in {SPEECH}")
    return SPEECH


@pytest.fixture(scope="session")
def valid(speech):
    return read_lists([speech / "valid.jsonl"])


@pytest.fixture(scope="session")
def shipped():
    """The shipped model with wav2vec2. Its graphs are built here, so that no test's output reports a download."""
    model = joint.load(device="cpu", encoder="wav2vec2")
    model.runtime.build_graphs()
    return model


@pytest.fixture
def model(shipped):
    """The shipped model, with an empty voice store."""
    return joint.Model(shipped.runtime, type(shipped.store)())


@pytest.fixture(scope="session")
def sentence(shipped, tmp_path_factory):
    """A synthetic recording at 16 kHz, for tests that need speech but not a corpus."""
    text = "please bring the green box to the kitchen this evening"
    path = tmp_path_factory.mktemp("sentence") / "sentence.wav"
    audio = shipped.speak(text, voice=shipped.voices[0], sample_rate=16_000)
    audio.save(path)
    return SimpleNamespace(text=text, path=path, audio=audio)


@pytest.fixture(autouse=True)
def isolate_log_handlers(monkeypatch):
    """A command's log handler must not outlive the test's captured streams."""
    for name in ("joint", "analysis", "egs"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [])


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, lines=out.splitlines())

    return run


@pytest.fixture(scope="session")
def write_jsonl_manifest():
    def write(path, rows):
        rows = [
            row
            if isinstance(row, dict)
            else {name: getattr(row, name) for name in ("id", "wav", "text", "speaker", "duration")}
            for row in rows
        ]
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
        return path

    return write


@pytest.fixture(scope="session")
def tone_manifest(tmp_path_factory, write_jsonl_manifest):
    """A manifest of amplitude-modulated harmonic tones, with one F0 for each of two speakers."""
    directory, rng, rows = tmp_path_factory.mktemp("tones"), np.random.default_rng(0), []
    for index in range(8):
        time = np.arange(int(16000 * rng.uniform(1.1, 1.6))) / 16000
        tone = sum(np.sin(2 * np.pi * (110, 210)[index % 2] * k * time) / k for k in range(1, 9))
        samples = 0.1 * tone * np.sin(2 * np.pi * 2 * time).clip(0) + rng.normal(0, 1e-3, len(time))
        joint.Audio(samples, 16000).save(directory / f"{index}.wav")
        text = ("one two", "see three", "no way", "a moon")[index // 2]
        speaker = ("low", "high")[index % 2]
        rows.append({"id": f"u{index}", "wav": f"{index}.wav", "text": text, "speaker": speaker, "duration": time[-1]})
    return write_jsonl_manifest(directory / "list.jsonl", rows)


@pytest.fixture(scope="session")
def train_arguments(tone_manifest, tmp_path_factory):
    """The arguments of a short `joint train` run on `tone_manifest`. Settings are `key=value` strings."""
    cache = tmp_path_factory.mktemp("cache")

    def build_arguments(output_directory, *overrides, config="tiny", data=tone_manifest):
        overrides = [f"data.cache={cache}", "data.batch_seconds=4", "train.steps=4", *overrides]
        fixed = [
            "train",
            "--config",
            config,
            "--train",
            data,
            "--valid",
            tone_manifest,
            "--out",
            output_directory,
            "--device",
            "cpu",
        ]
        return [*map(str, fixed), *(part for override in overrides for part in ("--set", override))]

    return build_arguments


@pytest.fixture(scope="session")
def tiny_model(train_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    assert main(train_arguments(directory)) == 0
    return directory
