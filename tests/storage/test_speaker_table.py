"""The speaker table and thresholds that training exports, and the files that an upload excludes."""

import shutil
from fnmatch import fnmatch

import numpy as np
import pytest
from msgspec.structs import asdict, replace
from safetensors.numpy import load_file

import joint
from joint.data.lists import read_lists
from joint.evaluate.speaker_metrics import calibrate_thresholds
from joint.storage.model_copy import copy_model_files
from joint.storage.model_directory import (
    SHIPPED_MODEL_DIRECTORY,
    SPEAKER_TABLE_FILE,
    SPEAKER_TABLE_KEY,
    Thresholds,
    read_model_info,
    read_tables,
    write_info,
)
from joint.train.gitignore import write_gitignore
from tests.fixtures.format1.outputs import FIXTURE_DIRECTORY

INHERITED_THRESHOLDS = Thresholds(verify=-0.5, identify=-0.4)


def read_speaker_table(directory):
    return read_tables(directory, read_model_info(directory))[1]


def list_uploaded_files(directory):
    patterns = [pattern.rstrip("/") for pattern in (directory / ".gitignore").read_text().splitlines()]
    return [path for path in directory.iterdir() if not any(fnmatch(path.name, pattern) for pattern in patterns)]


@pytest.fixture
def rename_speakers(tone_manifest, write_jsonl_manifest, tmp_path):
    def write_manifest(names):
        utterances = read_lists([tone_manifest])
        rows = [
            {"id": row.id, "wav": row.wav, "text": row.text, "speaker": names[row.speaker], "duration": row.duration}
            for row in utterances
        ]
        return write_jsonl_manifest(tmp_path / "renamed.jsonl", rows)

    return write_manifest


@pytest.fixture
def init_directory(tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "init")
    write_info(directory, replace(read_model_info(directory), thresholds=INHERITED_THRESHOLDS))
    return directory


@pytest.mark.parametrize("frozen", ["speaker, standardize", "speaker, trunk", ""])
def test_thresholds_and_centroids_are_recomputed_for_a_trained_encoder(
    cli, train_arguments, init_directory, rename_speakers, tone_manifest, tmp_path, frozen
):
    manifest = rename_speakers({"low": "low", "high": "new"})
    arguments = train_arguments(tmp_path / "out", f"train.freeze=[{frozen}]", "train.warmup=0", data=manifest)
    assert cli(*arguments, "--set", "train.precision=fp32", "--init", init_directory).status == 0
    model, utterances = joint.load(tmp_path / "out", runtime="torch"), read_lists([tone_manifest])
    embeddings = np.stack([model.embed_speaker(utterance.wav) for utterance in utterances])
    expected = calibrate_thresholds(embeddings, [utterance.speaker for utterance in utterances])
    assert asdict(model.runtime.info.thresholds) == pytest.approx(asdict(expected), abs=0.02)
    centroids, expected_centroid = model.runtime.speakers, embeddings[::2].mean(0)
    stale_error = np.linalg.norm(read_speaker_table(init_directory)["low"] - expected_centroid)
    assert np.linalg.norm(centroids["low"] - expected_centroid) < stale_error / 2
    assert set(centroids) == set(model.voices) == {"low", "new"}


def test_fixed_embeddings_keep_thresholds_centroids_and_voices(
    cli, train_arguments, init_directory, rename_speakers, tmp_path
):
    overrides = ["train.freeze=[speaker, trunk, standardize]", "train.blend={new: high}"]
    manifest = rename_speakers({"low": "new", "high": "new"})
    assert cli(*train_arguments(tmp_path / "out", *overrides, data=manifest), "--init", init_directory).status == 0
    info = read_model_info(tmp_path / "out")
    assert info.thresholds == INHERITED_THRESHOLDS and set(info.voices) == {"new", "low", "high"}
    before, after = read_speaker_table(init_directory), read_speaker_table(tmp_path / "out")
    assert np.array_equal(before["low"], after["low"])


def test_upload_contains_only_built_in_voices_and_no_speaker_table(cli, train_arguments, rename_speakers, tmp_path):
    manifest, output_directory = rename_speakers({"low": "Zoë Private", "high": "public"}), tmp_path / "out"
    overrides = ["train.voices=[public]", "data.repeat={Zoë Private: 2}"]
    assert cli(*train_arguments(output_directory, *overrides, data=manifest)).status == 0
    centroids = read_speaker_table(output_directory)
    assert list(centroids) == ["Zoë Private", "public"]

    (upload_directory := tmp_path / "upload").mkdir()
    for path in list_uploaded_files(output_directory):
        assert b" Private" not in path.read_bytes()
        assert centroids["Zoë Private"].tobytes() not in path.read_bytes()
        shutil.copy(path, upload_directory)
    uploaded = joint.load(upload_directory)
    assert uploaded.runtime.speakers == {} and uploaded.voices == ["public"]


def test_vocoder_upload_contains_only_the_vocoder(cli, train_arguments, tmp_path):
    assert cli(*train_arguments(tmp_path, "train.steps=1", config="tiny_vocoder")).status == 0
    names = {path.name for path in list_uploaded_files(tmp_path)}
    assert names == {".gitignore", "vocoder.json", "vocoder.safetensors"}


def test_front_end_run_keeps_the_weights_and_the_speaker_table(cli, train_arguments, tmp_path):
    overrides = ["train.steps=1", "data.crop_seconds=0.5", "data.batch_seconds=0.5"]
    assert cli(*train_arguments(tmp_path, *overrides, config="front_end"), "--init", "base").status == 0
    expected_weights = load_file(SHIPPED_MODEL_DIRECTORY / "model.safetensors")
    np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), expected_weights)
    np.testing.assert_equal(read_speaker_table(tmp_path), read_speaker_table(SHIPPED_MODEL_DIRECTORY))
    assert read_model_info(tmp_path).speakers == ()
    assert tmp_path / SPEAKER_TABLE_FILE not in list_uploaded_files(tmp_path)


def test_copy_moves_an_embedded_speaker_table_to_a_separate_file(tmp_path):
    source = FIXTURE_DIRECTORY / "model"
    copy_model_files(source, tmp_path)
    write_info(tmp_path, replace(read_model_info(source), speakers=()))
    assert SPEAKER_TABLE_KEY in load_file(source / "model.safetensors")
    assert SPEAKER_TABLE_KEY not in load_file(tmp_path / "model.safetensors")
    np.testing.assert_equal(read_speaker_table(tmp_path), read_speaker_table(source))


def test_existing_gitignore_is_not_modified(tmp_path, caplog):
    (tmp_path / ".gitignore").write_text("notes.txt\nconfig.yaml")
    write_gitignore(tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "notes.txt\nconfig.yaml"
    assert SPEAKER_TABLE_FILE in caplog.text and "config.yaml" not in caplog.text


def test_corrupt_speaker_table_is_reported_with_its_path(init_directory):
    (init_directory / SPEAKER_TABLE_FILE).write_bytes(b"truncated")
    with pytest.raises(joint.JointError, match=SPEAKER_TABLE_FILE):
        read_speaker_table(init_directory)
