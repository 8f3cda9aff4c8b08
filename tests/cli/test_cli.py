"""The commands: their output, exit status and error messages."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from joint.cli import main
from joint.decoding.ctc import TimedWord
from joint.tasks.subtitles import to_srt, to_vtt


def run_python(*arguments, stdin=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, env=os.environ | environment)


def test_help_imports_no_numeric_library():
    result = run_python("-X", "importtime", "-m", "joint", "--help")
    assert result.returncode == 0 and "transcribe" in result.stdout.lower()
    assert not re.search(r"\| +(numpy|torch)$", result.stderr, re.MULTILINE)


def test_every_command_with_a_model_accepts_plugins(monkeypatch):
    def walk_parsers(parser):
        yield parser
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for subparser in action.choices.values():
                    yield from walk_parsers(subparser)

    monkeypatch.setattr(main, "run_command", lambda parser, argv: parser)
    usages = {parser.prog: parser.format_usage() for parser in walk_parsers(main.main())}
    model_commands = {name for name, usage in usages.items() if "--model" in usage or "--init" in usage}
    assert {"joint train", "joint serve", "joint speaker embed"} <= model_commands
    assert {name for name in model_commands if "--plugin" not in usages[name]} == set()


def test_asr_prints_one_line_per_file_and_continues_after_an_error(cli, sentence, tmp_path):
    (tmp_path / "empty.wav").touch()
    result = cli("asr", "--encoder=wav2vec2", sentence.path, tmp_path / "empty.wav", sentence.path)
    assert result.lines == [sentence.text, "", sentence.text]
    assert (result.status, result.err) == (2, f"joint: {tmp_path / 'empty.wav'}: the file is empty\n")


def test_asr_formats(cli, sentence):
    record = json.loads(cli("asr", "--encoder=wav2vec2", sentence.path, "--format", "json").out)
    assert record["text"] == sentence.text == " ".join(word["text"] for word in record["words"])
    assert re.match(
        r"1\n00:00:00,\d{3} --> 00:00:0\d,\d{3}\nplease bring",
        cli("asr", "--encoder=wav2vec2", sentence.path, "--format", "srt").out,
    )


def test_subtitles_break_at_pauses_and_never_overlap():
    words = [TimedWord("one", 0, 0.2), TimedWord("two", 0.3, 0.5), TimedWord("three", 3661.5, 3662)]
    assert to_srt(words) == "1\n00:00:00,000 --> 00:00:01,000\none two\n\n2\n01:01:01,500 --> 01:01:02,500\nthree\n"
    assert to_vtt(words[:1]) == "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\none\n"
    lines = to_srt([TimedWord("abcdefgh", index / 5, index / 5 + 0.1) for index in range(30)]).splitlines()
    times = [time for line in lines if "-->" in line for time in line.split(" --> ")]
    assert times == sorted(times) and max(map(len, lines)) <= 42


def test_tts_vc_and_align(cli, sentence, tmp_path):
    voices = [line.split("\t")[0] for line in cli("tts", "--list-voices").lines]
    assert cli("tts", sentence.text, "-o", tmp_path / "a.flac", "--voice", sentence.path).out == ""
    assert (
        cli(
            "vc", "--encoder=wav2vec2", tmp_path / "a.flac", "--voice", voices[1], "-o", tmp_path / "new" / "b.wav"
        ).status
        == 0
    )
    assert soundfile.info(tmp_path / "new" / "b.wav").frames == soundfile.info(tmp_path / "a.flac").frames
    rows = [
        line.split("\t") for line in cli("align", "--encoder=wav2vec2", tmp_path / "new" / "b.wav", sentence.text).lines
    ]
    times = [float(time) for row in rows for time in row[:2]]
    assert [row[2] for row in rows] == sentence.text.split() and times == sorted(times)


def test_speaker_commands(cli, model, sentence, tmp_path):
    store, other = ["--store", tmp_path / "custom.db"], tmp_path / "other.wav"
    model.speak(sentence.text, model.voices[1]).save(other)
    assert "nobody is enrolled" in cli("speaker", "identify", other, *store).err
    assert cli("speaker", "enroll", "Ann Lee", sentence.path, *store).status == 0
    assert cli("speaker", *store, "list").lines == ["Ann Lee\t1"] and cli("speaker", "list").lines == []
    lines = cli("speaker", "identify", sentence.path, other, *store).lines
    assert [line.split("\t")[0] for line in lines] == ["Ann Lee", "unknown"]
    assert cli("speaker", "verify", sentence.path, other).out.startswith("different\t")
    assert cli("speaker", "embed", other, "-o", tmp_path / "e.npy").status == 0
    np.testing.assert_allclose(np.load(tmp_path / "e.npy"), model.embed_speaker(other))
    assert cli("speaker", "remove", "Ann Lee", *store).status == 0 and cli("speaker", "list", *store).lines == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tts ... -o a.wav", "nothing to speak"),
        ("tts hi", "needs a TEXT or --file PATH, and -o"),
        ("tts hi -o a.txt", "must end in"),
        ("tts hi -o /dev/null/a.wav", "cannot write"),
        ("tts hi -o a.wav --speed fast", "--speed: expected a finite number"),
        ("tts hi -o a.wav --pitch nan", "--pitch: expected a finite number"),
        ("tts hi -o a.wav --voice nobody", "no voice 'nobody'"),
        ("tts hi -o a.wav --vocoder none", "no vocoder 'none'"),
        ("tts hi -o a.wav --device abacus", "'abacus' is not available"),
        ("tts hi -o a.wav --threads 0", "above 0"),
        ("asr a.wav --model nowhere", "not a model directory"),
        ("asr .", "no recordings in this directory"),
        ("asr", "needs a FILE"),
        ("asr - -", "only once"),
        ("asr a.wav --rate 8000", "--rate is for"),
        ("asr --stream --speakers", "no --speakers"),
        ("asr --stream --rate 5", "sample rate of 5 Hz"),
        ("asr --stream gone.pcm", "No such file"),
        ("vc gone.wav --voice slt -o a.wav", "gone.wav: No such file"),
        ("train --config nope --train a --valid b --out c", "neither a file nor a preset"),
        ("evaluate --data gone.jsonl", "gone.jsonl: No such file"),
        ("sing", "invalid choice"),
    ],
)
def test_usage_error_gives_one_line_and_status_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and message in result.err
    assert not list(tmp_path.iterdir())


def test_corrupt_or_newer_model_directory_is_rejected(cli, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    (directory / "model.safetensors").write_bytes(b"cut short")
    assert "cannot read the weights" in cli("tts", "--list-voices", "--model", directory).err
    (directory / "model.json").write_text('{"format": 99}')
    assert "upgrade joint" in cli("tts", "--list-voices", "--model", directory).err


def test_only_asr_requires_the_pretrained_encoder(sentence, tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path)}
    arguments = ["tts", "-", "-o", tmp_path / "a.wav", "--voice", sentence.path]
    assert run_python("-m", "joint", *arguments, stdin="Read from a pipe.", **offline).returncode == 0
    result = run_python("-m", "joint", "asr", tmp_path / "a.wav", **offline)
    assert result.returncode == 2 and result.stderr.count("\n") == 1
    assert "openai/whisper-small" in result.stderr and "joint fetch" in result.stderr


def test_fetch_prints_the_pretrained_encoder_directory(cli):
    assert os.path.isfile(cli("fetch", "--encoder=whisper-base").lines[0] + "/model.safetensors")
