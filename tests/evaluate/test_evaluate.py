import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from joint.data.utterance import Utterance, sample_per_speaker
from joint.evaluate.recognition import compute_dtw_distance, score_retrieval
from joint.evaluate.speaker_metrics import build_open_set_trials, calibrate_thresholds, compute_eer, score_pairs
from joint.evaluate.synthesis import score_conversion
from joint.models.speaker.resemblyzer import INSTALL_RESEMBLYZER, has_resemblyzer


def test_eer_of_two_gaussians():
    rng = np.random.default_rng(0)
    rate, threshold = compute_eer(rng.normal(2, 1, 50_000), rng.normal(0, 1, 200_000))
    assert rate == pytest.approx(norm.cdf(-1), abs=0.003) and threshold == pytest.approx(1, abs=0.02)
    assert compute_eer(np.array([0.8, 0.9]), np.array([0.1, 0.2])) == (0, pytest.approx(0.5))


def test_pairs_within_a_group_are_excluded():
    embeddings, speakers = np.eye(4), ["a", "a", "a", "b"]
    assert [len(scores) for scores in score_pairs(embeddings, speakers)] == [3, 3]
    assert [len(scores) for scores in score_pairs(embeddings, speakers, ["1", "1", "2", "3"])] == [2, 3]


def test_open_set_error_rates_for_separable_and_random_embeddings():
    rng, speakers = np.random.default_rng(0), [str(index // 20) for index in range(120)]
    noise = rng.normal(0, 0.05, (120, 6))
    separable = np.eye(6).repeat(20, 0) + noise
    assert build_open_set_trials(separable, speakers).compute_error_rates(
        calibrate_thresholds(separable, speakers).identify
    ) == (0, 0)
    accepted, rejected = build_open_set_trials(noise, speakers).compute_error_rates(-1)
    assert accepted == 1 and rejected == pytest.approx(2 / 3, abs=0.1)  # chance level with three enrolled speakers


def test_dtw_distance_is_invariant_to_tempo_but_not_to_order():
    frames = np.eye(5)
    assert compute_dtw_distance(frames.repeat([1, 4, 2, 1, 3], 0), frames) == 0
    assert compute_dtw_distance(frames[::-1], frames) > 0.5


@pytest.mark.slow
def test_evaluate_scores_all_four_tasks(cli, valid, tmp_path, write_jsonl_manifest):
    assert has_resemblyzer(), f"this test needs Resemblyzer: {INSTALL_RESEMBLYZER}"
    data = write_jsonl_manifest(
        tmp_path / "list.jsonl", sample_per_speaker([u for u in valid if u.speaker in ("slt", "bdl")], 3)
    )
    results = json.loads(cli("evaluate", "--encoder=wav2vec2", "--data", data, "--json").out)
    assert results["data"] == {"utterances": 6, "speakers": 2}
    assert results["asr"]["wer"] < 15 and results["asr"].keys() == {"wer", "cer"}
    assert results["speaker"]["accuracy"] == 100 and results["speaker"]["eer"] == 0
    assert results["tts"]["judge_wer"] < 25 and results["vc"]["judge_wer"] < 25
    assert results["vc"]["finds_own_text"] == 100
    assert results["vc"]["nearer_synthetic_target"] > 80 and results["speaker"]["resemblyzer_eer"] < 10
    assert "cannot evaluate 'sing'" in cli("evaluate", "--data", data, "--tasks", "asr,sing").err


def test_conversion_and_retrieval_skip_utterances_with_empty_text(model, sentence):
    utterances = [
        Utterance(f"u{index}", sentence.path, text, "ann", sentence.audio.duration)
        for index, text in enumerate(["", "good morning", sentence.text])
    ]
    asr_scorer = SimpleNamespace(compute_wer=lambda texts, waveforms: (texts, len([*waveforms])))
    speaker_scorer = SimpleNamespace(embed=lambda _: np.ones(1), compute_centroid=lambda x: np.array([len([*x])]))
    results = score_conversion(model, utterances, asr_scorer, speaker_scorer, references=())
    assert results["judge_wer"] == (["good morning", sentence.text], 2)
    assert score_retrieval(model, utterances) == {"finds_own_text": 50}


def test_asr_baselines_are_computed_only_with_compare(cli, sentence, tmp_path, write_jsonl_manifest, monkeypatch):
    row = {"id": "a", "wav": sentence.path, "text": sentence.text, "speaker": "a", "duration": sentence.audio.duration}
    arguments = [
        "evaluate",
        "--encoder=wav2vec2",
        "--data",
        write_jsonl_manifest(tmp_path / "list.jsonl", [row]),
        "--device",
        "cpu",
        "--json",
    ]
    results = json.loads(cli(*arguments, "--tasks", "asr", "--compare").out)["asr"]
    assert results.keys() == {"wer", "cer", "uncompressed_wer", "trunk_wer"} and max(results.values()) < 15
    assert "must include asr" in cli(*arguments, "--tasks", "tts", "--compare").err
    monkeypatch.delattr("joint.runtime.torch_runtime.load_network")
    assert json.loads(cli(*arguments, "--tasks", "asr").out)["asr"].keys() == {"wer", "cer"}


def test_torch_inference_bounds_the_onednn_cache(tiny_model):
    """oneDNN logs a cache miss for a repeated input length only if its primitives were evicted."""
    program = f"""
import joint, numpy
runtime = joint.load({str(tiny_model)!r}, device="cpu", runtime="torch").runtime
for frame_count in [*range(100, 120), 100]:
    print("next input", flush=True)
    runtime.encode_speech(numpy.ones(320 * frame_count, "float32"))
"""
    environment = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    environment["ONEDNN_VERBOSE"] = "profile_create"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    if "onednn_verbose" not in output:
        pytest.skip("this build of torch does not use oneDNN")
    assert "cache_miss" in output.rpartition("next input")[2]
