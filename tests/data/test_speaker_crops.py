"""The crops that train the speaker head, and the class centroids that start from them."""

import numpy as np
import torch

import joint
from joint.config import load_config
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.data.speaker_crops import SpeakerCropBatches
from joint.storage.model_directory import ModelInfo
from joint.tasks.speakers.profile import is_narrowband
from joint.text.symbols import CHARACTERS, TOKENS
from joint.train.joint.calibration import initialize_centroids
from joint.train.joint.objective import JointObjective

SPEAKERS = {"low": 0, "high": 1}


def build_batches(utterances, cache_directory, *overrides):
    data = load_config("base_speaker", ["data.speeds=[1]", "data.batch_seconds=32", "data.augment=0", *overrides]).data
    loader = ExampleLoader(open_audio_cache(cache_directory), data)
    return SpeakerCropBatches(loader.filter_usable("train", utterances), loader, SPEAKERS)


def test_short_utterance_is_repeated_and_each_crop_has_its_own_channel(tone_manifest, tmp_path):
    joint.Audio(np.eye(1, 800)[0] + np.eye(1, 800, 400)[0] / 2, 16_000).save(tmp_path / "rooms" / "echo.wav")
    settings = ["data.telephone=0.5", "data.codec=0.2", "data.rooms=0.5", f"data.rooms_from={tmp_path / 'rooms'}"]
    utterances = read_lists([tone_manifest])[:1]
    batch = build_batches(utterances, tmp_path, *settings)[0]
    assert utterances[0].duration < 2 == batch["waveform"].shape[1] / 16_000
    assert len(batch["clean_waveform"].unique(dim=0)) == 1 and len(batch["waveform"].unique(dim=0)) > 10
    assert {is_narrowband(row) for row in batch["waveform"].numpy()} == {True, False}


def test_short_utterance_is_continued_by_its_own_speaker(tone_manifest, tmp_path):
    batch = build_batches(read_lists([tone_manifest]), tmp_path)[0]
    assert len(batch["clean_waveform"].unique(dim=0)) > 8  # the utterance count
    for f0, speaker in zip(batch["f0"], batch["speakers"], strict=True):
        assert ((f0[f0 > 0] - (110, 210)[speaker]).abs() < 10).float().mean() > 0.9


def test_crops_avoid_silence(tmp_path, write_jsonl_manifest):
    tone = 0.1 * np.sin(2 * np.pi * 110 * np.arange(3 * 16_000) / 16_000)
    joint.Audio(np.pad(tone, 3 * 16_000), 16_000).save(tmp_path / "padded.wav")
    manifest = write_jsonl_manifest(tmp_path / "list.jsonl", [{"wav": "padded.wav", "speaker": "low"}])
    batch = build_batches(read_lists([manifest], need_text=False), tmp_path, "data.batch_seconds=128")[0]
    assert (batch["f0"] > 0).float().mean() > 0.85  # uniform starts give 3/7
    assert len(batch["f0"].unique(dim=0)) > 30


def test_centroids_of_speed_perturbed_classes_start_at_their_embeddings(tone_manifest, tmp_path):
    batches = build_batches(read_lists([tone_manifest]), tmp_path, "data.speeds=[1, 0.8, 1.2]", "data.batch_seconds=8")
    config = load_config("finetune_speaker")
    objective = JointObjective(ModelInfo(config=config.model, characters=CHARACTERS, tokens=TOKENS), config.train, 6)

    initialize_centroids(objective, batches.iterate_classes())

    outputs = [objective.run(batch, ["speaker"]) for batch in batches.iterate_classes()]
    labels, embeddings = (torch.cat([output[key] for output in outputs]) for key in ("speakers", "embedding"))
    assert sorted(labels.tolist()) == [*range(6)] and len(embeddings.unique(dim=0)) == 6
    torch.testing.assert_close(objective.heads.speaker.centroids[labels], embeddings)
