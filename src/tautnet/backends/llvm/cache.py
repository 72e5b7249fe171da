"""The on-disk cache of machine code. If its directory is unusable or not private, every read misses."""

import contextlib
import hashlib
import os
from collections.abc import Mapping

MAX_FILE_COUNT = 4096  # about 20 MB
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _check_private(file_status: os.stat_result, path: str) -> None:
    """Raise `PermissionError` if another user can write to `path`, since the cache's contents are executed."""
    if hasattr(os, "geteuid") and (file_status.st_uid != os.geteuid() or file_status.st_mode & 0o022):
        raise PermissionError(path)


def _ensure_cache_directory() -> str:
    """Create the cache directory if it is missing, check that it is private, and return its path."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    directory = os.path.join(os.environ.get("TAUTNET_CACHE") or os.path.join(user_cache, "tautnet"), "kernels")
    os.makedirs(directory, mode=0o700, exist_ok=True)
    _check_private(os.stat(directory), directory)
    return directory


def _get_entry_path(directory: str, key: str) -> str:
    return os.path.join(directory, hashlib.sha256(key.encode()).hexdigest())


def _compute_checksum(key: str, content: bytes) -> bytes:
    """Hash `key` with `content`, since intact code that belongs to another key would crash too."""
    return hashlib.sha256(key.encode() + content).digest()


def read_entry(key: str) -> bytes | None:
    """Return the content stored under `key`, or None if it is missing, corrupt or not private."""
    try:
        with open(_get_entry_path(_ensure_cache_directory(), key), "rb") as stream:
            # The directory may have been replaced since it was checked.
            _check_private(os.fstat(stream.fileno()), stream.name)
            checksum = stream.read(_CHECKSUM_BYTES)
            content = stream.read()
    except OSError:
        return None
    return content if _compute_checksum(key, content) == checksum else None


def _write_atomically(path: str, content: bytes) -> None:
    temporary_path = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(content)
        os.replace(temporary_path, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary_path)


def _evict_oldest_if_full(directory: str) -> None:
    files = list(os.scandir(directory))
    if len(files) >= MAX_FILE_COUNT:
        files.sort(key=lambda file: file.stat().st_mtime)
        for file in files[: MAX_FILE_COUNT // 2]:
            os.remove(file)


def write_entries(entries: Mapping[str, bytes]) -> None:
    """Store each content under its key. I/O errors are ignored."""
    with contextlib.suppress(OSError):
        directory = _ensure_cache_directory()
        _evict_oldest_if_full(directory)
        for key, content in entries.items():
            _write_atomically(_get_entry_path(directory, key), _compute_checksum(key, content) + content)
