"""`joint.files.write_atomically`: modes, symlinks, special files and write errors."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from joint.errors import JointError
from joint.files import write_atomically, write_text


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444, 0o755])
def test_replacement_keeps_mode_and_symlink(tmp_path, mode):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(mode)
    link.symlink_to("target")
    with write_atomically(link) as partial:
        assert not get_mode(partial) & 0o077 & ~mode
        partial.write_text("new")
    assert (link.is_symlink(), target.read_text(), get_mode(target)) == (True, "new", mode)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_dangling_symlink_is_followed_and_symlink_loop_is_rejected(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_text(tmp_path / "link", ["new"])
    assert (tmp_path / "target").read_text() == "new\n"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(JointError, match="loop: cannot write"):
        write_text(tmp_path / "loop", ["new"])


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o002, 0o664), (0o027, 0o640)])
def test_new_safetensors_file_follows_umask(tmp_path, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        with write_atomically(tmp_path / "weights") as partial:
            save_file({"x": np.zeros(1)}, partial)
    finally:
        os.umask(previous_umask)
    assert get_mode(tmp_path / "weights") == expected_mode


def test_fifo_receives_content_and_is_not_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(fifo.read_text)
        write_text(fifo, ["new"])
    assert received.result() == "new\n" and fifo.is_fifo()


def test_file_descriptor_of_regular_file_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("old\n")
    with (tmp_path / "log").open("a") as file:
        write_text(Path(f"/dev/fd/{file.fileno()}"), ["new"])
    assert (tmp_path / "log").read_text() == "old\nnew\n"
