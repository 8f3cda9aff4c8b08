"""Migration of stored weight keys, and the format version of model.json."""

import json
import shutil

import pytest
from safetensors.numpy import load_file

from joint.models.network import JointNetwork
from joint.storage.migrations import migrate_checkpoint_keys, migrate_weight_keys
from joint.storage.model_directory import (
    MODEL_JSON,
    MODEL_WEIGHTS,
    SHIPPED_MODEL_DIRECTORY,
    read_model_info,
    write_info,
)
from joint.train.resume.digests import hash_model
from tests.fixtures.format1.outputs import FIXTURE_DIRECTORY

RENAMED_KEYS = {
    "shared.encoder.blocks.0.first.1.weight": "shared.encoder.blocks.0.feed_forward_macaron.1.weight",
    "panel.1.encoder.blocks.12.last.4.bias": "panel.1.encoder.blocks.12.feed_forward.4.bias",
    "text.encoder.places.table": "text.encoder.positional_encoding.embedding",
    "attention.table.weight": "attention.embedding.weight",
    "attention.places.table": "attention.positional_encoding.embedding",
    "attention.frame_places.table": "attention.memory_positional_encoding.embedding",
    "attention.layers.0.own.pairs.bias": "attention.layers.0.self_attention.key_value.bias",
    "attention.layers.0.cross.query.bias": "attention.layers.0.cross_attention.query.bias",
    "attention.layers.0.last.1.bias": "attention.layers.0.feed_forward.1.bias",
    "aligner.frames.output.bias": "aligner.mel_encoder.output.bias",
    "speaker.back_end.centre": "speaker.whitening.mean",
    "trunk.body.encoder.layer_norm.bias": "trunk.backbone.encoder.layer_norm.bias",
    "first.weight": "input_conv.weight",
    "changes.0.attention-q_proj-bias.left": "adapters.0.attention-q_proj-bias.left",
    "kept": "head_mask",
    "average/front_end.first.weight": "average/front_end.input_conv.weight",
    "weights/pruned.kept": "weights/pruned.head_mask",
    "optimizer/network.text.table.weight/exp_avg": "optimizer/network.text.embedding.weight/exp_avg",
}


@pytest.mark.parametrize("migrate", [migrate_weight_keys, migrate_checkpoint_keys])
def test_migration_renames_keys_and_is_idempotent(migrate):
    migrated = migrate({key: key for key in RENAMED_KEYS})
    assert migrated == {new_key: old_key for old_key, new_key in RENAMED_KEYS.items()}
    assert migrate(migrated) == migrated


def test_migration_preserves_table_and_plugin_keys():
    keys = ["table.voices", "gender.table.weight", "trunk.convs.first.weight", "weights/network.gender.last.bias"]
    assert [*migrate_weight_keys(dict.fromkeys(keys))] == keys


def test_migrated_shipped_keys_match_network():
    stored_keys = migrate_weight_keys(load_file(SHIPPED_MODEL_DIRECTORY / MODEL_WEIGHTS)).keys()
    network = JointNetwork(read_model_info(SHIPPED_MODEL_DIRECTORY))
    assert {key for key in stored_keys if not key.startswith("table.")} == network.state_dict().keys()


def test_rewritten_model_json_has_format_2_and_same_digest(tmp_path):
    shutil.copy(FIXTURE_DIRECTORY / "model" / MODEL_JSON, tmp_path)
    assert json.loads((tmp_path / MODEL_JSON).read_bytes())["format"] == 1
    digest = hash_model(tmp_path)
    write_info(tmp_path, read_model_info(tmp_path))
    assert json.loads((tmp_path / MODEL_JSON).read_bytes())["format"] == 2
    assert hash_model(tmp_path) == digest
