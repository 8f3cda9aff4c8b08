"""Tables, Common Voice, audiofolders, gzip, optional fields and plain text."""

import csv
import gzip
import json
import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joint import JointError
from joint.data.formats import lines
from joint.data.lists import read_lists
from joint.data.utterance import UNKNOWN_SPEAKER
from joint.evaluate.report import evaluate_model
from joint.train.run import load_run_inputs

TEXTS = ['She said "no, thanks"; twice.', "Déjà vu"]


@pytest.fixture(scope="module")
def tones(tone_manifest):
    return read_lists([tone_manifest])[:2]


@pytest.fixture
def frame(tones, tmp_path):
    (tmp_path / "clips").mkdir()
    for name, tone in zip("ab", tones, strict=True):
        shutil.copy(tone.wav, tmp_path / "clips" / f"{name}.wav")
    return pd.DataFrame({"file_name": ["clips/a.wav", "clips/b.wav"], "transcription": TEXTS, "speaker_id": [7, 8]})


WRITERS = {
    "metadata.csv": lambda frame, path: frame.to_csv(path, index=False),
    "metadata.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "metadata.parquet": lambda frame, path: (pytest.importorskip("pyarrow"), frame.to_parquet(path)),
    "with_index.csv.gz": lambda frame, path: frame.to_csv(path),
    "rows.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "rows.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "quoted.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, quoting=csv.QUOTE_ALL),
    "pipes.csv": lambda frame, path: frame.to_csv(path, sep="|", index=False),
    "EXCEL.CSV": lambda frame, path: frame.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(
        path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "windows.csv": lambda frame, path: frame.replace("/", r"\\", regex=True).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_utterances(frame, tones, tmp_path, name):
    WRITERS[name](frame, tmp_path / name)
    utterances = read_lists([tmp_path if name.startswith("metadata") else tmp_path / name])
    assert [(u.id, u.wav, u.text, u.speaker, u.extra) for u in utterances] == [
        (f"clips/{stem}", tmp_path / f"clips/{stem}.wav", text, speaker, {})
        for stem, text, speaker in zip("ab", TEXTS, "78", strict=True)
    ]
    assert [u.duration for u in utterances] == pytest.approx([tone.duration for tone in tones], abs=1e-3)


@given(st.lists(st.text('ab ",;|\t\n', min_size=1).map(lambda text: f"a{text}b"), min_size=1), st.sampled_from(",;"))
def test_csv_round_trip_keeps_any_text(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("wav", "text"), *enumerate(texts)])
    assert [u.manifest_text for u in read_lists([path], need_audio=False)] == texts


def test_spreadsheet_title_empty_rows_and_decimal_comma(tmp_path):
    (tmp_path / "a.csv").write_text("sep=;\nMy corpus;;;\n;;;\nWav;Text;Duration;Mood\n;;;\na.wav;one;1,5;calm\n")
    (utterance,) = read_lists([tmp_path / "a.csv"], need_audio=False)
    assert (utterance.text, utterance.duration, utterance.extra) == ("one", 1.5, {"Mood": "calm"})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("LJ001|one|one\n", "a.csv: no header row names the audio column"),
        ("wav,text,Text\n", "a.csv:1: the header repeats the column 'text'"),
        ("wav,text\na.wav,one, two\n", "a.csv:2: 3 cells for 2 columns"),
        ('wav,text\na.wav,"one\ntwo"\nb.wav,"open\nc.wav,three\n', "a.csv:4: unexpected end of data"),
        ('wav,text\na.wav,"open\nb.wav,"two, three"\n', "a.csv:2: .* expected after"),
        ('wav,text,duration\na.wav,one,"1,234"\n', "a.csv:2: .* at `duration`"),
        ("wav,text\n,one\n", "a.csv:2: the audio path is missing"),
        ("wav,text\n", "a.csv: the manifest is empty"),
    ],
)
def test_invalid_table_is_rejected_with_its_line(tmp_path, content, expected):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(JointError, match=expected):
        read_lists([tmp_path / "a.csv"], need_audio=False)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('"An unpaired quote', '"An unpaired quote'),
        ('"Wait," she said, "now."', '"Wait," she said, "now."'),
        ('"All of it."', '"All of it."'),
        ('"The ship ""Aurora"" sank."', 'The ship "Aurora" sank.'),
        ("NA", "NA"),
    ],
)
def test_common_voice_quotes_clips_and_durations(frame, tones, tmp_path, cell, expected):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tgender\tlocale\tsegment"
    (tmp_path / "dev.tsv").write_text(
        f'{header}\nf0\ta.wav\t1\t{cell}\t2\t\t\ten\t\nf1\tb.wav\t2\tEnd"\t2\t\tmale\ten\n'
    )
    (tmp_path / "clip_durations.tsv").write_text("clip\tduration[ms]\na.wav\t1234\nb.wav\t0\n")
    first, second = read_lists([tmp_path / "dev.tsv"])
    assert (first.id, first.wav, first.speaker, first.duration) == ("a", tmp_path / "clips/a.wav", "f0", 1.234)
    assert (first.text, second.text, second.extra["gender"]) == (expected, 'End"', "male")
    assert second.duration == pytest.approx(tones[1].duration, abs=1e-3)


def test_directory_of_splits_is_not_merged(tmp_path):
    with pytest.raises(JointError, match="not a manifest: it has no wav.scp, metadata.csv"):
        read_lists([tmp_path])
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "metadata.csv").write_text("file_name,text\na.wav,one\n")
    with pytest.raises(JointError, match="name one of its manifests: .*test/metadata.csv, .*train/metadata.csv"):
        read_lists([tmp_path])


def test_spans_give_distinct_ids_and_durations(frame, tones, tmp_path, write_jsonl_manifest):
    rows = [
        {"wav": "clips/a.wav", "start": 0.25, "end": 1},
        {"wav": "clips/a.wav", "start": 0.5, "duration": None, "id": None},
        {"audio_filepath": "clips/a.wav", "offset": 0.5, "duration": 0.25},
        {"wav": "clips/a.wav", "offset": 0.5, "channel": 0},
    ]
    utterances = read_lists([write_jsonl_manifest(tmp_path / "a.json", rows)], decode=True, need_text=False)
    assert [u.id[7:] for u in utterances] == ["-0.250-1.000", "-0.500", "-0.500-0.750", "-0"]
    expected = [0.75, tones[0].duration - 0.5, 0.25, tones[0].duration]
    assert [u.duration for u in utterances] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(JointError, match="a.json:1: start=9 s, but the audio lasts"):
        read_lists([write_jsonl_manifest(tmp_path / "a.json", [{"wav": "clips/a.wav", "start": 9}])], need_text=False)


def test_missing_speaker_is_refused_only_by_tasks_that_read_it(cli, frame, model, tmp_path):
    frame.drop(columns="speaker_id").to_csv(path := tmp_path / "a.csv")
    assert cli("data", "validate", path).out.endswith("0 speakers, 0.00 hours, 2 rows without a speaker\n")
    _, utterances, _ = load_run_inputs("tiny", ["model.tasks=[asr]"], [path], path, None)
    assert {u.speaker for u in utterances} == {UNKNOWN_SPEAKER}
    with pytest.raises(JointError, match=r"a.csv:2: the speaker is missing \(in 2 rows\)"):
        load_run_inputs("tiny", [], [path], path, None)
    with pytest.raises(JointError, match="cannot evaluate 'speaker': the utterance 'clips/a' has no `speaker`"):
        evaluate_model(model, utterances, ["asr", "speaker"])


def test_convert_writes_reproducible_gzip_and_refuses_tables(cli, frame, tmp_path):
    frame.to_csv(source := tmp_path / "a.csv")
    for _ in range(2):  # different bytes would need --overwrite
        assert cli("data", "convert", source, tmp_path / "b.jsonl.gz").status == 0
    assert "duration" in json.loads(gzip.decompress((tmp_path / "b.jsonl.gz").read_bytes()).splitlines()[0])
    assert read_lists([tmp_path / "b.jsonl.gz"]) == read_lists([source])
    assert "only NAME.jsonl" in cli("data", "convert", source, tmp_path / "b.tsv").err


def test_damaged_or_oversized_gzip_is_rejected(tone_manifest, tmp_path, monkeypatch):
    content, path = gzip.compress(tone_manifest.read_bytes()), tmp_path / "a.jsonl.gz"
    for damaged in (content[:-20], content[:-8] + bytes(8), b"plain text"):
        path.write_bytes(damaged)
        with pytest.raises(JointError, match="a.jsonl.gz: not a complete gzip file"):
            read_lists([path], need_audio=False)
    path.write_bytes(content)
    monkeypatch.setattr(lines, "MAX_TEXT_FILE_BYTES", 100)
    with pytest.raises(JointError, match="expands past the limit"):
        read_lists([path], need_audio=False)


def test_ngram_of_plain_text_equals_that_of_a_manifest(cli, tmp_path, write_jsonl_manifest):
    sentences = ["{laugh} It costs $4.", "It rains, again."]
    write_jsonl_manifest(tmp_path / "rows.list", [{"wav": f"{i}.wav", "text": x} for i, x in enumerate(sentences)])
    (tmp_path / "text.txt").write_bytes("\r\n\r\n".join(sentences).encode("utf-8-sig"))
    (tmp_path / "text.gz").write_bytes(gzip.compress("\n".join(sentences).encode()))
    for name in ("rows.list", "text.txt", "text.gz"):  # different content would need --overwrite
        assert cli("data", "ngram", tmp_path / name, "-o", tmp_path / "lm.arpa").status == 0
    assert "it costs four dollars" in (tmp_path / "lm.arpa").read_text()
    assert "same file" in cli("data", "ngram", tmp_path / "text.txt", "-o", tmp_path / "text.txt", "--overwrite").err
