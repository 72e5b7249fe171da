"""Atomic file writes: a reader sees the previous file or the complete new one."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from tautnet.common.errors import InputError

type FilePath = str | os.PathLike[str]

_DESCRIPTOR_DIRECTORY = "/proc/self/fd"


def validate_path(path: object) -> str:
    """Return `path` as a string, which must not be empty or contain NUL."""
    name = os.fsdecode(path) if isinstance(path, str | os.PathLike) else ""
    if not name or "\0" in name:
        raise InputError(f"This needs the path of a file, but got {path!r:.60}.")
    return name


@contextlib.contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block exits without an exception.

    A symbolic link is followed. A pipe or device, such as /dev/stdout, cannot be replaced and is written directly.
    """
    name = validate_path(path)
    try:
        is_special_file = os.path.exists(name) and not os.path.isfile(name)
        with open(name, "wb") if is_special_file else _write_and_replace(os.path.realpath(name)) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"{name} cannot be written: {error.strerror or error}.", remedy="Check the path and the free space."
        ) from error


def make_temporary_path(directory: FilePath) -> str:
    """Return a random hidden path in `directory`, without creating it."""
    return os.path.join(directory, f".tautnet-{os.urandom(8).hex()}.draft")


def copy_file_mode(source: FilePath, destination: FilePath | int) -> None:
    """Copy the permissions of `source`, so that a private file stays private when it is replaced."""
    with contextlib.suppress(OSError):  # `source` may not exist, and some file systems have no modes
        os.chmod(destination, stat.S_IMODE(os.stat(source).st_mode))


@contextlib.contextmanager
def _write_and_replace(target_path: str) -> Iterator[BinaryIO]:
    directory = os.path.dirname(target_path)
    temporary_path = make_temporary_path(directory)
    try:
        anonymous_file = _open_anonymous_file(directory)
        with anonymous_file or open(temporary_path, "xb") as file:
            copy_file_mode(target_path, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
            if anonymous_file is not None:
                os.link(f"{_DESCRIPTOR_DIRECTORY}/{file.fileno()}", temporary_path, follow_symlinks=True)
        os.replace(temporary_path, target_path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary_path)
    _sync_directory(directory)


def _open_anonymous_file(directory: str) -> BinaryIO | None:
    """Return an unnamed file, or None without O_TMPFILE. Even a killed process leaves no partial file behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTOR_DIRECTORY):
        with contextlib.suppress(OSError):
            return open(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _sync_directory(directory: str) -> None:
    """Make a rename in `directory` durable, on systems that can open a directory."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
