"""`joint-analyze` and its functions, on `tiny` and on the shipped model."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file

import joint
from analysis.alignments import alignments
from analysis.cli import main
from analysis.conflict.restore import restore_objective
from analysis.cosines import BETWEEN_TASKS, SAME_TASK, SHUFFLED_LABELS, measure
from analysis.embeddings import embeddings
from analysis.gradients import GradientWatch, gradients
from joint.data.lists import read_lists
from joint.data.utterance import Utterance, group_by_speaker
from joint.storage.model_directory import read_model_info, read_tables
from joint.train.run import train

MARKUP = r"<script>alert(1)</script> $\nonsense{$ 語"
STOCHASTIC_OVERRIDES = ["model.shared.dropout=0.1", "model.shared.conv_norm=batch", "train.accumulate=2"]


@pytest.fixture
def analyze(capsys):
    def run_analysis(*arguments):
        status = main([str(argument) for argument in arguments])
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run_analysis


def assert_complete_report(output_directory, name):
    html = (output_directory / f"{name}.html").read_text()
    sources = re.findall(r'(?:src|href)="([^,"]*)', html)
    assert sources == ["data:image/png;base64"] * len([*output_directory.glob(f"{name}-*.png")]) != []
    assert html.count("<table") == len([*output_directory.glob(f"{name}-*.csv")]) > 0
    assert "<script" not in html
    return html


def restore_on_cpu(directory, manifest, cache, best=False):
    return restore_objective(
        directory, read_lists([manifest]), None, [f"data.cache={cache}"], best, torch.device("cpu")
    )


def test_gradient_report_covers_shared_layers_of_each_pair(analyze, tiny_model, tone_manifest, tmp_path):
    result = analyze("gradients", "--model", tiny_model, "--data", tone_manifest, "--out", tmp_path, "--batches", 4)
    assert (result.status, result.out) == (0, f"{tmp_path / 'gradients.html'}\n")
    assert "checkpoint.safetensors" in assert_complete_report(tmp_path, "gradients")
    layers = pd.read_csv(tmp_path / "gradients-layers.csv")
    assert layers.groupby("pair")["module"].agg(set).to_dict() == {
        "asr / speaker": {"trunk"},
        "asr / tts": {"shared"},
        "asr / match": {"trunk", "speech_input", "shared"},
        "speaker / match": {"trunk"},
        "tts / match": {"shared", "text"},
    }
    draws = layers.query("pair == 'asr / tts'").groupby("comparison")["draws"].max().to_dict()
    assert draws == {BETWEEN_TASKS: 4, SHUFFLED_LABELS: 4, SAME_TASK.format("asr"): 2, SAME_TASK.format("tts"): 2}
    for name in ("conflict", "cosine", "norm_ratio"):
        assert layers[name].between(layers[f"{name}_low"], layers[f"{name}_high"]).all()


def test_measure_matches_autograd_and_has_no_side_effects(tiny_model, tone_manifest, tmp_path):
    objective, batches, step, _ = restore_on_cpu(tiny_model, tone_manifest, tmp_path)
    state = {name: x.clone() for name, x in objective.eval().state_dict().items()}
    rng_state = torch.get_rng_state()
    rows = measure(objective, [batches[0]], step).set_index(["pair", "comparison", "layer"]).sort_index()
    assert torch.get_rng_state().equal(rng_state) and not objective.training
    torch.testing.assert_close(objective.state_dict(), state, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in objective.parameters())

    losses, layer = objective.train()(batches[0], step), objective.network.speech_input
    asr, match = (
        torch.cat([x.flatten() for x in torch.autograd.grad(loss, [*layer.parameters()], retain_graph=True)])
        for loss in (losses["ctc"], losses["match"] + losses["decorrelate"])
    )
    expected = [torch.cosine_similarity(asr, match, 0).item(), (asr.norm() / match.norm()).item()]
    real, shuffled = (rows.loc["asr / match", name, "speech_input"] for name in (BETWEEN_TASKS, SHUFFLED_LABELS))
    assert real[["cosine", "norm_ratio"]].tolist() == pytest.approx(expected, rel=1e-3)
    assert shuffled["cosine"] != real["cosine"]


def test_speech_probability_scales_tts_gradient(tiny_model, tone_manifest, tmp_path):
    def get_norm_ratio(probability):
        objective, batches, step, _ = restore_on_cpu(tiny_model, tone_manifest, tmp_path)
        objective.config = replace(objective.config, speech_probability=probability)
        return measure(objective, [batches[0]], step).query("pair == 'asr / tts'")["norm_ratio"].median()

    assert get_norm_ratio(0.75) == pytest.approx(4 * get_norm_ratio(0.0), rel=1e-3)


def test_restore_selects_weights_and_centroids(tiny_model, tone_manifest, tmp_path):
    stored, saved = (load_file(tiny_model / f"{name}.safetensors") for name in ("checkpoint", "model"))
    run = restore_on_cpu(tiny_model, tone_manifest, tmp_path)
    assert run.step == 4 and run.objective.heads.speaker.centroids.equal(stored["weights/heads.speaker.centroids"])
    assert run.objective.network.ctc.bias.equal(stored["weights/network.ctc.bias"])

    exported = restore_on_cpu(tiny_model, tone_manifest, tmp_path, best=True)
    _, speaker_means = read_tables(tiny_model, read_model_info(tiny_model))
    np.testing.assert_array_equal(exported.objective.heads.speaker.centroids.detach(), [*speaker_means.values()])
    assert exported.objective.network.ctc.bias.equal(saved["ctc.bias"])

    shutil.copytree(tiny_model, tmp_path / "early", ignore=shutil.ignore_patterns("model.*"))
    objective, batches, *_ = restore_on_cpu(
        tmp_path / "early", tone_manifest, tmp_path
    )  # as before its first validation
    assert objective.network.ctc.bias.equal(stored["weights/network.ctc.bias"])
    rows = [objective.run(batch, ["speaker"])["embedding"][batch["speakers"] == 1] for batch in batches.iterate_epoch()]
    mean = torch.cat(rows).mean(0)
    torch.testing.assert_close(objective.heads.speaker.centroids[1], mean / mean.norm())


@pytest.mark.slow
def test_gradient_watch_preserves_weights_and_resumes_report(analyze, cli, train_arguments, tmp_path):
    for stop in (["--minutes", "1e-9"], []):
        assert cli(*train_arguments(tmp_path / "unwatched", *STOCHASTIC_OVERRIDES), *stop).status == 0
    watched = [*train_arguments(tmp_path / "watched", *STOCHASTIC_OVERRIDES), "--every", 3, "--batches", 2]
    assert analyze(*watched, "--minutes", "1e-9").status == 0
    assert analyze(*watched).out == f"{tmp_path / 'watched/analysis/gradients.html'}\n"
    for name in ("checkpoint.safetensors", "model.safetensors", "history.jsonl"):
        assert (tmp_path / "watched" / name).read_bytes() == (tmp_path / "unwatched" / name).read_bytes()
    output_directory = tmp_path / "watched" / "analysis"
    assert pd.read_csv(output_directory / "gradients-modules.csv")["step"].unique().tolist() == [0, 1, 3]
    assert (output_directory / "gradients-training.png").exists()
    assert_complete_report(output_directory, "gradients")


@pytest.mark.slow
def test_gradient_watch_preserves_weights_with_two_processes(train_arguments, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--standalone", "--local_addr=127.0.0.1"]
    for module, options in (("joint", []), ("analysis", ["--every", "2", "--batches", "2"])):
        arguments = ["-m", module, *train_arguments(tmp_path / module, *STOCHASTIC_OVERRIDES), *options]
        subprocess.run([sys.executable, *launcher, *arguments], check=True, timeout=600)
    unwatched, watched = (tmp_path / name / "checkpoint.safetensors" for name in ("joint", "analysis"))
    assert unwatched.read_bytes() == watched.read_bytes()
    assert set(pd.read_csv(tmp_path / "analysis/analysis/gradients-layers.csv")["step"]) == {0, 2, 4}


@pytest.mark.parametrize(
    "config, tasks, message",
    [("tiny", "[asr]", "no layer"), ("tiny", "[speaker, tts]", "no layer"), ("tiny_vocoder", "", "vocoder")],
)
def test_run_without_shared_layers_fails_before_first_step(tone_manifest, tmp_path, config, tasks, message):
    overrides = [f"data.cache={tmp_path}", f"model.tasks={tasks}" if tasks else "data.crop_seconds=0.5"]
    with pytest.raises(joint.JointError, match=message):
        watch = GradientWatch(tmp_path, 5)
        train(
            config,
            [tone_manifest],
            tone_manifest,
            tmp_path / "run",
            overrides=overrides,
            device="cpu",
            callbacks=[watch],
        )
    assert not (tmp_path / "run" / "checkpoint.safetensors").exists()


@pytest.fixture(scope="module")
def short_utterances(valid):
    """Two short utterances of each of three speakers."""
    groups = [sorted(group, key=lambda u: u.duration)[:2] for group in group_by_speaker(valid).values()]
    return sum(sorted((group for group in groups if len(group) == 2), key=lambda group: group[1].duration)[:3], [])


@pytest.mark.slow
def test_shipped_model_has_no_speaker_task(short_utterances):
    modules = gradients(short_utterances, batches=2, device="cpu").tables["modules"]
    assert set(modules["pair"]) == {"asr / tts", "asr / match", "tts / match"}
    assert set(modules["module"]) == {"all", "speech_input", "shared", "text"}


def test_shipped_model_retrieves_text_of_real_speech(model, short_utterances):
    report = embeddings(short_utterances, model, points=300)
    scores = report.tables["scores"].set_index(["measure", "of"])["value"]
    assert scores["retrieval", "speech to text"] == 1 and scores["retrieval", "text to speech"] > 0.8
    assert scores["nearest centroid", "seen speakers"] == 1
    silhouettes = scores["silhouette"]
    assert silhouettes["frames by phoneme"] > max(silhouettes[["frames by modality", "frames by speaker"]])
    assert set(scores["speaker probe"].index) == {"speech frames", "text frames"}
    assert report.tables["frames"]["modality"].value_counts().to_dict() == {"speech": 150, "text": 150}


def test_alignments_match_model_and_cover_recording(model, sentence):
    utterance = Utterance("one", sentence.path, sentence.text, "someone", sentence.audio.duration)
    table = alignments([utterance], seconds=1, device="cpu").tables["tokens"]
    expected = [phoneme for word in model.align(sentence.path, sentence.text) for phoneme in word.phonemes]
    phonemes = table[table["word"] != ""]
    assert phonemes["token"].tolist() == [phoneme.text for phoneme in expected]
    assert np.abs(phonemes["start"] - [phoneme.start for phoneme in expected]).mean() < 0.01
    assert table["start"].tolist() == [0, *table["end"][:-1]]
    assert table["end"].iloc[-1] == pytest.approx(sentence.audio.duration, abs=0.02)
    assert phonemes["confidence"].mean() > 5 / len(table)


@pytest.fixture
def markup_manifest(tone_manifest, write_jsonl_manifest, tmp_path):
    """`tone_manifest` with markup in its names, two unseen speakers, and two utterances that cannot be used."""
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    for index, row in enumerate(rows):
        row |= {"id": f"../{MARKUP}{index}", "wav": tone_manifest.parent / row["wav"]}
        row["speaker"] = row["speaker"] if index < 4 else f"_$\\{row['speaker']}{{$<script>語"
    (tmp_path / "empty.wav").touch()
    broken = [rows[0] | {"id": "empty", "wav": "empty.wav"}, rows[1] | {"id": "wordless", "text": "..."}]
    return write_jsonl_manifest(tmp_path / "markup.jsonl", rows + broken)


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("name, option", [("embeddings", "--points=100"), ("alignments", "--limit=10")])
def test_markup_is_escaped_and_unusable_utterances_are_skipped(
    analyze, tiny_model, markup_manifest, tmp_path, name, option
):
    output_directory = tmp_path / "out"
    result = analyze(name, "--model", tiny_model, "--data", markup_manifest, "--out", output_directory, option)
    assert result.status == 0 and "skipped empty" in result.err and "skipped wordless" in result.err
    assert "&lt;script&gt;alert(1)" in assert_complete_report(output_directory, name)
    assert {path.name for path in tmp_path.iterdir()} == {"empty.wav", "markup.jsonl", "out"}
    if name == "embeddings":
        scores = pd.read_csv(output_directory / "embeddings-scores.csv").query("measure == 'nearest centroid'")
        assert scores[["of", "utterances"]].values.tolist() == [["seen speakers", 5], ["unseen speakers", 4]]


@pytest.mark.parametrize("name, row_count", [("gradients", 1), ("embeddings", 2)])
def test_minimal_manifest_gives_report(
    analyze, tiny_model, tone_manifest, write_jsonl_manifest, tmp_path, name, row_count
):
    data = write_jsonl_manifest(tmp_path / "few.jsonl", read_lists([tone_manifest])[:row_count])
    assert analyze(name, "--model", tiny_model, "--data", data, "--out", tmp_path).status == 0
    assert_complete_report(tmp_path, name)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["gradients", "--model", "nowhere"], "not a model directory"),
        (["gradients", "--set", "train.wrong=1"], "wrong"),
        (["gradients", "--device", "abacus"], "not available"),
        (["embeddings", "--frame-utterances", "9999"], "limits"),
        (["embeddings", "--data", "nowhere.jsonl"], "nowhere.jsonl"),
        (["alignments", "--seconds", "0"], "seconds"),
        (["alignments", "--out", __file__], "cannot create this directory"),
    ],
)
def test_invalid_argument_prints_one_error_line(analyze, tiny_model, tone_manifest, tmp_path, arguments, message):
    result = analyze(arguments[0], "--model", tiny_model, "--data", tone_manifest, "--out", tmp_path, *arguments[1:])
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and message in result.err


def test_help_imports_no_numeric_library():
    command = [sys.executable, "-X", "importtime", "-m", "analysis", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "gradients" in result.stdout and not re.search(r"\| +numpy$", result.stderr, re.MULTILINE)
