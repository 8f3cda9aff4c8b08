import json
import shutil

import pytest
import torch

import joint
from joint.config import load_config
from joint.data.lists import read_lists
from joint.storage.whisper_checkpoint import GENERATION_JSON, TOKENIZER_JSON, fetch_whisper


@pytest.fixture(scope="session")
def random_checkpoint(tmp_path_factory):
    """A tiny Whisper with random weights and the real vocabulary, saved by transformers."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    directory = tmp_path_factory.mktemp("whisper-random")
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 256}
    options = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = WhisperForConditionalGeneration(WhisperConfig(d_model=32, init_std=0.2, **options)).eval()
    model.save_pretrained(directory)
    metadata = fetch_whisper(load_config("whisper_base").adapter.whisper, with_weights=False)
    shutil.copyfile(metadata / TOKENIZER_JSON, directory / TOKENIZER_JSON)
    generation = json.loads((metadata / GENERATION_JSON).read_bytes()) | {"alignment_heads": [[1, 0], [1, 1]]}
    (directory / GENERATION_JSON).write_text(json.dumps(generation))
    return directory


@pytest.fixture(scope="session")
def whisper_base():
    return joint.load(device="cpu", encoder="whisper-base")


@pytest.fixture(scope="session")
def mandarin_utterance(speech):
    return next(utterance for utterance in read_lists([speech / "test_mandarin.jsonl"]) if len(utterance.text) > 15)
