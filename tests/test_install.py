"""The wheel's contents, and installations outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from itertools import groupby
from pathlib import Path

import pytest
from huggingface_hub import constants

from joint.text.en.lexicon import find_g2p_en_file

ROOT = Path(__file__).resolve().parents[1]


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dump", "exp", "egs")
    source = shutil.copytree(ROOT, directory / "source", ignore=ignored)
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", directory, source)
    return next(directory.glob("*.whl"))


def test_wheel_contains_modules_presets_and_weights(wheel):
    sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(wheel).infolist()}
    files = [
        path
        for package in ("analysis", "joint", "vocoder")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and "notebooks" not in path.parts
    ]
    expected = {path.relative_to(ROOT).as_posix() for path in files} | {"joint/conf/base.yaml"}
    assert expected <= sizes.keys()
    assert 1e6 < sizes.pop("joint/weights/front_end.safetensors") <= 10e6
    assert 1e6 < sum(size for name, size in sizes.items() if name.startswith("joint/weights/")) <= 50e6


@pytest.mark.parametrize("filename", ["checkpoint20.npz", "homographs.en"])
def test_g2p_en_files_are_unmodified_copies(filename):
    original = distribution("g2p_en").locate_file(f"g2p_en/{filename}")
    assert find_g2p_en_file(filename).read_bytes() == original.read_bytes()


def run_all_tasks(tmp_path):
    def run_joint(*arguments):
        return run_command(tmp_path / "venv/bin/joint", *arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})

    run_joint("tts", "Good morning to all of you in the kitchen.", "-o", "a.wav")
    run_joint("vc", "a.wav", "--voice", "bdl", "-o", "b.wav")
    assert (
        run_joint("asr", "a.wav", "b.wav", "--no-written").splitlines()
        == ["good morning to all of you in the kitchen"] * 2
    )
    run_joint("speaker", "enroll", "first", "a.wav")
    assert [line.split()[0] for line in run_joint("speaker", "identify", "a.wav", "b.wav").splitlines()] == [
        "first",
        "unknown",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_fresh_install_runs_everything_without_torch(source, wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    run_command(tmp_path / "venv/bin/pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert "torch" not in run_command(tmp_path / "venv/bin/pip", "list")
    files = [path for path in (tmp_path / "venv/lib").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 500e6
    run_all_tasks(tmp_path)

    command = [tmp_path / "venv/bin/joint", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        is_serving = any(b"serving on" in line for line in server.stdout)
        server.terminate()
    assert is_serving

    output = run_command(tmp_path / "venv/bin/python", ROOT / "examples/demo.py", cwd=tmp_path)
    assert {path.name for path in (tmp_path / "demo").iterdir()} == {
        "conversation.wav",
        "conversation.srt",
        "converted.wav",
    }
    labels = re.findall(r"^(\w+): ", (tmp_path / "demo/conversation.srt").read_text(), re.MULTILINE)
    assert [name for name, _ in groupby(labels)] == ["Ada", "Ben"] * 2 and "identified:  Ben" in output


@pytest.mark.slow
def test_default_bundle_size(tmp_path):
    run_command(sys.executable, "-m", "joint", "export", "--out", tmp_path / "bundle")
    assert sum(path.stat().st_size for path in (tmp_path / "bundle").rglob("*")) <= 300e6
