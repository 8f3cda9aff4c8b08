"""Output protection in the commands: inputs are never overwritten, and writes are atomic."""

import io
import json
import os
import resource
import runpy
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import joint
from analysis.cli import main as analyze
from joint.data.lists import read_lists
from joint.outputs import write_files
from joint.storage.model_directory import read_model_info, read_tables


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recording(sentence):
    return Path(shutil.copy(sentence.path, "in.wav"))


def read_tree(directory="."):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def assert_rejected(cli, arguments, message):
    files_before = read_tree()
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and message in result.err
    assert read_tree() == files_before


@contextmanager
def limit_file_size(max_bytes):
    """Writes past `max_bytes` fail with EFBIG, as they do with ENOSPC on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("output", ["in.wav", "symlink.wav", "hardlink.wav", "missing/../in.wav"])
@pytest.mark.parametrize(
    "command",
    [
        "vc in.wav --voice slt",
        "vc - --voice slt",
        "vc other.wav --voice in.wav",
        "speaker embed in.wav",
        "speaker embed other.wav --store in.wav",
        "tts Hello --voice in.wav",
        "tts -",
    ],
)
def test_input_is_never_overwritten(cli, recording, monkeypatch, command, output):
    os.symlink(recording, "symlink.wav")
    os.link(recording, "hardlink.wav")
    with recording.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert_rejected(cli, [*command.split(), "-o", output], "same file as the input")


@pytest.mark.parametrize(
    "command",
    [
        "speaker embed in.wav --model model -o model/model.safetensors",
        "speaker embed in.wav -o default-voices.db",
        "asr in.wav --lm in.txt --out-dir . --overwrite",
        "asr in.txt --out-dir . --overwrite",
        "data ngram a.jsonl -o a.jsonl --overwrite",
        "data ngram a.jsonl -o in.wav --overwrite",
        "data convert a.jsonl a.jsonl --overwrite",
        "data convert kaldi kaldi --overwrite",
    ],
)
def test_model_store_lm_and_manifests_are_inputs(cli, recording, write_jsonl_manifest, command):
    Path("model").mkdir()
    for name in ("model/model.safetensors", "default-voices.db", "in.txt"):
        Path(name).write_text("original")
    write_jsonl_manifest(Path("a.jsonl"), [{"id": "a", "wav": "in.wav", "text": "hi", "speaker": "a", "duration": 1}])
    assert cli("data", "convert", "a.jsonl", "kaldi").status == 0
    assert_rejected(cli, command.split(), "same file as the input")


def test_edited_subtitles_need_overwrite(cli, recording):
    Path("d").mkdir()
    shutil.copy(recording, "d/b.wav")
    arguments = ["asr", "d", "--encoder=wav2vec2", "--format", "srt", "--out-dir", "d"]
    assert cli(*arguments).lines == cli(*arguments).lines == ["d/b.srt"]
    expected = Path("d/b.srt").read_text()
    Path("d/b.srt").write_text("corrected")
    shutil.copy(recording, "d/a.wav")
    assert_rejected(cli, arguments, "d/b.srt already exists")
    assert cli(*arguments, "--overwrite").lines == ["d/a.srt", "d/b.srt"]
    assert Path("d/b.srt").read_text() == expected


@pytest.mark.parametrize("name", ["text", "segments", "utt2spk"])
def test_existing_kaldi_table_needs_overwrite(cli, tone_manifest, name):
    Path("k").mkdir()
    Path("k", name).write_text("original")
    assert_rejected(cli, ["data", "convert", tone_manifest, "k"], f"k/{name} already exists")
    assert cli("data", "convert", tone_manifest, "k", "--overwrite").status == 0
    assert cli("data", "convert", tone_manifest, "k").status == 0
    assert not Path("k/segments").exists() and len(read_lists(["k"])) == 8


@pytest.mark.parametrize("target", ["out.jsonl", "out"])
def test_command_audio_needs_overwrite(cli, recording, target):
    Path("k").mkdir()
    for name, line in {"wav.scp": "a cat in.wav |", "text": "a hello", "utt2spk": "a a"}.items():
        Path("k", name).write_text(line)
    arguments = ["data", "convert", "--run-commands", "k", target]
    assert cli(*arguments).status == cli(*arguments).status == 0
    [utterance] = read_lists([target])
    assert utterance.wav.parent.name == f"{target}.audio"
    utterance.wav.write_text("edited")
    assert_rejected(cli, arguments, f"{utterance.wav} already exists")


def test_explicit_output_keeps_mode_and_symlink(cli):
    Path("private.wav").touch(0o600)
    os.symlink("private.wav", "link.wav")
    assert cli("tts", "Hello", "-o", "link.wav").status == 0
    assert Path("link.wav").is_symlink() and get_mode("private.wav") == 0o600
    assert Path("private.wav").read_bytes().startswith(b"RIFF")


def test_report_needs_overwrite(tiny_model, tone_manifest, capsys):
    arguments = ["alignments", "--model", str(tiny_model), "--data", str(tone_manifest), "--out", "r", "--limit", "1"]
    assert analyze(arguments) == analyze(arguments) == 0
    expected = read_tree()
    Path("r/alignments.html").write_text("edited")
    Path("r/alignments-tokens.csv").unlink()
    files_before = read_tree()
    assert analyze(arguments) == 2 and "alignments.html already exists" in capsys.readouterr().err
    assert read_tree() == files_before
    assert analyze([*arguments, "--overwrite"]) == 0 and read_tree() == expected


def test_training_does_not_replace_another_report(train_arguments, capsys):
    Path("run/analysis").mkdir(parents=True)
    Path("run/analysis/gradients.html").write_text("original")
    assert analyze(train_arguments("run")) == 2 and "--overwrite" in capsys.readouterr().err
    assert read_tree() == {"run/analysis/gradients.html": b"original"}


@pytest.mark.slow
def test_bundle_omits_training_speakers_and_needs_overwrite(cli, tiny_model, tone_manifest):
    voices, speakers = read_tables(tiny_model, read_model_info(tiny_model))
    arguments = ["export", "--model", tiny_model, "--out", "bundle", "--data", tone_manifest, "--exact"]
    evaluation = ["evaluate", "--model", "bundle", "--data", tone_manifest, "--tasks", "speaker", "--json"]
    assert cli(*arguments).status == cli(*arguments).status == 0
    runtime = joint.load("bundle").runtime
    assert speakers and not runtime.speakers and runtime.voices.keys() == voices.keys()
    assert not any(row.tobytes() in data for row in speakers.values() for data in read_tree().values())
    scores = json.loads(cli(*evaluation).out)["speaker"]
    assert "eer" in scores and "accuracy" not in scores

    Path("reference").mkdir()
    Path("reference/file").touch()
    assert get_mode("bundle") == get_mode("reference")
    assert {get_mode(path) for path in read_tree("bundle")} == {get_mode("reference/file")}

    Path("bundle/model.json").chmod(0o600)
    assert_rejected(cli, [*arguments, "--closed-set"], "--overwrite")
    assert cli(*arguments, "--closed-set", "--overwrite").status == 0
    assert joint.load("bundle").runtime.speakers.keys() == speakers.keys()
    assert get_mode("bundle/model.json") == 0o600


def test_failed_write_changes_no_file_of_a_set():
    Path("first").write_text("original")
    with pytest.raises(joint.JointError, match=r"^second: cannot write"), limit_file_size(2**20):
        write_files({Path("first"): b"new", Path("second"): bytes(2**21)}, overwrite=True)
    assert read_tree() == {"first": b"original"}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("output", ["out.wav", "out.flac", "out.mp3"])
def test_full_disk_gives_one_line_with_the_audio_path(cli, sentence, output):
    Path(output).write_text("original")
    with limit_file_size(2000):
        assert_rejected(cli, ["tts", sentence.text, "-o", output], f"{output}: cannot write: File too large")


def test_interrupt_between_renames_completes_the_set(monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        write_files({Path("first"): b"1", Path("second"): b"2"}, overwrite=False)
    assert read_tree() == {"first": b"1", "second": b"2"}


@pytest.mark.parametrize(("name", "expected_status"), [("SIGINT", 130), ("SIGTERM", -15), ("SIGHUP", -1)])
def test_signal_leaves_no_partial_file(name, expected_status):
    program = f"""
import signal, sys
from joint.cli.command import CommandParser, run_command
from joint.files import write_atomically

def write_output(args):
    with write_atomically("out") as partial:
        partial.write_text("new")
        signal.raise_signal(signal.{name})

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
parser = CommandParser()
parser.set_defaults(handler=write_output)
sys.exit(run_command(parser, []))
"""
    Path("out").write_text("original")
    result = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (result.returncode, result.stderr, read_tree()) == (expected_status, b"", {"out": b"original"})


def test_non_latin_name_is_piped_as_utf8_under_cp1252(cli, model, sentence, monkeypatch):
    model.enroll("李雷", sentence.path)
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli("speaker", "list").status == 0
    assert stdout.buffer.getvalue().decode() == "李雷\t1\n"


def test_missing_dependency_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "joint.export.bundle", None)
    assert_rejected(cli, ["export", "--out", "bundle"], '".[train]"')


def test_demo_exits_with_a_one_line_error(monkeypatch):
    def fail_load(**options):
        raise joint.JointError("download failed")

    monkeypatch.setattr(joint, "load", fail_load)
    with pytest.raises(SystemExit, match=r"^demo: download failed$"):
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / "demo.py"), run_name="__main__")
