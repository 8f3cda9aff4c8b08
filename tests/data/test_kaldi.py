"""Kaldi data directories."""

import json
import os
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lhotse.kaldi import load_kaldi_data_dir

from joint import JointError
from joint.data.lists import read_lists, write_manifest
from joint.data.utterance import Utterance


def write_data_directory(path, **files):
    path.mkdir()
    for name, text in files.items():
        (path / name.replace("_", ".")).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


@pytest.fixture(params=["whole files", "segments"])
def utterances(request, tone_manifest):
    rows = [replace(u, id=f"{u.speaker}-{u.id}") for u in read_lists([tone_manifest])]
    rows.sort(key=lambda u: u.id)
    if request.param == "whole files":
        return rows
    spans = {"a": (0.0, 0.5), "b": (0.5, 1.0)}
    return [replace(u, id=u.id + name, start=a, end=b, duration=b - a) for u in rows for name, (a, b) in spans.items()]


def test_conversion_round_trips_between_jsonl_and_kaldi(cli, utterances, tmp_path):
    write_manifest(tmp_path / "a.jsonl", utterances)
    assert cli("data", "convert", tmp_path / "a.jsonl", tmp_path / "kaldi").status == 0
    assert cli("data", "convert", tmp_path / "kaldi", tmp_path / "b.jsonl").status == 0
    assert read_lists([tmp_path / "b.jsonl"], decode=True) == read_lists([tmp_path / "kaldi"]) == utterances
    assert (tmp_path / "kaldi" / "spk2utt").read_text().split()[:2] == ["high", utterances[0].id]
    write_manifest(tmp_path / "a.jsonl", utterances[1:])
    assert "already exists" in cli("data", "convert", tmp_path / "a.jsonl", tmp_path / "kaldi").err


def test_lhotse_reads_written_directory(utterances, tmp_path):
    write_manifest(tmp_path / "kaldi", utterances)
    recordings, supervisions, _ = load_kaldi_data_dir(tmp_path / "kaldi", 16_000)
    actual = [(s.id, s.text, s.speaker, s.start, recordings[s.recording_id].sources[0].source) for s in supervisions]
    assert actual == [(u.id, u.text, u.speaker, u.start, str(u.wav)) for u in utterances]
    np.testing.assert_allclose([s.duration for s in supervisions], [u.duration for u in utterances], atol=1e-3)


def test_durations_come_from_audio_without_utt2dur(tone_manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tone_manifest.parent)
    directory = write_data_directory(tmp_path / "k", wav_scp="a\t0.wav\n\n", text="a  one two\n", utt2spk="a low\n")
    (utterance,) = read_lists([directory])
    assert (utterance.wav, utterance.text) == (tone_manifest.parent / "0.wav", "one two")
    assert utterance.duration == pytest.approx(read_lists([tone_manifest])[0].duration, abs=1e-3)


def test_bom_crlf_tabs_and_apple_double_entries_are_tolerated(tone_manifest, tmp_path):
    wav = tmp_path / "é t é.wav"
    wav.write_bytes((tone_manifest.parent / "0.wav").read_bytes())
    tables = {"wav.scp": f"a\t{wav} \r\n._a {tmp_path}/._a.wav", "text": "\r\na  one two", "utt2spk": "a s"}
    for name, table in tables.items():
        (tmp_path / name).write_bytes(f"{table}\r\n".encode("utf-8-sig"))
    assert [(u.id, u.wav, u.text, u.speaker) for u in read_lists([tmp_path])] == [("a", wav, "one two", "s")]
    (tmp_path / "segments").touch()
    with pytest.raises(JointError, match="segments: empty"):
        read_lists([tmp_path])


def test_validation_errors_of_all_files_are_reported_together(tone_manifest, tmp_path):
    segments = "a r 0 0.5\nb r 0.5 0.2\nc gone 0 1\nd r zero\ne r 0 1\n"
    files = {"text": "a x\nb x\nc x\nd x\nf x\na y\n", "utt2spk": "".join(f"{key} s\n" for key in "abcdef")}
    with pytest.raises(JointError) as error:
        read_lists(
            [
                write_data_directory(
                    tmp_path / "k", wav_scp=f"r {tone_manifest.parent}/0.wav\n", segments=segments, **files
                )
            ]
        )
    causes = ["text:6: the id 'a'", "segments:2: 'b' does not end", "segments:3: 'gone' is not in wav.scp"]
    causes += ["segments:4: expected", "segments:5: 'e' is not in text", "text:5: 'f' is not in segments"]
    assert [cause for cause in causes if cause not in str(error.value)] == []


def test_piped_command_requires_run_commands(cli, tone_manifest, tmp_path):
    command = f"touch {shlex.quote(str(tmp_path / 'ran'))}; cat {shlex.quote(str(tone_manifest.parent / '0.wav'))} |"
    directory = write_data_directory(tmp_path / "k", wav_scp=f"a {command}\n", text="a one\n", utt2spk="a low\n")
    for arguments in (["validate", directory], ["convert", directory, tmp_path / "a.jsonl"]):
        assert "--run-commands" in cli("data", *arguments).err and not (tmp_path / "ran").exists()
    assert cli("data", "convert", "--run-commands", directory, tmp_path / "a.jsonl").status == 0
    np.testing.assert_array_equal(
        read_lists([tmp_path / "a.jsonl"])[0].load_audio(), read_lists([tone_manifest])[0].load_audio()
    )


@pytest.mark.parametrize(
    "change", [{"speaker": "Ann Lee"}, {"id": "a\nb"}, {"id": "a "}, {"id": "a\x01"}, {"wav": "rm x |"}]
)
def test_unrepresentable_ids_and_paths_are_rejected(tone_manifest, tmp_path, change):
    change = {name: tmp_path / value if name == "wav" else value for name, value in change.items()}
    with pytest.raises(JointError, match="Kaldi"):
        write_manifest(tmp_path / "kaldi", [replace(read_lists([tone_manifest])[0], **change)])


def check_kaldi_order(directory):
    """The ordering rules of Kaldi's utils/validate_data_dir.sh."""
    tables = {path.name: [line.split() for line in path.read_bytes().splitlines()] for path in directory.iterdir()}
    for rows in tables.values():
        assert [row[0] for row in rows] == sorted({row[0] for row in rows})
    assert tables["utt2spk"] == [[key, speaker] for speaker, *keys in tables["spk2utt"] for key in keys]
    for name in ("text", "utt2dur", "segments" if "segments" in tables else "wav.scp"):
        assert [row[0] for row in tables[name]] == [row[0] for row in tables["utt2spk"]]
    command = ["sort", "-k2", directory / "utt2spk"]
    output = subprocess.check_output(command, env=os.environ | {"LC_ALL": "C"}, timeout=60)
    assert output == (directory / "utt2spk").read_bytes()


@pytest.mark.parametrize(
    ("speakers", "expected_ids"),
    [
        ({"b": "y", "a": "x"}, ["a", "b"]),
        ({"1-a": "1", "13-a": "13"}, ["1-a", "13-a"]),
        ({"a": "y", "b": "x"}, ["x-b", "y-a"]),
        ({"1_a": "1", "13_a": "13"}, ["1-1_a", "13-13_a"]),
        ({"z": "a", "c": "a-b"}, ["0_a-z", "1_a-b-c"]),
    ],
)
def test_ids_change_only_if_the_speaker_order_requires_it(utterances, tmp_path, speakers, expected_ids):
    rows = [replace(utterances[0], id=key, speaker=speaker) for key, speaker in speakers.items()]
    write_manifest(tmp_path / "kaldi", rows)
    check_kaldi_order(tmp_path / "kaldi")
    assert [utterance.id for utterance in read_lists([tmp_path / "kaldi"])] == expected_ids


NAMES = st.text("!-13_aZé中", min_size=1, max_size=3)


@given(st.dictionaries(NAMES, NAMES, min_size=1, max_size=15))
@settings(max_examples=30, deadline=None)
def test_any_ids_and_speakers_are_written_in_kaldi_order(tmp_path_factory, speakers):
    directory = tmp_path_factory.mktemp("kaldi")
    write_manifest(directory, [Utterance(key, directory / "a.wav", key, name, 1) for key, name in speakers.items()])
    check_kaldi_order(directory)
    assert {u.text: u.speaker for u in read_lists([directory], need_audio=False)} == speakers


def test_speaker_names_are_read_in_nfc(tone_manifest, tmp_path):
    names = {"a": "Jose\u0301", "b": "Jos\u00e9"}
    rows = [replace(read_lists([tone_manifest])[0], id=key, speaker=name) for key, name in names.items()]
    for path in (tmp_path / "kaldi", tmp_path / "a.jsonl"):
        write_manifest(path, rows)
        assert {utterance.speaker for utterance in read_lists([path])} == {"Jos\u00e9"}


@pytest.mark.parametrize(("column", "expected"), [("", None), ("-1", None), ("0", 0), ("1", 1), ("B", 1)])
def test_segments_channel_is_read_and_converted(tone_manifest, tmp_path, column, expected):
    files = {"wav_scp": f"r {tone_manifest.parent}/0.wav\n", "text": "a one\n", "utt2spk": "a low\n"}
    utterances = read_lists(
        [write_data_directory(tmp_path / "k", segments=f"a r 0.5 1 {column}\n", **files)], decode=True
    )
    assert [(u.start, u.end, u.channel) for u in utterances] == [(0.5, 1, expected)]
    for path in (tmp_path / "kaldi", tmp_path / "a.jsonl"):
        write_manifest(path, utterances)
        assert read_lists([path]) == utterances


def test_padded_fields_are_read_and_converted_without_padding(tmp_path):
    row = {"id": " a ", "wav": "a.wav", "text": "one\0\0", "speaker": " ann ", "duration": 1}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    write_manifest(tmp_path / "kaldi", read_lists([tmp_path / "a.jsonl"], need_audio=False))
    (utterance,) = read_lists([tmp_path / "kaldi"], need_audio=False)
    assert (utterance.id, utterance.text, utterance.speaker) == ("a", "one", "ann")
