"""`atomic_write` replaces a file completely or leaves it unchanged."""

import errno
import os
import subprocess
import sys

import pytest

from tautnet.common.atomic_write import atomic_write
from tautnet.common.errors import InputError

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs file modes, symbolic links and named pipes")

EXIT_DURING_WRITE_SCRIPT = """
import os, sys
from tautnet.common.atomic_write import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(bytes(1 << 20))
    os._exit(9)
"""


@pytest.fixture(params=["platform default", "without O_TMPFILE"])
def path(tmp_path, request, monkeypatch):
    """The path of an existing file, which contains b"old"."""
    if request.param == "without O_TMPFILE":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (tmp_path / "out").write_bytes(b"old")
    return tmp_path / "out"


def write_new_content(path, before_close=lambda: None):
    with atomic_write(path) as file:
        file.write(b"new")
        before_close()


def make_raising_function(error):
    def raise_error(*arguments):
        raise error

    return raise_error


def test_full_disk_keeps_the_old_file_and_leaves_no_temporary_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", make_raising_function(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(InputError, match="out cannot be written: No space left"):
        write_new_content(path)
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == ["out"]


def test_keyboard_interrupt_keeps_the_old_file_and_leaves_no_temporary_file(path):
    with pytest.raises(KeyboardInterrupt):
        write_new_content(path, before_close=make_raising_function(KeyboardInterrupt()))
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == ["out"]


def test_process_exit_during_the_write_keeps_the_old_file(path):
    assert subprocess.run([sys.executable, "-c", EXIT_DURING_WRITE_SCRIPT, path]).returncode == 9
    assert path.read_bytes() == b"old"
    if hasattr(os, "O_TMPFILE"):
        assert os.listdir(path.parent) == ["out"]


def test_unwritable_path_raises_input_error(tmp_path):
    for unwritable_path in (tmp_path, tmp_path / "missing" / "out"):
        with pytest.raises(InputError, match="cannot be written"):
            write_new_content(unwritable_path)


@requires_posix
def test_new_file_has_the_default_mode(path):
    new_path = path.with_name("new")
    write_new_content(new_path)
    assert new_path.stat().st_mode == path.stat().st_mode


@requires_posix
def test_replaced_file_keeps_its_mode(path):
    path.chmod(0o600)
    write_new_content(path)
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600


@requires_posix
def test_symbolic_link_is_followed(path):
    link_path = path.with_name("link")
    link_path.symlink_to(path)
    write_new_content(link_path)
    assert link_path.is_symlink()
    assert path.read_bytes() == b"new"


@requires_posix
def test_named_pipe_is_written_directly(path):
    pipe_path = path.with_name("pipe")
    os.mkfifo(pipe_path)
    with open(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_new_content(pipe_path)
        assert pipe_path.is_fifo()
        assert reader.read() == b"new"
