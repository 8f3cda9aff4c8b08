"""Files written by release 0.5.1 still open, and give the outputs that it gave.

These tests use only the documented interface. See tests/fixtures/format1/README.md.
"""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

import joint
from joint.tasks.synthesis.loudness import normalize_loudness
from tests.fixtures.format1 import outputs
from tests.fixtures.format1.outputs import copy_fixtures, read_history

EXPECTED_DIRECTORY = outputs.FIXTURE_DIRECTORY / "expected"
# Relative errors that hold on another CPU. An unrelated output has an error of about 1.4.
DEFAULT_TOLERANCE = 0.005
# Samples accumulate the phase error of F0, and int8 graphs amplify rounding differences.
SAMPLE_TOLERANCES = {"synthesized_samples": 0.05, "converted_samples": 0.05}
# The shipped speech encoder runs in int8 under ONNX Runtime, and in bf16 under torch where the CPU has it.
SHIPPED_TOLERANCES = {"word_confidences": 0.1, "speech_embedding": 0.25, "converted_samples": 0.5}
SHIPPED_CASES = ("shipped_torch", "shipped_onnx", "shipped_melgan", "store_new_embeddings")
CASE_TOLERANCES = {
    "bundle": {"word_confidences": 0.05, "speech_embedding": 0.05},
    "shipped_torch": SHIPPED_TOLERANCES,
    "shipped_onnx": SHIPPED_TOLERANCES | {"synthesized_samples": 0.2},
}


@pytest.fixture(autouse=True)
def working_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_fixtures(tmp_path))


def compute_relative_error(name, actual, expected):
    """The relative L2 error. For `speech_embedding`, its median over frames: int8 gives single outliers."""
    axis, expected = 1 if name == "speech_embedding" else None, expected.astype(np.float64)
    return np.median(np.linalg.norm(actual - expected, axis=axis) / np.linalg.norm(expected, axis=axis))


@pytest.mark.parametrize("case", outputs.INFERENCE_CASES)
def test_inference_matches_stored_outputs(case):
    actual_outputs = outputs.INFERENCE_CASES[case]()
    tolerances = SAMPLE_TOLERANCES | CASE_TOLERANCES.get(case, {})
    with np.load(EXPECTED_DIRECTORY / f"{case}.npz") as expected_outputs:
        assert set(actual_outputs) == set(expected_outputs)
        for name, expected in expected_outputs.items():
            actual = actual_outputs[name]
            assert actual.shape == expected.shape, name
            if expected.dtype.kind == "U":
                assert actual.tolist() == expected.tolist(), name
            else:
                if name in SAMPLE_TOLERANCES and case not in SHIPPED_CASES:  # 0.5.1 normalized by RMS, not by loudness
                    expected = normalize_loudness(expected.astype(np.float32), 16_000)
                error = compute_relative_error(name, actual, expected)
                assert error < tolerances.get(name, DEFAULT_TOLERANCE), name


@pytest.mark.parametrize(
    ("run_directory", "last_compared_step", "last_step", "model_path", "vocoder"),
    [("joint_run", 34, 36, "joint_run", "vocoder"), ("vocoder_run", 5, 8, "model", "vocoder_run")],
)
def test_resumed_run_matches_stored_losses(run_directory, last_compared_step, last_step, model_path, vocoder):
    """`last_compared_step` is the first resumed step with GAN losses, so it precedes every new GAN update."""
    outputs.resume_run(run_directory)

    history = read_history(Path(run_directory, "history.jsonl"))
    assert [row["step"] for row in history if row["phase"] == "train"] == [*range(1, last_step + 1)]
    actual_rows = {(row["step"], row["phase"]): row for row in history}
    for expected in read_history(EXPECTED_DIRECTORY / f"{run_directory}.jsonl"):
        if expected["step"] <= last_compared_step:
            actual = actual_rows[expected["step"], expected.pop("phase")]
            assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=5e-6)
    assert "adversarial" in actual_rows[last_compared_step, "train"]
    model = joint.load(model_path, device="cpu", vocoder=vocoder)
    assert np.isfinite(model.speak("open").samples).all()


def test_finished_run_is_accepted_and_unchanged(cli):
    before = {path.name: path.read_bytes() for path in Path("finished_run").iterdir()}
    data = ["--train", outputs.MANIFEST, "--valid", outputs.MANIFEST]

    result = cli("train", "--config", "finished_run/config.yaml", *data, "--out", "finished_run")

    assert result.status == 0, result.err
    assert [name for name in before if Path("finished_run", name).read_bytes() != before[name]] == []


def test_model_directory_initializes_training(cli):
    data = ["--train", outputs.MANIFEST, "--valid", outputs.MANIFEST]
    options = ["--init", "model", "--set", "train.steps=1", "--set", "train.lr=1e-6"]

    result = cli("train", "--config", "finished_run/config.yaml", *data, "--out", "new_run", *options)

    assert result.status == 0, result.err
    assert joint.load("new_run", device="cpu").transcribe(outputs.CLIP).text == outputs.CLIP_TEXT


def test_voice_store_lists_extends_and_removes_speakers(cli):
    def list_speakers():
        lines = cli("speaker", "list", "--store", "voices.db").lines
        return {unicodedata.normalize("NFC", line) for line in lines}

    assert list_speakers() == {"José\t2", "Zoë\t1", "李雷\t1"}
    assert cli("speaker", "enroll", outputs.NFD_NAME, outputs.VOICE_SAMPLE, "--store", "voices.db").status == 0
    assert cli("speaker", "remove", outputs.CJK_NAME, "--store", "voices.db").status == 0
    assert list_speakers() == {"José\t2", "Zoë\t2"}
