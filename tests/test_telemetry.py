"""No entry point lets ONNX Runtime write a device id or queue events."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# A network namespace without interfaces, so that enabled telemetry cannot be uploaded.
WITHOUT_NETWORK = ["unshare", "--map-root-user", "--net"]
RUN_VAD = "import numpy, joint.audio.vad as vad; vad.VoiceActivityDetector().feed(numpy.zeros(16000, 'float32'))"


@pytest.fixture
def list_written_files(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*WITHOUT_NETWORK, "true"]).returncode:
        pytest.skip("needs a network namespace")

    def run_program(program):
        search_path = os.pathsep.join(map(str, [ROOT, ROOT / "benchmarks"]))
        environment = {
            "HOME": str(tmp_path),
            "TMPDIR": str(tmp_path),
            "PATH": os.environ["PATH"],
            "PYTHONPATH": search_path,
        }
        subprocess.run([*WITHOUT_NETWORK, sys.executable, "-c", program], env=environment, cwd=tmp_path, check=True)
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    return run_program


def test_onnxruntime_alone_writes_telemetry_files(list_written_files):
    """The control: the other tests look in the directory where these files appear."""
    assert list_written_files("import onnxruntime")


@pytest.mark.parametrize("module", ["joint.cli.main", "joint.runtime.onnx_runtime", "analysis.cli", "systems"])
def test_entry_point_writes_no_telemetry_files(list_written_files, module):
    assert list_written_files(f"import {module}, onnxruntime; {RUN_VAD}") == []


def test_events_are_disabled_if_onnxruntime_was_imported_first():
    program = "import onnxruntime; onnxruntime.disable_telemetry_events = lambda: print('disabled'); import joint"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "disabled\n"
