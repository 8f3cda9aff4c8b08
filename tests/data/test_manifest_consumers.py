"""Channels, prefixed ids, tags and speaker names of a manifest, in the code that consumes them."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from joint import JointError
from joint.config import load_config
from joint.data.features import open_audio_cache
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_segment_reads_only_its_channel(tmp_path, suffix):
    path, frequencies = tmp_path / f"call.{suffix}", [200, 300]
    soundfile.write(path, 0.3 * np.sin(2 * np.pi * np.outer(np.arange(32_000) / 16_000, frequencies)), 16_000)
    utterance, cache = Utterance("a", path, "one", "ann", 1.0, 0.5, 1.5), open_audio_cache(tmp_path)
    for channel in (0, 1):
        spectrum = np.abs(np.fft.rfft(cache[replace(utterance, channel=channel)]["waveform"].astype(float)))
        assert spectrum[frequencies[channel]] > 20 * spectrum[frequencies[1 - channel]]
    with pytest.raises(JointError, match="channel=2 must be below"):
        replace(utterance, channel=2).load_audio()


@pytest.mark.parametrize("speakers", [("y", "x"), ("a-b", "a")])
def test_hypotheses_match_original_and_prefixed_ids(cli, tmp_path, speakers):
    rows = [
        Utterance(key, tmp_path / f"{index}.wav", text, speakers[index], 1.0)
        for index, (key, text) in enumerate({"u1": "one", "u2": "two"}.items())
    ]
    for name in ("a.jsonl", "kaldi"):
        write_manifest(tmp_path / name, rows)
    assert not {"u1", "u2"} & {u.id for u in read_lists([tmp_path / "kaldi"], need_audio=False)}
    (tmp_path / "original").write_text("u1 one\nu2 two\n")
    for name in ("a.jsonl", "kaldi"):
        for hypotheses in ("original", "kaldi/text"):
            result = cli("evaluate", "--data", tmp_path / name, "--hypotheses", tmp_path / hypotheses, "--json")
            assert json.loads(result.out)["asr"]["wer"] == 0


@pytest.mark.parametrize("normalization", ["spoken", "basic", "mandarin", "whisper", "none"])
def test_tags_are_not_scored(cli, tmp_path, normalization):
    write_manifest(tmp_path / "a.jsonl", [Utterance("u1", tmp_path / "a.wav", "[NOISE] turn left", "ann", 1.0)])
    (tmp_path / "hypotheses").write_text("u1 turn <unk> left {breath}\n")
    options = ["--hypotheses", tmp_path / "hypotheses", "--normalize", normalization, "--json"]
    result = cli("evaluate", "--data", tmp_path / "a.jsonl", *options)
    assert set(json.loads(result.out)["errors"].values()) == {0}


def test_config_speaker_names_are_read_in_nfc():
    config = load_config("tiny", ["data.repeat={Jose\u0301: 2}", "train.voices=[Jose\u0301]"])
    assert (config.data.repeat, list(config.train.voices)) == ({"Jos\u00e9": 2}, ["Jos\u00e9"])
