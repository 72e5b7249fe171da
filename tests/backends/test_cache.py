"""The disk cache holds executable code, so an entry that is corrupt or not private must be a cache miss."""

import ctypes
import os
from unittest.mock import Mock

import pytest

from tautnet.backends.llvm import cache, compiler

requires_posix = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


def read_or_write(key="key", content=b"fresh code"):
    """Return the entry under `key`. On a cache miss, store `content` and return it."""
    cached_content = cache.read_entry(key)
    if cached_content is not None:
        return cached_content
    cache.write_entries({key: content})
    return content


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TAUTNET_CACHE", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def entry_path(cache_directory):
    read_or_write(content=b"cached code")
    (path,) = cache_directory.iterdir()
    return path


def test_entry_is_returned_only_for_its_key(entry_path):
    assert read_or_write() == b"cached code"
    assert read_or_write("another key", b"other code") == b"other code"


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:9], id="truncated checksum"),
        pytest.param(lambda content: content[:-1], id="truncated code"),
        pytest.param(lambda content: content[:-1] + b"?", id="changed byte"),
        pytest.param(lambda content: content + b"\0", id="appended byte"),
    ],
)
def test_corrupt_entry_is_replaced(entry_path, corrupt):
    entry_path.write_bytes(corrupt(entry_path.read_bytes()))
    assert read_or_write() == b"fresh code"
    assert read_or_write(content=b"third version") == b"fresh code"


def test_file_of_another_key_is_rejected(cache_directory, entry_path):
    read_or_write("another key", b"other code")
    (other_path,) = set(cache_directory.iterdir()) - {entry_path}
    other_path.replace(entry_path)
    assert read_or_write() == b"fresh code"


@requires_posix
def test_cache_is_private_regardless_of_umask(cache_directory):
    previous_umask = os.umask(0)
    try:
        read_or_write()
    finally:
        os.umask(previous_umask)
    assert [path.stat().st_mode & 0o077 for path in (cache_directory, *cache_directory.iterdir())] == [0, 0]


@requires_posix
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_directory_writable_by_others_is_neither_read_nor_written(cache_directory, entry_path, mode):
    original_content = entry_path.read_bytes()
    cache_directory.chmod(mode)
    assert read_or_write() == b"fresh code"
    assert [path.read_bytes() for path in cache_directory.iterdir()] == [original_content]


@requires_posix
def test_file_writable_by_others_is_not_read(entry_path):
    entry_path.chmod(0o666)
    assert read_or_write() == b"fresh code"


@requires_posix
def test_cache_of_another_user_is_not_read(entry_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: entry_path.stat().st_uid + 1)
    assert read_or_write() == b"fresh code"


def test_cache_is_skipped_if_its_directory_cannot_be_created(cache_directory):
    cache_directory.write_text("a regular file")
    assert read_or_write() == b"fresh code"
    assert cache_directory.read_text() == "a regular file"


def test_failed_write_leaves_no_temporary_file(cache_directory, monkeypatch):
    monkeypatch.setattr(os, "replace", Mock(side_effect=OSError("the disk is full")))
    assert read_or_write() == b"fresh code"
    assert not list(cache_directory.iterdir())


def test_file_count_is_bounded(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILE_COUNT", 8)
    for index in range(30):
        read_or_write(str(index), b"code")
    assert 4 <= len(list(cache_directory.iterdir())) <= 8


def test_any_subset_of_a_cached_module_loads_without_compiling(cache_directory, monkeypatch):
    ir_texts = [f"define i64 @main() {{ ret i64 {result} }}" for result in (7001, 7002, 7003)]
    compiler.compile_all(ir_texts)
    compile_module = Mock(side_effect=compiler._compile_module)
    monkeypatch.setattr(compiler, "_compile_module", compile_module)
    functions = compiler.compile_all([ir_texts[2], ir_texts[0]])
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(function.address)() for function in functions] == [7003, 7001]
    compile_module.assert_not_called()
