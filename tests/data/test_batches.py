"""Example loading, length bucketing and random crops."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from joint import Audio, JointError
from joint.config import DataConfig, load_config
from joint.data.batches import UtteranceBatches
from joint.data.crops import CropBatches
from joint.data.examples import ExampleLoader
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.storage.model_directory import ModelInfo
from joint.text.symbols import CHARACTERS, TOKENS


def test_unusable_utterances_are_skipped_and_counted(tone_manifest, tmp_path, caplog):
    good = read_lists([tone_manifest])
    Audio(np.full(900, 0.1), 16_000).save(tmp_path / "blip.wav")
    (tmp_path / "broken.wav").write_text("not audio")
    invalid_fields = [
        Utterance("wordy", good[0].wav, "many words " * 20, "low", 1.2),
        Utterance("foreign", good[0].wav, "你好", "low", 1.2),
        Utterance("long", good[0].wav, "one", "low", 99.0),
    ]
    invalid_when_loaded = [
        Utterance("blip", tmp_path / "blip.wav", "a", "low", 1.0),
        Utterance("broken", tmp_path / "broken.wav", "a", "low", 1.0),
        Utterance("digits", good[0].wav, "777,777,777,777", "low", 1.2),
    ]
    info = ModelInfo(config=load_config("tiny").model, characters=CHARACTERS, tokens=TOKENS)
    loader = ExampleLoader(open_audio_cache(tmp_path), DataConfig(batch_seconds=1), info)
    with caplog.at_level(logging.INFO, "joint"):
        batches = UtteranceBatches(
            loader.filter_usable("train", good + invalid_fields + invalid_when_loaded), loader, {}
        )
        assert caplog.text.count("skipped 1") == 3 and "more symbols than frames" in caplog.text
        assert {u for batch in batches.iterate_epoch() for u in batch["utterances"]} == set(good)
        assert all(len(batches[index]["waveform"]) == 1 for index in range(22))
    assert caplog.text.count(" so far)") == 3 and "(3 so far)" in caplog.text
    with pytest.raises(JointError, match="no usable utterance"):
        UtteranceBatches(invalid_when_loaded, loader, {})[0]
    with pytest.raises(JointError, match="no usable utterance; skipped 8: shorter than the crop"):
        ExampleLoader(None, DataConfig(crop_seconds=2)).filter_usable("train", good)


def test_buckets_cover_each_epoch_once_with_little_padding(tmp_path):
    lengths = np.random.default_rng(0).uniform(1, 18, 600).tolist()
    utterances = [Utterance(str(n), tmp_path, "", "s", seconds) for n, seconds in enumerate(lengths)]
    batches = UtteranceBatches(utterances, ExampleLoader(None, DataConfig(batch_seconds=60)), {})
    epochs = [
        [batches.get_utterances(epoch * batches.batches_per_epoch + n) for n in range(batches.batches_per_epoch)]
        for epoch in (0, 1)
    ]
    assert epochs[0] != epochs[1]
    assert batches.get_utterances(3) == epochs[0][3]
    for epoch in epochs:
        assert sorted(int(u.id) for batch in epoch for u in batch) == list(range(600))
        padded = [len(batch) * max(u.duration for u in batch) for batch in epoch]
        assert max(padded) <= 60 and sum(padded) < 1.06 * sum(lengths)


def test_crop_speed_changes_speaker_index_and_f0(tone_manifest, tmp_path):
    data, audio = DataConfig(batch_seconds=32, crop_seconds=0.8, speeds=(1.0, 1.2)), open_audio_cache(tmp_path)
    batches = CropBatches(read_lists([tone_manifest]), ExampleLoader(audio, data), {"low": 0, "high": 1})
    batch = batches[5]
    assert torch.equal(batch["waveform"], batches[5]["waveform"]) and batch["waveform"].shape == (40, 12_800)
    expected = torch.tensor([110.0, 210, 132, 252])[batch["speakers"]]
    assert len(expected.unique()) == 4
    torch.testing.assert_close(batch["contour"].median(1).values, expected, rtol=0.02, atol=0)
    torch.testing.assert_close(torch.fft.rfft(batch["waveform"]).abs().argmax(1) / 0.8, expected, rtol=0.02, atol=0)


def test_training_caches_only_the_utterances_it_loads(
    cli, train_arguments, tone_manifest, tmp_path, write_jsonl_manifest
):
    row = json.loads(tone_manifest.read_text().splitlines()[0]) | {"wav": tone_manifest.parent / "0.wav"}
    rows = [row | {"id": index, "start": index / 1e6} for index in range(5_000)]  # each has its own cache entry
    arguments = train_arguments(
        tmp_path / "out", f"data.cache={tmp_path}", data=write_jsonl_manifest(tmp_path / "long.jsonl", rows)
    )
    assert cli(*arguments).status == 0
    assert 8 < len(list(tmp_path.glob("audio-*/*/*"))) < 100


@pytest.mark.parametrize(("batch_class", "crop_seconds"), [(UtteranceBatches, 0), (CropBatches, 0.5)])
def test_extra_fields_reach_batches_in_row_order(
    tone_manifest, tmp_path, write_jsonl_manifest, batch_class, crop_seconds
):
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    rows = [
        row | {"wav": tone_manifest.parent / row["wav"], "gender": {"low": "m", "high": "f"}[row["speaker"]]}
        for row in rows
    ]
    loader = ExampleLoader(open_audio_cache(tmp_path), DataConfig(batch_seconds=16, crop_seconds=crop_seconds))
    batch = batch_class(read_lists([write_jsonl_manifest(tmp_path / "a.jsonl", rows)]), loader, {"low": 0, "high": 1})[
        0
    ]
    assert set(batch["speakers"].tolist()) == {0, 1}
    assert [u.extra for u in batch["utterances"]] == [{"gender": "mf"[speaker]} for speaker in batch["speakers"]]


def test_phonemes_are_computed_once_for_each_transcript(tone_manifest, tmp_path, monkeypatch):
    info = ModelInfo(config=load_config("tiny").model, characters=CHARACTERS, tokens=TOKENS)
    first, second = (ExampleLoader(open_audio_cache(tmp_path), DataConfig(), info) for _ in range(2))
    utterance = read_lists([tone_manifest])[0]
    expected = first.load(utterance).tokens
    assert [TOKENS[token] for token in expected[:5]] == ["<edge>", "W", "AH1", "N", "<gap>"]
    assert first.load(replace(utterance, text="no")).tokens != expected
    monkeypatch.setattr(type(second.language), "pronounce", None)
    assert second.load(utterance).tokens == expected
