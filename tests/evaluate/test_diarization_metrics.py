import json
from dataclasses import replace

import pytest

from joint import JointError
from joint.data.utterance import Utterance
from joint.decoding.ctc import TimedWord
from joint.evaluate.diarization import compute_diarization_metrics, read_reference_turns
from joint.tasks.diarization.turns import Turn


def make_words(labels):
    return [TimedWord("word", index, index + 1, 1.0, label) for index, label in enumerate(labels)]


def test_metrics_use_the_best_mapping_and_a_collar_on_each_side():
    reference = [Turn("ada", 0, 4), Turn("bob", 4, 8)]
    metrics = compute_diarization_metrics([reference] * 2, [make_words("yyyyxxxx"), make_words("xxxxxxxx")])
    assert metrics == {"der": 25, "word_speaker_accuracy": 75, "speaker_count_accuracy": 50}
    assert compute_diarization_metrics([reference], [make_words("xxxxxyyy")])["der"] == pytest.approx(100 * 0.75 / 7)
    assert compute_diarization_metrics([reference], [[]])["der"] == 100


def test_invalid_turns_are_listed_by_id(tmp_path):
    utterance = Utterance("a", tmp_path / "a.wav", "", "several", 2.0)
    reversed_turn = replace(utterance, id="b", extra={"turns": [{"speaker": 1, "start": 2, "end": 1}]})
    with pytest.raises(JointError, match=r"'a': .*`turns`\n.*'b': a turn cannot start at 2 s and end at 1 s"):
        read_reference_turns([utterance, reversed_turn])


def test_evaluate_scores_diarization_without_text(cli, model, sentence, tmp_path, write_jsonl_manifest, monkeypatch):
    monkeypatch.setattr("joint.cli.models.load_model", lambda args: model)
    duration, words = sentence.audio.duration, sentence.audio.words
    row = {"id": "a", "wav": sentence.path, "speaker": "several", "duration": duration, "end": duration}
    row["turns"] = [{"speaker": "ada", "start": words[0].start, "end": words[-1].end}]
    manifest = write_jsonl_manifest(tmp_path / "calls.jsonl", [row])
    results = json.loads(
        cli("evaluate", "--encoder=wav2vec2", "--data", manifest, "--tasks", "diarization", "--json").out
    )
    assert results["data"]["der_collar_seconds"] == 0.25 and results["diarization"].pop("der") < 10
    assert results["diarization"] == {"word_speaker_accuracy": 100, "speaker_count_accuracy": 100}
    for arguments in ([], ["--tasks", "diarization,asr"]):
        assert (
            "calls.jsonl:1: the transcript is empty or missing" in cli("evaluate", "--data", manifest, *arguments).err
        )
