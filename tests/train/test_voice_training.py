"""Training only the voices: untranscribed utterances, frozen recognition, and punctuation."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import joint
from joint.config import DataConfig, load_config
from joint.data.batches import UtteranceBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.models.weights import read_weights
from joint.storage.model_directory import MODEL_WEIGHTS, ModelInfo
from joint.text.phonemes import pronounce
from joint.text.symbols import CHARACTERS, TOKENS, words_to_mark_ids, words_to_tokens

SYNTHESIS_ONLY = "train.synthesis_only=true"


@pytest.fixture(scope="module")
def mixed_utterances(tone_manifest):
    """Three utterances without a transcript, and five questions."""
    return [replace(u, text=f"{u.text}?" * (index > 2)) for index, u in enumerate(read_lists([tone_manifest]))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("oh, I see?", [1, 2, 2, 5, 5, 6, 6, 6]),
        ("oh. I!", [3, 4, 4, 8, 8]),
        ("oh, I", [0, 0, 0, 0, 0]),  # unpunctuated, as in LibriSpeech
    ],
)
def test_mark_ids_follow_the_tokens(text, expected):
    words = pronounce(text)
    assert words_to_mark_ids(words) == expected and len(words_to_tokens(words, pauses=False)) == len(expected)


def test_untranscribed_utterances_have_their_own_batches(mixed_utterances, tmp_path):
    info = ModelInfo(config=load_config("tiny").model, characters=CHARACTERS, tokens=TOKENS)
    loader = ExampleLoader(open_audio_cache(tmp_path), DataConfig(batch_seconds=60), info, keeps_untranscribed=True)
    batches = UtteranceBatches(loader.filter_usable("train", mixed_utterances), loader, {}).iterate_epoch()
    untranscribed, transcribed = sorted(batches, key=lambda batch: len(batch["utterances"]))
    assert untranscribed["tokens"].shape == (3, 0) and len(transcribed["tokens"]) == 5
    assert transcribed["marks"].shape == transcribed["tokens"].shape and transcribed["marks"].max() == 6


def test_synthesis_only_run_changes_only_the_voices(
    cli, train_arguments, tiny_model, mixed_utterances, write_jsonl_manifest, tmp_path
):
    manifest, run = write_jsonl_manifest(tmp_path / "mixed.jsonl", mixed_utterances), tmp_path / "run"
    overrides = [SYNTHESIS_ONLY, "model.decoder.punctuation=true", "train.warmup=0", "train.lr=0.02"]
    result = cli(*train_arguments(run, *overrides, "train.steps=5", data=manifest), "--init", tiny_model)
    assert result.status == 0, result.err

    steps = [row for row in map(json.loads, (run / "history.jsonl").open()) if row["phase"] == "train"]
    assert all("mel" in row and "ctc" not in row for row in steps)
    assert {"duration" in row for row in steps} == {False, True}
    before, after = (read_weights(directory / MODEL_WEIGHTS) for directory in (tiny_model, run))
    changed = {
        key.partition(".")[0] for key, x in after.items() if key not in before or not torch.equal(x, before[key])
    }
    assert changed == {"text", "aligner", "voice", "durations", "pitch", "decoder", "punctuation"}

    runtime = joint.load(run, runtime="torch").runtime
    voice, z = runtime.voices["low"], np.zeros((4, runtime.info.config.shared.dim), np.float32)
    for predict in (
        lambda mark_id: runtime.encode_text([0, 5, 9, 0], voice, np.full(4, mark_id))[1],
        lambda mark_id: runtime.predict_pitch(z, voice, np.full(4, mark_id))[0],
    ):
        statement, exclamation, question = map(predict, (4, 8, 6))
        np.testing.assert_array_equal(statement, exclamation)  # the manifest has neither
        assert not np.allclose(statement, question)


@pytest.mark.parametrize(
    ("overrides", "message"), [([], "--init must be a model"), (["model.tasks=[speaker, tts]"], "needs the tasks")]
)
def test_synthesis_only_needs_a_trained_recognizer(overrides, message, cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, SYNTHESIS_ONLY, *overrides))
    assert result.status == 2 and message in result.err
