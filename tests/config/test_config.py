from collections import defaultdict

import pytest

from joint import JointError
from joint.config import list_presets, load_config


def test_each_preset_selects_its_training_task():
    presets = defaultdict(set)
    for name in list_presets():
        presets[type(load_config(name)).__name__].add(name)
    assert presets == {
        "JointRunConfig": {
            "base",
            "base_speaker",
            "finetune",
            "finetune_speaker",
            "finetune_voices",
            "paper",
            "tiny",
            "transformer",
            "transformer_small",
        },
        "VocoderRunConfig": {
            "melgan",
            "melgan_correction",
            "melgan_gpu",
            "source_filter",
            "source_filter_sharp",
            "tiny_vocoder",
        },
        "DistillationRunConfig": {"front_end", "prune"},
        "AdapterRunConfig": {"whisper_base", "whisper_small"},
    }


def test_precedence_is_preset_then_file_then_overrides(tmp_path):
    text = "extends: tiny\r\ntrain:\r\n  lr: 1e-4\r\n  steps: 7\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    config = load_config(str(tmp_path / "mine.yaml"), ["train.steps=9", "model.tasks=[asr]"])
    assert (config.train.lr, config.train.steps, config.model.tasks) == (1e-4, 9, ("asr",))
    assert config.model.shared == load_config("tiny").model.shared


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("train.stepz=3", "unknown field `stepz`"),
        ("train.steps=many", "train.steps"),
        ("train.lr=-1", "train.lr"),
        ("train.steps", "key=value"),
        ("train.weights.ctcc=1", "unknown loss `train.weights.ctcc`"),
        ("train.weights.ctc=-1", "train.weights"),
        ("train.losses.contrastive.temperature=1", "`train.losses.contrastive` is never read"),
        ("model.heads.missing={}", "unknown head 'missing'.*--plugin"),
        ("model.tasks=[tts]", "needs the task `speaker`"),
        ("model.shared.heads=5", "multiple of twice `heads`"),
        ("model.tasks=[asr", "not YAML"),
    ],
)
def test_invalid_setting_is_named_in_the_error(override, cause):
    with pytest.raises(JointError, match=cause):
        load_config("tiny", [override])


def test_unknown_or_circular_config_is_refused(tmp_path):
    with pytest.raises(JointError, match="neither a file nor a preset.*tiny"):
        load_config("tinny")
    (tmp_path / "a.yaml").write_text("extends: a.yaml")
    with pytest.raises(JointError, match="extends itself"):
        load_config(str(tmp_path / "a.yaml"))
