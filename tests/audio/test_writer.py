"""`write_audio` commits a complete file or leaves the previous one."""

import itertools
import resource
import sys

import numpy as np
import pytest
import soundfile

from joint import JointError
from joint.audio.io import read_audio
from joint.audio.writer import write_audio

SAMPLES = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)


@pytest.fixture(params=["wav", "flac", "ogg", "opus", "mp3"])
def path(request, tmp_path):
    (path := tmp_path / f"a.{request.param}").write_bytes(b"old")
    return path


def assert_unchanged(path):
    assert [*path.parent.iterdir()] == [path] and path.read_bytes() == b"old"


def test_file_contains_all_chunks_and_no_trailing_bytes(path):
    assert write_audio(path, np.split(SAMPLES, 2)) == 1
    assert len(read_audio(path)) == len(SAMPLES) and not path.read_bytes().endswith(bytes(1000))


def test_exception_from_chunks_leaves_previous_file(path):
    def generate_chunks():
        yield SAMPLES
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_audio(path, generate_chunks())
    assert_unchanged(path)


@pytest.mark.parametrize("capacity_ratio", [0, 0.5, 0.99])  # fails in the header, in the data, and on close
def test_write_error_is_raised_and_leaves_previous_file(path, capacity_ratio):
    write_audio(path, [SAMPLES])
    max_bytes = int(path.stat().st_size * capacity_ratio)
    path.write_bytes(b"old")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        with pytest.raises(JointError, match=f"{path.name}: cannot write: File too large"):
            write_audio(path, [SAMPLES])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert_unchanged(path)


def write_with_interrupt(path, call_index):
    """Raise `KeyboardInterrupt`, as a signal handler would, in soundfile's call `call_index`. Return if it has none."""
    call_indices = itertools.count()

    def interrupt_call(frame, event, _):
        if event == "call" and frame.f_code.co_filename == soundfile.__file__:
            if frame.f_code.co_name == "__del__":
                sys.setprofile(None)
            elif next(call_indices) == call_index:
                raise KeyboardInterrupt

    sys.setprofile(interrupt_call)
    try:
        write_audio(path, [SAMPLES[:4_000]])
    finally:
        sys.setprofile(None)
    assert next(call_indices) <= call_index, "the interrupt was swallowed"


def test_interrupt_in_any_soundfile_call_propagates(path):
    for call_index in itertools.count():
        try:
            write_with_interrupt(path, call_index)
            break
        except KeyboardInterrupt:
            assert_unchanged(path)
    assert call_index > 0


def test_unsupported_sample_rate_is_reported(tmp_path):
    with pytest.raises(JointError, match="a.opus: cannot write: .*sample rate"):
        write_audio(tmp_path / "a.opus", [SAMPLES], 44_100)
