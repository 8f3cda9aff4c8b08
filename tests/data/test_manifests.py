"""Reading, validating and converting manifests."""

import json
import os
import pickle
import shutil

import msgspec
import numpy as np
import pytest

from joint import Audio, JointError
from joint.data.corpora.vctk import read_vctk
from joint.data.lists import read_lists
from joint.data.utterance import Utterance
from joint.files import MAX_LINE_LENGTH, MAX_TEXT_FILE_BYTES, write_text


def test_bom_crlf_numeric_ids_and_apple_double_rows_are_tolerated(tone_manifest, tmp_path):
    shutil.copy(tone_manifest.parent / "0.wav", tmp_path / "é t é.wav")
    row = {"id": 7, "wav": "é t é.wav", "text": "one", "speaker": 12, "duration": "1.5", "note": "extra"}
    lines = ["", json.dumps(row, ensure_ascii=False), "  ", json.dumps(row | {"id": "._7", "wav": "._é t é.wav"}), ""]
    (tmp_path / "list.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert read_lists([tmp_path / "list.jsonl"]) == [Utterance("7", tmp_path / "é t é.wav", "one", "12", 1.5)]


def test_validate_reports_every_error_with_its_line(cli, tone_manifest, tmp_path, write_jsonl_manifest):
    good = json.loads(tone_manifest.read_text().splitlines()[0]) | {"wav": tone_manifest.parent / "0.wav"}
    (tmp_path / "text.wav").write_text("not audio")
    changes = [{}, {"id": "b", "wav": "gone.wav"}, {}, {"id": "d", "text": " "}, {"id": "e", "wav": "text.wav"}]
    changes += [{"id": "f", "duration": 9}, {"id": "g", "speaker": []}]
    path = write_jsonl_manifest(tmp_path / "list.jsonl", [good | change for change in changes])
    path.write_text(path.read_text() + "{oops\n")
    result = cli("data", "validate", path, tone_manifest)
    expected_messages = [
        "no such file",
        "already used",
        "transcript is empty",
        "not audio",
        "lasts",
        "speaker",
        "malformed",
    ]
    assert result.status == 2
    for index, (line, expected) in enumerate(zip(result.err.splitlines(), expected_messages, strict=True), 2):
        assert f"list.jsonl:{index}: " in line and expected in line
    assert result.lines == [f"{tone_manifest}: 8 utterances, 2 speakers, 0.00 hours"]


@pytest.mark.parametrize(("listed", "stored"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_audio_path_resolves_in_nfc_and_nfd(tone_manifest, tmp_path, write_jsonl_manifest, listed, stored):
    shutil.copy(tone_manifest.parent / "0.wav", tmp_path / f"{stored}.wav")
    row = {"id": "a", "wav": f"{listed}.wav", "text": "one", "speaker": "s", "duration": 1}
    (utterance,) = read_lists([write_jsonl_manifest(tmp_path / "list.jsonl", [row])])
    assert utterance.wav.samefile(tmp_path / f"{stored}.wav")


def test_concatenated_manifests_with_byte_order_marks_are_read(tone_manifest, tmp_path):
    (tmp_path / "list.jsonl").write_text("".join(f"\ufeff{line}\n" for line in tone_manifest.read_text().splitlines()))
    assert len(read_lists([tmp_path / "list.jsonl"], need_audio=False)) == 8


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"duration": "inf"}, "duration cannot be inf"),
        ({"start": 2, "end": 1}, "cannot start at 2 s and end at 1 s"),
        ({"text": "a" * 1_000_001}, "transcript is longer than the limit"),
        ({"note": "a" * MAX_LINE_LENGTH}, "line is longer than the limit"),
    ],
)
def test_invalid_rows_are_rejected(tone_manifest, tmp_path, write_jsonl_manifest, change, expected):
    row = json.loads(tone_manifest.read_text().splitlines()[0]) | change
    with pytest.raises(JointError, match=expected):
        read_lists([write_jsonl_manifest(tmp_path / "list.jsonl", [row])], need_audio=False)


def test_reading_stops_at_error_count_and_file_size_limits(tmp_path):
    path = tmp_path / "list.jsonl"
    path.write_text("prose\n" * 20_000)
    with pytest.raises(JointError, match="stopped after 10,000 errors$"):
        read_lists([path])
    os.truncate(path, MAX_TEXT_FILE_BYTES + 1)
    with pytest.raises(JointError, match="larger than the limit of 4,096 MiB"):
        read_lists([path])


def test_empty_or_missing_manifest_is_rejected(tmp_path):
    (tmp_path / "empty.jsonl").write_text("\n")
    with pytest.raises(JointError, match="empty.jsonl: the manifest is empty\n.*gone.jsonl: No such file"):
        read_lists([tmp_path / "empty.jsonl", tmp_path / "gone.jsonl"])


def test_empty_manifest_is_reported_after_errors_in_an_earlier_manifest(tmp_path):
    (tmp_path / "empty.jsonl").write_text("\n")
    with pytest.raises(JointError, match="gone.jsonl: No such file.*\n.*empty.jsonl: the manifest is empty$"):
        read_lists([tmp_path / "gone.jsonl", tmp_path / "empty.jsonl"])


def test_vctk_requires_neither_second_microphone_nor_speaker_info_row(tmp_path):
    for speaker, microphones in (("p225", "12"), ("p280", "1")):
        write_text(tmp_path / "txt" / speaker / f"{speaker}_001.txt", ["Please call Stella."])
        for microphone in microphones:
            name = f"wav48_silence_trimmed/{speaker}/{speaker}_001_mic{microphone}.flac"
            Audio(np.full(4_800, 0.1), 48_000).save(tmp_path / name)
    write_text(tmp_path / "speaker-info.txt", ["ID  AGE  GENDER  ACCENTS  REGION", "225  23  F  English"])
    assert [u.wav.name for u in read_vctk(tmp_path)] == ["p225_001_mic1.flac", "p280_001_mic1.flac"]


def test_extra_fields_survive_conversion_between_jsonl_files(cli, tone_manifest, tmp_path, write_jsonl_manifest):
    row = {"wav": tone_manifest.parent / "0.wav", "text": "one", "speaker": "s", "duration": 1}
    extras = [{"gender": "f", "age": 31, "scores": [0.5, None], "source": {"région": "nord"}}, {}, {"gender": None}]
    source = write_jsonl_manifest(
        tmp_path / "a.jsonl", [row | {"id": index} | extra for index, extra in enumerate(extras)]
    )
    assert cli("data", "convert", source, tmp_path / "converted" / "b.jsonl").status == 0
    assert [u.extra for u in read_lists([tmp_path / "converted" / "b.jsonl"])] == extras


def test_rows_without_extra_fields_share_one_empty_mapping(tone_manifest):
    first, *others = read_lists([tone_manifest])
    assert first.extra == {} and all(u.extra is first.extra for u in others)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("__setitem__", ["age", 1]), ("setdefault", ["age", 1]), ("update", [{"age": 1}]), ("__ior__", [{"age": 1}])],
)
def test_shared_empty_mapping_rejects_insertions_before_and_after_pickling(tone_manifest, method, arguments):
    utterances = read_lists([tone_manifest])
    for first, second, *_ in (utterances, pickle.loads(pickle.dumps(utterances))):
        with pytest.raises(TypeError, match="Utterance.extra is read-only"):
            getattr(first.extra, method)(*arguments)
        assert msgspec.json.encode(second.extra) == b"{}"
