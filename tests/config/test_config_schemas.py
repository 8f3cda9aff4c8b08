"""Each training task accepts only the settings that it reads."""

import re
from pathlib import Path

import msgspec
import pytest

from joint import JointError
from joint.config import load_config

# The `data` and `train` sections as release 0.5.1 stored them for every training task, at their defaults.
STORED_SECTIONS = """
data: {batch_seconds: 64.0, max_seconds: 35.0, crop_seconds: 0.0, balance: 0.0, speeds: [1.0], augment: 0.0,
  noise: 0.0, noise_from: null, snr: [5.0, 20.0], repeat: {}, hold_out: [], mels_from: null,
  predicted_share: 0.5, cache: dump, workers: 0}
train: {steps: 7, epochs: null, optimizer: muon, lr: 0.002, weight_decay: 0.01, schedule: linear, warmup: 100,
  decay: 0.4, accumulate: 1, clip: 1.0, precision: auto, average: 0.0, validate_every: 500, save_every: 100,
  patience: 10, seed: 0, remedy: weights, asr_after: 0.25, spec_augment: null, label_smoothing: 0.1,
  margin: 0.2, scale: 30.0, aligner_steps: 0, binarize_after: 0, adversarial_after: null,
  discriminators: waveform, draft_share: 0.0, denoise: 0.0, speech_share: 0.0, mean_voice_share: 0.5,
  freeze: [], voices: [], blend: {},
  weights: {ctc: 1.0, attention: 1.0, distil: 0.0, speaker: 1.0, speaker_teacher: 0.0, mel: 1.0, match: 1.0,
    decorrelate: 0.0, speaker_adversary: 0.0, align: 1.0, binarize: 1.0, duration: 1.0, pitch: 1.0, stft: 1.0,
    adversarial: 2.5, feature_match: 0.0}}
"""


@pytest.mark.parametrize("preset", ["tiny", "melgan", "front_end"])
def test_config_stored_by_0_5_1_loads_directly_and_through_extends(preset, tmp_path):
    config = load_config(preset)
    tree = msgspec.to_builtins(config) | msgspec.yaml.decode(STORED_SECTIONS)
    tree["data"]["crop_seconds"] = config.data.crop_seconds
    (tmp_path / "config.yaml").write_bytes(msgspec.yaml.encode(tree))
    (tmp_path / "child.yaml").write_text("extends: config.yaml")
    data = type(config.data)(crop_seconds=config.data.crop_seconds, workers=0)
    expected = msgspec.structs.replace(config, train=type(config.train)(steps=7), data=data)
    assert load_config(str(tmp_path / "config.yaml")) == expected
    assert load_config(str(tmp_path / "child.yaml")) == expected


@pytest.mark.parametrize(
    ("preset", "override"),
    [
        ("tiny", "train.discriminators=periods"),
        ("tiny", "train.draft_share=0.5"),
        ("tiny", "train.weights.stft=2"),
        ("tiny", "data.mels_from=base"),
        ("tiny", "data.predicted_share=0.9"),
        ("tiny", "data.augment=0.5"),
        ("tiny", "data.balance=0.5"),
        ("tiny", "data.telephone=0.5"),
        ("tiny", "data.codec=0.5"),
        ("tiny", "train.weights.speaker_teacher=1"),
        ("source_filter", "train.denoise=15"),
        ("source_filter", "train.spec_augment=false"),
        ("source_filter", "train.voices=[slt]"),
        ("source_filter", "train.blend={p239: slt}"),
        ("source_filter", "train.weights.ctc=0"),
        ("source_filter", "train.weights.distil=1"),
        ("source_filter", "train.weights.match=2"),
        ("front_end", "train.adversarial_after=0"),
        ("front_end", "train.remedy=sum"),
        ("front_end", "train.weights.mel=2"),
        ("front_end", "train.weights.adversarial=0"),
    ],
)
def test_setting_that_the_training_task_never_reads_is_refused(preset, override):
    key = re.escape(override.partition("=")[0])
    with pytest.raises(JointError, match=f"`{key}`=.* (is never read|applies only to crops)"):
        load_config(preset, [override])


@pytest.mark.parametrize("override", ["model=null", "vocoder.melgan={}"])
def test_exactly_one_architecture_section_is_required(override):
    with pytest.raises(JointError, match="give either `model` or `vocoder` or `front_end`"):
        load_config("tiny", [override])


def test_every_recipe_config_loads():
    paths = [path for path in Path(__file__).parents[2].glob("egs/*/*.yaml") if path.stem not in ("runs", "splits")]
    assert paths
    for path in paths:
        load_config(str(path))
