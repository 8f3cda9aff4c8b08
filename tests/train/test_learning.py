"""`tiny` from scratch, on real speech."""

import json

import jiwer
import numpy as np
import pytest
import torch

import joint
from joint.data.lists import read_lists
from joint.data.utterance import group_by_speaker, sample_per_speaker
from joint.evaluate.recognition import compute_dtw_distance, score_retrieval
from joint.nn.mel import LogMel
from joint.text.transcript import transcript


@pytest.mark.slow
def test_tiny_learns_every_task(cli, speech, tmp_path, write_jsonl_manifest):
    short = [u for u in read_lists([speech / "train.jsonl"]) if u.speaker in ("slt", "bdl") and u.duration < 2]
    utterances = sample_per_speaker(short, 4)
    data = write_jsonl_manifest(tmp_path / "list.jsonl", utterances)
    settings = [
        "train.steps=400",
        "train.epochs=400",
        "train.validate_every=400",
        "data.batch_seconds=8",
        f"data.cache={tmp_path}",
    ]
    arguments = ["--config", "tiny", "--train", data, "--valid", data, "--out", tmp_path / "tiny"]
    assert cli("train", *arguments, *(f"--set={setting}" for setting in settings)).status == 0

    rows = [json.loads(line) for line in (tmp_path / "tiny" / "history.jsonl").read_text().splitlines()]
    for loss in ("ctc", "speaker", "mel", "match", "duration", "pitch"):
        assert np.mean([row[loss] for row in rows[-11:-1]]) < 0.5 * rows[0][loss], loss

    model = joint.load(tmp_path / "tiny")
    texts = [transcript(u.text) for u in utterances]
    assert jiwer.cer(texts, [model.transcribe(u.wav).text for u in utterances]) < 0.05
    assert score_retrieval(model, utterances) == {"finds_own_text": 100}

    vectors = np.stack([model.embed_speaker(u.wav) for u in utterances])
    same_speaker = np.array([[a.speaker == b.speaker for a in utterances] for b in utterances])
    assert (vectors @ vectors.T)[same_speaker].min() > (vectors @ vectors.T)[~same_speaker].max()

    def compute_mel(samples):
        return LogMel(model.runtime.info.config.mel)(torch.from_numpy(samples)[None])[0].numpy()

    def compute_mel_directions(samples):
        """Return the mean-subtracted mel frames as unit vectors."""
        centered = compute_mel(samples) - compute_mel(samples).mean(0)
        return centered / np.linalg.norm(centered, axis=1, keepdims=True)

    recorded = [compute_mel_directions(u.load_audio()) for u in utterances]
    mean_spectra = {
        name: np.concatenate([compute_mel(u.load_audio()) for u in group]).mean(0)
        for name, group in group_by_speaker(utterances).items()
    }
    for u, text in zip(utterances, texts, strict=True):
        other = "slt" if u.speaker == "bdl" else "bdl"
        for voice, audio in ((u.speaker, model.speak(u.text, u.speaker)), (other, model.convert(u.wav, other))):
            assert (
                texts[
                    np.argmin(
                        [
                            compute_dtw_distance(compute_mel_directions(audio.samples), reference)
                            for reference in recorded
                        ]
                    )
                ]
                == text
            )
            assert (
                min(mean_spectra, key=lambda name: (compute_mel(audio.samples).mean(0) - mean_spectra[name]).std())
                == voice
            )


@pytest.mark.slow
def test_paper_memorizes_eight_utterances(cli, speech, tmp_path, write_jsonl_manifest):
    by_duration = sorted(read_lists([speech / "train.jsonl"]), key=lambda u: u.duration)
    utterances = [u for name in ("slt", "bdl") for u in [u for u in by_duration if u.speaker == name][:4]]
    data = write_jsonl_manifest(tmp_path / "list.jsonl", utterances)
    # Shorter and faster than the paper's schedule, and without dropout, which only slows memorizing.
    settings = ["train.steps=220", "train.lr=4e-4", "train.warmup=15", "train.decay=0.5", "train.binarize_after=120"]
    settings += [f"model.{part}.dropout=0" for part in ("text", "shared", "speaker.encoder", "decoder.encoder")]
    settings += ["data.batch_seconds=8", f"data.cache={tmp_path}"]
    arguments = ["--config", "paper", "--train", data, "--valid", data, "--out", tmp_path / "paper"]
    assert cli("train", *arguments, *(f"--set={setting}" for setting in settings)).status == 0

    *steps, validation = map(json.loads, (tmp_path / "paper" / "history.jsonl").read_text().splitlines())
    thirds = [part.mean() for part in np.array_split([row["mel"] for row in steps], 3)]
    model = joint.load(tmp_path / "paper")
    texts = [transcript(u.text) for u in utterances]
    cer = jiwer.cer(texts, [model.transcribe(u.wav).text for u in utterances])
    offsets = []
    for u in utterances:
        starts = np.array([phoneme.start for word in model.align(u.wav, u.text) for phoneme in word.phonemes])
        offsets.append(np.abs(starts / u.duration - np.arange(1, len(starts) + 1) / (len(starts) + 2)).mean())
    print(f"CER {cer:.2%}, {max(offsets):.2f} off the diagonal")
    print(f"mel loss from {steps[0]['mel']:.2f} to {validation['mel']:.2f}")
    assert cer < 0.02 and max(offsets) < 0.15
    assert thirds[0] > thirds[1] > thirds[2] and validation["mel"] < 0.5 * steps[0]["mel"]
