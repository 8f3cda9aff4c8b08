"""The multitask study: model selection on stubbed metrics, and runs on synthetic recordings."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import joint
from egs.multitask import memory, report, runs, study
from egs.multitask.runs import Experiment
from joint import JointError
from joint.data.lists import read_lists, write_manifest
from joint.registry import STRATEGIES, Registration

# Metrics by seed. pcgrad is best only with seed 0, and `sum` has the best mean gap but the worst single gap.
VALID_METRICS = {
    "asr_only, lr 0.002": [{"wer": 30}] * 3,
    "asr_only, lr 0.004": [{"wer": 20}, {"wer": 18}, {"wer": 22}],
    "tts_only, lr 0.002": [{"eer": 10, "mel": 1.0}] * 3,
    "tts_only, lr 0.004": [{"eer": 9.9, "mel": 1.2}] * 3,
    "pcgrad": [{"wer": wer, "eer": 10, "mel": 1.0} for wer in (20, 26, 26)],
    "weights, ctc 8, speaker 1, mel 4": [{"wer": 21, "eer": 10, "mel": 1.0}] * 3,
    "weights, ctc 2, speaker 1, mel 4": [{"wer": 21.5, "eer": 10, "mel": 1.0}] * 3,
    "sum": [{"wer": 5, "eer": 5, "mel": 1.3}] * 3,
}
DEFAULT_METRICS = {"wer": 24, "eer": 10, "mel": 1.0}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def test_an4_study_selects_before_testing_and_reuses_results(pool, tmp_path, monkeypatch):
    calls = []

    def stub_training(experiment, variant, seed):
        calls.append(("fit", variant, seed))
        return VALID_METRICS.get(variant.name, [DEFAULT_METRICS])[seed]

    def stub_scoring(experiment, variant, seed):
        calls.append(("score", variant, seed))
        return {metric: 2 * x for metric, x in VALID_METRICS.get(variant.name, [DEFAULT_METRICS])[seed].items()}

    monkeypatch.setattr(runs, "train_variant", stub_training)
    monkeypatch.setattr(runs, "score_variant", stub_scoring)
    experiment = Experiment(Path(study.__file__).with_name("an4.yaml"), tmp_path, ())
    result = study.run_an4_study(pool, experiment)

    assert result.selected == "weights, ctc 8, speaker 1, mel 4"
    repeated = {variant.name for _, variant, seed in calls if seed}
    assert repeated == {"asr_only, lr 0.004", "tts_only, lr 0.002", "pcgrad", "weights, ctc 8, speaker 1, mel 4"}
    stages = [stage for stage, *_ in calls]
    assert stages == sorted(stages) and len(set(calls)) == len(calls)
    assert {"no matching", "adversary"} <= set(result.test["name"]) and "mgda" in set(result.valid["name"])

    text = re.sub(" +", " ", report.write_results(tmp_path, result).read_text())
    assert "| Model | Seeds | WER, % | EER, % | Mel error | WER gap, % | EER gap, % | Mel error gap, % |" in text
    assert "| asr_only, lr 0.004 | 3 | 40.00 ± 4.00 |" in text
    assert "| pcgrad | 3 | 48.00 ± 6.93 | 20.00 ± 0.00 | 2.000 ± 0.000 | +20.0 | +0.0 | +0.0 |" in text
    # Differences of 0, 16 and 8: the mean is 8, and Student's t with two degrees of freedom is 4.303.
    assert "| pcgrad | +8.00 (-11.87 to +27.87) | +0.00 (+0.00 to +0.00) | +0.000 (+0.000 to +0.000) |" in text
    assert (tmp_path / "gaps.png").read_bytes().startswith(b"\x89PNG")

    for name in ("weights-8-1-4-seed2", "asr_only-lr-0.004-seed0", "no-matching-seed0"):  # as release 0.5.1 names them
        assert {path.name for path in (tmp_path / name).iterdir()} == {"fit.json", "score.json"}

    calls.clear()
    assert study.run_an4_study(pool, experiment).test.equals(result.test) and not calls
    with pytest.raises(JointError, match="holds a run with other settings"):
        study.run_an4_study(pool, Experiment(experiment.config, tmp_path, ("train.steps=7",)))


def test_architecture_study_tunes_baselines_and_pairs_seeds(pool, tmp_path, monkeypatch):
    def stub_training(experiment, variant, seed):
        has_mel_head = any("speaker.mel" in override for override in variant.overrides)
        wer = 20 + 5 * seed + {"all remedies": -2 + 0.1 * seed, "no matching": 3}.get(variant.name, 0)
        return {"wer": wer, "eer": 5 if has_mel_head else 10, "mel": 1.0}

    monkeypatch.setattr(runs, "train_variant", stub_training)
    monkeypatch.setattr(runs, "score_variant", stub_training)
    experiment = Experiment(Path(study.__file__).with_name("architecture.yaml"), tmp_path, ())
    result = study.run_architecture_study(pool, experiment)

    assert result.selected == "all remedies" and "speaker_mel 1" in result.baselines["eer"]
    text = re.sub(" +", " ", report.write_results(tmp_path, result).read_text())
    assert "| all remedies | -1.90 (-2.15 to -1.65), better |" in text
    assert "| no matching | +3.00 (+3.00 to +3.00), worse |" in text


def test_base_study_tests_only_selected_weights(pool, tmp_path, monkeypatch):
    def stub_training(experiment, variant, seed):
        return {
            "wer": 4,
            "eer": 1,
            "mel": 1.0 if variant.name in ("tts_only", "weights, mel 6, match 1, speech_share 0.2") else 1.1,
        }

    monkeypatch.setattr(runs, "train_variant", stub_training)
    monkeypatch.setattr(runs, "score_variant", stub_training)
    result = study.run_base_study(pool, Experiment(Path(study.__file__).with_name("base.yaml"), tmp_path, ()))
    assert result.selected == "weights, mel 6, match 1, speech_share 0.2" and "sum" in set(result.valid["name"])
    assert result.test.groupby("name").size().to_dict() == {"asr_only": 3, "tts_only": 3, result.selected: 3}


def test_score_matches_validation_on_same_manifest(tone_manifest, tmp_path):
    write_manifest(tmp_path / "train.jsonl", read_lists([tone_manifest]))
    for name in ("valid", "test"):
        shutil.copyfile(tmp_path / "train.jsonl", tmp_path / f"{name}.jsonl")
    overrides = (f"data.cache={tmp_path / 'dump'}", "data.batch_seconds=4", "train.steps=3")
    run = Experiment(Path(study.__file__).with_name("an4.yaml"), tmp_path, overrides), study._ARCHITECTURES[-1], 1
    valid, test = runs.train_variant(*run), runs.score_variant(*run)
    assert valid.pop("step_ms") > 0 and 0 < test.pop("probe") <= 100
    assert test.pop("speech_mel") not in (0, test["mel"]) and test.pop("retrieval") in (0, 25, 50, 75, 100)
    assert test.keys() == {"wer", "eer", "mel"} and test["mel"] == pytest.approx(valid["mel"], rel=0.01)


def test_plugin_strategy_is_candidate_and_joint_overrides_skip_baselines(pool, tmp_path, monkeypatch):
    overrides = {}

    def stub_training(experiment, variant, seed):
        overrides[variant.name] = experiment.get_overrides(variant, seed)
        return {"wer": 3 if variant.name == "custom" else 4, "eer": 1, "mel": 1.0}

    monkeypatch.setitem(STRATEGIES, "custom", Registration(joint.MultitaskStrategy))
    monkeypatch.setattr(runs, "train_variant", stub_training)
    monkeypatch.setattr(runs, "score_variant", stub_training)
    experiment = Experiment(Path(study.__file__).with_name("base.yaml"), tmp_path, (), None, ["train.warmup=7"])
    assert study.run_base_study(pool, experiment).selected == "custom"
    assert {name for name in overrides if "train.warmup=7" not in overrides[name]} == {"asr_only", "tts_only"}


@pytest.mark.slow
def test_study_imports_plugins_in_worker_processes(tone_manifest, write_jsonl_manifest, tmp_path):
    rows = [json.loads(line) for line in tone_manifest.read_text().splitlines()]
    rows = [
        row | {"wav": tone_manifest.parent / row["wav"], "gender": "fm"[index % 2]} for index, row in enumerate(rows)
    ]
    for name, speaker_count in (("an4_train", 10), ("an4_test", 2)):
        copies = [
            row | {"id": f"{name}{speaker}{row['id']}", "speaker": f"{name}{speaker}"}
            for speaker in range(speaker_count)
            for row in rows[speaker % 2 :: 2]
        ]
        write_jsonl_manifest(tmp_path / f"{name}.jsonl", copies)
    repository = Path(__file__).parents[2]
    command = [sys.executable, "-m", "egs.multitask", "--corpus", tmp_path, "--workdir", tmp_path, "--parts", "an4"]
    command += [f"--plugin=examples/plugin/{name}.py" for name in ("gender_head", "random_weighting")]
    command += ["--set=train.steps=1", "--joint_set=model.heads={gender: {}}"]
    assert "| random " in subprocess.run(command, cwd=repository, check=True, stdout=subprocess.PIPE, text=True).stdout
    for name, has_head in (("random-seed0", True), ("asr_only-lr-0.002-seed0", False)):
        assert ("gender_accuracy" in (tmp_path / "exp/an4" / name / "history.jsonl").read_text()) == has_head


@pytest.mark.slow
def test_joint_model_is_smaller_than_baselines_combined(tone_manifest, tmp_path):
    sizes = memory.measure_sizes(tmp_path, read_lists([tone_manifest])[0])
    for _, row in sizes.filter(like="parameters", axis=0).iterrows():
        assert max(row["asr_only"], row["tts_only"]) < row["joint"] < row["both"]
    assert sizes.loc["base, MB resident", "tts_only"] < sizes.loc["base, MB resident", "joint"]
