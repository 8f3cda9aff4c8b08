"""Settings that name modules or speakers."""

import pytest
import torch
from safetensors.torch import load_file

import joint
from joint.config import load_config
from joint.models.network import MODULE_NAMES, JointNetwork
from joint.storage.model_directory import SHIPPED_MODEL_DIRECTORY, ModelInfo, list_vocoder_directories
from joint.text.symbols import CHARACTERS, TOKENS

SOURCE_FILTER = list_vocoder_directories(SHIPPED_MODEL_DIRECTORY)["source-filter"]


@pytest.mark.parametrize(
    ("config", "override", "name"),
    [
        ("tiny", "train.freeze=[speeker]", "speeker"),
        ("tiny", "train.freeze=[shared.standardise]", "shared.standardise"),
        ("tiny", "train.freeze=[ctc.weight]", "ctc.weight"),
        ("tiny", "train.voices=[low, hihg]", "hihg"),
        ("tiny", "train.blend={lwo: high}", "lwo"),
        ("tiny", "train.blend={low: hihg}", "hihg"),
        ("tiny", "train.blend={low: slt}", "slt"),
        ("tiny", "data.repeat={lwo: 2}", "lwo"),
        ("tiny", "data.hold_out=[lwo]", "lwo"),
        ("tiny_vocoder", "train.freeze=[speaker]", "speaker"),
        ("tiny_vocoder", "data.repeat={lwo: 2}", "lwo"),
        ("tiny_vocoder", "data.hold_out=[lwo]", "lwo"),
    ],
)
def test_unknown_name_is_refused(cli, train_arguments, tmp_path, config, override, name):
    result = cli(*train_arguments(tmp_path, override, config=config))
    message = result.err.splitlines()[-1]
    assert result.status == 2 and message.startswith(f"joint: {override.partition('=')[0]}:")
    assert name in message


def test_unknown_front_end_module_is_refused(cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, "train.freeze=[frontend]", config="prune"), "--init", "base")
    assert result.status == 2 and "train.freeze: unknown module 'frontend'" in result.err


def test_blend_of_a_speaker_that_is_no_voice_is_refused(cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, "train.voices=[low]", "train.blend={high: low}"))
    assert result.status == 2 and "train.blend: not a voice that this run trains: high" in result.err


def test_recipe_settings_for_absent_shipped_voices_are_skipped(cli, train_arguments, tmp_path):
    overrides = ["train.voices=[slt]", "train.blend={p239: slt}", "data.repeat={bdl: 2}"]
    result = cli(*train_arguments(tmp_path, *overrides))
    assert result.status == 0 and result.err.count(": skipped, not ") == 3
    assert set(joint.load(tmp_path).voices) == {"low", "high"}


def test_freezing_a_part_of_a_disabled_task_is_accepted(cli, train_arguments, tiny_model, tmp_path):
    arguments = train_arguments(tmp_path, "model.tasks=[asr]", "train.freeze=[speaker]", "train.steps=1")
    assert cli(*arguments, "--init", tiny_model).status == 0


def test_module_names_are_the_children_of_the_full_network():
    options = ["model.speaker.mel={window: 512, hop: 160}", "model.speaker.voice_head=true"]
    options += ["model.decoder.punctuation=true"]
    config = load_config("tiny", ["model.attention={blocks: 1, heads: 2, ffn: 8}", *options]).model
    network = JointNetwork(ModelInfo(config=config, characters=CHARACTERS, tokens=TOKENS))
    assert {name for name, _ in network.named_children()} == set(MODULE_NAMES)


def test_nested_vocoder_module_is_frozen(cli, train_arguments, tmp_path):
    overrides = ["train.freeze=[source_filter.output]", "train.steps=1", "train.warmup=0"]
    arguments = train_arguments(tmp_path, *overrides, "data.batch_seconds=1", config="source_filter")
    assert cli(*arguments, "--init", SOURCE_FILTER).status == 0
    before, after = (load_file(directory / "vocoder.safetensors") for directory in (SOURCE_FILTER, tmp_path))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and "source_filter.output.weight" in before.keys() - changed


def test_fully_frozen_vocoder_is_refused(cli, train_arguments, tmp_path):
    arguments = train_arguments(tmp_path, "train.freeze=[source_filter]", config="source_filter_sharp")
    result = cli(*arguments, "--init", SOURCE_FILTER)
    assert result.status == 2 and "train.freeze leaves nothing to train" in result.err
