"""Planning and resumable synthesis of teacher speech, with a small lexicon and a stub synthesiser."""

import json
import zipfile
from collections import Counter

import numpy as np
import pytest
import soundfile

from egs.base.teacher import manifests, plan, synthesize
from egs.base.teacher.agreement import is_same_pronunciation
from egs.base.teacher.lexicon import TeacherLexicon
from joint.data.utterance import Utterance
from joint.errors import JointError

ENTRIES = {
    "I": "ˈI",
    "apple": "ˈæpᵊl",
    "eat": "ˈit",
    "record": {"DEFAULT": "ɹˈɛkəɹd", "VERB": "ɹəkˈɔɹd"},
    "status": "stˈAɾəs",
    "the": "ði",
    "two": "tˈu",
    "we": "wi",
}


@pytest.mark.parametrize(
    ("phonemes", "teacher_phonemes", "british", "expected"),
    [
        ("W AA1 Z", "wʌz", False, True),
        ("S EH1 V R AH0 L", "sˈɛvəɹəl", False, True),
        ("W AO1 T ER0", "wˈɔːtə", True, True),
        ("N UW1", "njˈuː", True, True),
        ("K AA1 R", "kˈɑː", True, True),
        ("K AA1 R", "kˈɑ", False, False),
        ("R EH1 D", "ɹˈid", False, False),
        ("L IH1 V", "lˈIv", True, False),
        ("Y UW1 S", "jˈuz", False, False),
        ("IH0 M P AO1 R T", "ˈɪmpˌɔɹt", False, False),
        ("AH1 S", "jˌuˈɛs", False, False),
    ],
)
def test_agreement_allows_only_accent_and_reduction(phonemes, teacher_phonemes, british, expected):
    assert is_same_pronunciation(phonemes.split(), teacher_phonemes, british) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We record the record.", "wˌi ɹəkˈɔɹd ðə ɹˈɛkəɹd."),
        ("Eating the apple?", "ˈiTɪŋ ði ˈæpᵊl?"),
        ("2 apples; we eat", "tˈu ˈæpᵊlz, wi ˈit."),
    ],
)
def test_teacher_phonemes_follow_homographs_inflection_and_punctuation(text, expected):
    _, words = plan.pronounce_text(text)
    assert TeacherLexicon(ENTRIES, british=False).phonemize_words(words) == expected


def test_plan_command_drops_and_counts_unusable_sentences(tmp_path):
    with zipfile.ZipFile(tmp_path / "misaki.whl", "w") as wheel:
        for name in ("us_gold", "us_silver", "gb_gold", "gb_silver"):
            wheel.writestr(f"misaki/data/{name}.json", json.dumps(ENTRIES if name == "us_gold" else {}))
    texts = ["We eat.", "we eat", "We eat 2 apples!", "The status.", "We eat bread.", "We eat, " * 60]
    (tmp_path / "sentences.tsv").write_text("path\tsentence\n" + "".join(f"a\t{text}\n" for text in texts))
    (tmp_path / "test.jsonl").write_text(json.dumps({"text": "WE EAT TWO APPLES"}))
    (tmp_path / "prompts.txt").write_text("# The apple\n")
    paths = {"sentences": "sentences.tsv", "exclude": "test.jsonl", "prompts": "prompts.txt"}
    paths |= {"misaki-wheel": "misaki.whl", "output-directory": ""}
    plan.main([f"--{option}={tmp_path / name}" for option, name in paths.items()])

    report = json.loads((tmp_path / "plan_report.json").read_text())
    outcomes = ("kept", "duplicate", "excluded", "pronunciation_mismatch", "out_of_vocabulary", "too_long")
    assert report["corpus_american"] == dict.fromkeys(outcomes, 1)
    rows = synthesize.read_plan(tmp_path)
    assert {(row["text"], row["original_text"]) for row in rows} == {("we eat.", "We eat.")}
    assert {row["speaker"] for row in rows} == {voice.name for voice in plan.VOICES if not voice.british}


@pytest.mark.parametrize(("content", "message"), [("{}", "lacks the field 'text'"), ("{", "invalid JSON")])
def test_invalid_manifest_is_rejected(tmp_path, content, message):
    (tmp_path / "test.jsonl").write_text(content)
    with pytest.raises(JointError, match=message):
        plan.read_sentences([tmp_path / "test.jsonl"])


def create_sentences(prefix, count):
    return {False: [plan.Sentence(f"{prefix} {index}", "", "a" * 21) for index in range(count)]}


def test_plan_prefixes_are_balanced_and_survive_added_prompts():
    voices = [plan.Voice("af_first", 15, 10), plan.Voice("am_second", 5, 10)]  # 3 s for each utterance
    corpus = create_sentences("corpus", 500)
    original = plan.build_plan(voices, {False: []}, corpus)
    extended = plan.build_plan(voices, create_sentences("prompt", 20), corpus)

    assert Counter(row.speaker for row in extended) == {"af_first": 300, "am_second": 100}
    for length in (40, 100, 200):
        assert sum(row.speaker == "am_second" for row in extended[:length]) == pytest.approx(length / 4, abs=2)
        assert sum("prompt" in row.text for row in extended[:length]) == pytest.approx(length / 10, abs=2)
    assert set(original[:300]) <= set(extended)


def test_synthesis_resumes_after_interruption_and_shards_are_disjoint(tmp_path):
    rows = [
        {"id": f"id{index}", "speaker": "af_first", "text": "a.", "original_text": "A", "phonemes": str(index)}
        for index in range(8)
    ]
    (tmp_path / "plan.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    calls = []

    def synthesize_stub(phonemes, voice):
        calls.append(phonemes)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return np.linspace(0, 2, 12000, dtype=np.float32)

    def read_manifest():
        return [json.loads(line) for line in (tmp_path / "manifest.jsonl").read_text().splitlines()]

    with pytest.raises(KeyboardInterrupt):
        synthesize.synthesize_shard(tmp_path, synthesize_stub, manifest_interval=1)
    assert [row["id"] for row in read_manifest()] == ["id0", "id1"]

    synthesize.synthesize_shard(tmp_path, synthesize_stub, 0, 2)
    assert 2 < len(read_manifest()) < 8
    synthesize.synthesize_shard(tmp_path, synthesize_stub, 1, 2)
    assert sorted(calls[3:]) == list("234567")
    assert read_manifest() == [row | {"wav": f"audio/af_first/{row['id']}.flac", "duration": 0.5} for row in rows]
    waveform, sample_rate = soundfile.read(tmp_path / read_manifest()[0]["wav"])
    assert sample_rate == 24000
    np.testing.assert_allclose(waveform, np.linspace(0, 0.99, 12000), atol=1e-4)


def test_voice_manifests_keep_validation_audio_out_of_training(tmp_path):
    def create_utterances(speaker, count, text):
        return [Utterance(f"{speaker}{n}", tmp_path / f"{speaker}{n}.wav", text, speaker, 5.0) for n in range(count)]

    recordings = create_utterances("slt", 100, "one") + create_utterances("other", 100, "two")
    inputs = create_utterances("af_heart", 50, "three."), recordings, create_utterances("clean", 50, "")
    sets = manifests.build_manifests(*inputs, voices=["af_heart", "slt"])

    train_paths, valid_paths = ({u.wav for n in sets if n.endswith(x) for u in sets[n]} for x in ("train", "valid"))
    assert len(valid_paths) == 7 and not train_paths & valid_paths
    counts = Counter((u.speaker, bool(u.text)) for u in sets["voices_train"])
    assert counts == {("af_heart", True): 48, ("af_heart", False): 48, ("clean", False): 48} | {
        ("slt", True): 46,
        ("other", True): 4,
    }
    assert len({u.id for u in sets["voices_train"]}) == len(sets["voices_train"])
