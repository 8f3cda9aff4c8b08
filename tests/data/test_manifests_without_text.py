import json

import pytest

from joint import JointError
from joint.data.lists import read_lists
from joint.train.run import load_run_inputs


@pytest.fixture
def manifest(tone_manifest, tmp_path, write_jsonl_manifest):
    """`tone_manifest` without the field `text`."""
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    for row in rows:
        del row["text"]
        row["wav"] = tone_manifest.parent / row["wav"]
    return write_jsonl_manifest(tmp_path / "untranscribed.jsonl", rows)


@pytest.mark.parametrize("config", ["base_speaker", "finetune_voices", "tiny_vocoder", "front_end", "prune"])
def test_training_tasks_that_read_no_text(manifest, config):
    _, train_set, _ = load_run_inputs(config, [], [manifest], manifest, None)
    assert [utterance.text for utterance in train_set] == [""] * 8


def test_predicted_mels_need_a_transcript(cli, manifest, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path / "run", "data.mels_from=base", config="tiny_vocoder", data=manifest))
    assert result.status == 2 and "no training utterance has a transcript" in result.err


@pytest.mark.parametrize("config", ["tiny", "whisper_base"])
def test_training_tasks_that_read_text_report_each_line(manifest, config):
    with pytest.raises(JointError, match=r"(?s)jsonl:1: the transcript is empty or missing.*jsonl:8: "):
        load_run_inputs(config, [], [manifest], manifest, None)


def test_conversion_and_validation(cli, manifest, tmp_path):
    directory = tmp_path / "kaldi"
    assert cli("data", "convert", manifest, directory).status == 0
    (directory / "text").unlink()
    assert len(read_lists([directory], need_text=False)) == 8
    assert "kaldi/text" in cli("data", "validate", directory).err
    assert cli("data", "validate", "--no-text", directory, manifest).status == 0


@pytest.mark.slow
def test_speaker_model_trains_and_is_evaluated(cli, manifest, train_arguments, tmp_path):
    assert cli(*train_arguments(tmp_path / "run", "model.tasks=[speaker]", data=manifest)).status == 0
    assert "eer" in cli("evaluate", "--model", tmp_path / "run", "--data", manifest).out
