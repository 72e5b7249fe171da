"""Opens a path, a pipe or a data frame as a `Source`. A file's format is detected from its first bytes."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from tautnet.common.errors import InputError
from tautnet.data.io.delimited import DelimitedFile
from tautnet.data.io.fork_safety import check_polars_usable
from tautnet.data.io.frames import DataFrameSource
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import ReadRequest, Source
from tautnet.data.io.text_file import TextFile
lazy from tautnet.data.io.parquet import ParquetFile
lazy from tautnet.data.io.workbook import Workbook

_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # .xls, and encrypted .xlsx
_GZIP_MAGIC = b"\x1f\x8b"


def open_source(
    data: object,
    options: ReadOptions,
    expected_names: Sequence[str],
    *,
    keep_all_rows: bool = False,
    is_positional: bool = False,
) -> Source:
    """Open a path, "-" for standard input, or a frame. The last three parameters are the fields of `ReadRequest`."""
    if not isinstance(data, str | os.PathLike):
        return DataFrameSource(data)
    name = os.fspath(data)
    check_polars_usable(f"Reading {name}")
    request = ReadRequest(expected_names, keep_all_rows, is_positional)
    path = Path(name)
    try:
        if name == "-":
            return _open_pipe(sys.stdin.buffer, "Standard input", options, request)
        if path.is_file():
            return _open_file(path, name, options, request)
        with path.open("rb") as pipe:
            return _open_pipe(pipe, name, options, request)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.", remedy="Check the path.") from None


def _open_file(path: Path, name: str, options: ReadOptions, request: ReadRequest) -> Source:
    with path.open("rb") as file:
        magic = file.read(5)
    # A CSV header may start with "PAR1" too, so require Parquet's usual next byte or its file extension.
    if magic.startswith(_PARQUET_MAGIC) and (magic[4:] == b"\x15" or name.lower().endswith(".parquet")):
        return ParquetFile(path, name)
    if magic.startswith(_ZIP_MAGIC):
        return Workbook(path, name, options, request)
    if magic.startswith(_OLE_MAGIC):
        problem = f"{name} is an old or password-protected workbook."
        raise InputError(problem, remedy="Save it as xlsx or CSV, with no password.")
    text_file = TextFile(path, name, options.encoding or "utf-8-sig", is_gzipped=magic.startswith(_GZIP_MAGIC))
    return DelimitedFile(text_file, options, request)


def _open_pipe(pipe: BinaryIO, name: str, options: ReadOptions, request: ReadRequest) -> Source:
    """Spool `pipe` to a private temporary file and open that, because detecting a format may need a second pass."""
    descriptor, temporary_path = tempfile.mkstemp(prefix="tautnet-")
    try:
        _copy_pipe(pipe, descriptor, name)
        source = _open_file(Path(temporary_path), name, options, request)
    except BaseException:
        os.unlink(temporary_path)
        raise
    weakref.finalize(source, os.unlink, temporary_path)
    return source


def _copy_pipe(pipe: BinaryIO, descriptor: int, name: str) -> None:
    try:
        with open(descriptor, "wb") as file:
            shutil.copyfileobj(pipe, file)
    except OSError as error:
        raise InputError(
            f"{name} cannot be copied to {tempfile.gettempdir()}: {error.strerror}.",
            remedy="Free some space there, set TMPDIR to another directory, or give a file instead.",
        ) from None
