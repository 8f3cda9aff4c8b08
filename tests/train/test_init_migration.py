"""Runs that started from the shipped model of an earlier release resume with `--init base`."""

import numpy as np
import pytest
from msgspec.structs import replace

import joint
from joint.storage.model_directory import MODEL_JSON, MODEL_WEIGHTS
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE
from joint.train.resume.init_migration import EARLIER_DIGESTS, write_earlier_init
from joint.train.resume.run_directory import RUN_JSON, read_run_record, write_run_record
from joint.train.resume.run_identity import INIT

OVERRIDES = ("model.tasks=[speaker, tts]", "train.steps=2", "data.batch_seconds=2")


def set_init_digest(directory, digest):
    record = read_run_record(directory)
    identity = replace(record.identity, inputs=record.identity.inputs | {INIT: digest})
    write_run_record(directory, replace(record, identity=identity))


@pytest.mark.parametrize(
    ("release", "removed_files", "embedding_dim", "threshold"),
    [
        ("0.10", (MODEL_JSON, MODEL_WEIGHTS, SPEAKER_CALIBRATION_FILE), 256, 0.1715),
        pytest.param("0.9", (), 256, 0.1715, marks=pytest.mark.slow),
        pytest.param("0.8", (), 768, 0.228, marks=pytest.mark.slow),
        pytest.param("0.8", (RUN_JSON, MODEL_JSON, MODEL_WEIGHTS), 768, 0.228, marks=pytest.mark.slow),
    ],
    ids=["0.10 before its first export", "0.9", "0.8", "0.5.1 before its first export"],
)
def test_run_from_an_earlier_model_resumes(
    release, removed_files, embedding_dim, threshold, cli, train_arguments, tone_manifest, tmp_path
):
    run, clip = tmp_path / "run", tone_manifest.parent / "0.wav"
    arguments = train_arguments(run, *OVERRIDES, config="finetune")
    write_earlier_init(tmp_path / "earlier", run, release)
    assert cli(*arguments, "--init", tmp_path / "earlier", "--minutes", "1e-9").status == 0
    interrupted = joint.load(run)
    assert "--init (different content)" in cli(*arguments, "--init", "base").err  # not that model's digest
    set_init_digest(run, EARLIER_DIGESTS[release])
    for name in removed_files:
        (run / name).unlink()

    result = cli(*arguments, "--init", "base")

    assert result.status == 0 and "resuming at step 1" in result.err, result.err
    resumed = joint.load(run)
    voices = {"low", "high", "slt", "bdl", "p239", "ls19", "ls7367", "ls26", "ls163", "ls460"}
    assert {*resumed.voices} == voices | ({*joint.load().voices} if release == "0.10" else set())
    assert (resumed.verify(clip, clip).p_value is None) == (release == "0.8")
    np.testing.assert_array_equal(*(model.runtime.voices["slt"].to_vector() for model in (resumed, interrupted)))
    assert resumed.runtime.info.thresholds.verify == threshold
    assert resumed.embed_speaker(clip).shape == (embedding_dim,)
    np.testing.assert_array_equal(resumed.embed_speaker(clip), interrupted.embed_speaker(clip))
    assert "already finished" in cli(*arguments, "--init", "base").err
