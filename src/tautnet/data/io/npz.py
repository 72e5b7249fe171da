"""Reads NumPy's .npz files. Nothing is unpickled, and an array's size is checked from its header before it is read."""

import contextlib
import math
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tautnet.common.errors import InputError, UnknownNameError
from tautnet.common.limits import check_limit, check_memory
from tautnet.data.arrays import format_first_invalid

_WORKING_BYTES_PER_ELEMENT = 8  # in addition to the stored array, for validating, scaling and converting it
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    ValueError,
    TypeError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


def is_npz(path: str | None) -> bool:
    return path is not None and path.lower().endswith(".npz")


class NpzFile:
    """The arrays of an .npz file. Names are case-insensitive, and `split` is "train" or "test".

    The array `X` of the training split may be stored as `X` or `x_train`, and that of the test split as `x_test`.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        with self._open_archive() as archive:
            self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def find(self, name: str, split: str = "train") -> str | None:
        """Return the name under which the array is stored, or None."""
        candidates = [name, f"{name}_train"] if split == "train" else [f"{name}_{split}"]
        matches: list[str] = []
        for candidate in candidates:
            matches.extend(stored for stored in self.names if stored.casefold() == candidate.casefold())
        return name if name in matches else next(iter(matches), None)

    def read(self, name: str, split: str = "train", row_count: int | None = None) -> NDArray[Any]:
        """Return a nonempty array of numbers or text, which must have `row_count` rows unless that is None."""
        stored_name = self.find(name, split)
        if stored_name is None:
            error = UnknownNameError("array", name if split == "train" else f"{name}_{split}", self.names)
            remedy = f"{error.remedy} Name the arrays as in np.savez(path, X=X, y=y)."
            raise InputError(f"{self.path}: {error.problem}", remedy=remedy)

        location = f"{self.path}: {stored_name}"
        member_name = f"{stored_name}.npy"
        with self._open_archive() as archive, _open_member(archive, member_name) as file:
            shape, _, dtype = _read_header(file)
            _check_header(shape, dtype, row_count, location)
            element_count = math.prod(shape)
            if element_count * dtype.itemsize != archive.getinfo(member_name).file_size - file.tell():
                raise ValueError(f"{stored_name} does not have the size that it states")
            required_bytes = element_count * (dtype.itemsize + _WORKING_BYTES_PER_ELEMENT)
            check_memory(required_bytes, f"Reading {location}", "Use fewer rows.")
            file.seek(0)
            return _normalize_dtype(npy.read_array(file, allow_pickle=False), stored_name)

    def read_features(self, split: str = "train") -> NDArray[Any]:
        """Return X. If the file has `lengths`, the steps past each sequence's length are set to NaN."""
        X = self.read("X", split)
        if X.ndim < 2 or X.dtype.kind not in "fiub":
            raise InputError(f"{self.path}: X needs rows of numbers, but is {X.dtype} of the shape {X.shape}.")
        if not self.find("lengths", split):
            return X

        lengths = self.read("lengths", split, len(X))
        if X.ndim == 2:
            X = X[..., None]  # one channel
        if lengths.ndim > 1 or lengths.dtype.kind not in "iu" or X.ndim > 3:
            raise InputError(f"{self.path}: lengths needs an integer for each row, and X (rows, steps, channels).")
        step_count = X.shape[1]
        is_invalid = (lengths < 1) | (lengths > step_count)
        if is_invalid.any():
            first_invalid = format_first_invalid("lengths", lengths, is_invalid)
            raise InputError(f"{self.path}: {first_invalid}, but must be 1 to {step_count}.")
        X = X.astype(np.result_type(X, np.float32), copy=False)
        X[np.arange(step_count) >= lengths[:, None]] = np.nan
        return X

    @contextlib.contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        """Yield the archive, and translate the errors of the `with` block into InputError."""
        try:
            # The warnings concern old headers and unusual archives. The checksum decides what is valid.
            with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(self.path) as archive:
                yield archive
        except InputError:  # a subclass of ValueError
            raise
        except OSError as error:
            problem = f"{self.path} cannot be read: {error.strerror or error}."
            raise InputError(problem, remedy="Check the path.") from None
        except _CORRUPTION_ERRORS as error:
            problem = f"{self.path} is not a valid .npz file ({error!s:.100})."
            raise InputError(problem, remedy="Write it with np.savez.") from None


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # NumPy uses no other compression method, and with some of them a few bytes can expand to gigabytes.
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is not compressed with deflate")
    return archive.open(name)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the dtype."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        return read_header(file)
    except MemoryError:  # Python's parser raises this for an expression that is nested too deeply
        raise ValueError("a header cannot be parsed") from None


def _check_header(shape: tuple[int, ...], dtype: np.dtype[Any], row_count: int | None, location: str) -> None:
    if dtype.kind not in "fiubUSM":
        raise InputError(
            f"{location} holds values of the type {dtype!s:.40}, not numbers or text.",
            remedy="Pad sequences of unequal length to one array, and save their `lengths` beside it.",
        )
    if not shape or min(shape) < 1 or row_count not in (None, shape[0]):
        expected = row_count or "one or more"
        raise InputError(f"{location} has the shape {shape}, but needs {expected} row(s) of values.")
    check_limit("rows", shape[0], location)


def _normalize_dtype(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Return `array` with bytes decoded as UTF-8, and long doubles as float64."""
    dtype = array.dtype
    if dtype.kind == "U":
        code_points = array.ravel("K").view(f"{dtype.byteorder}u4")
        if code_points.max() > sys.maxunicode:
            raise ValueError(f"{name} holds text that is not Unicode")
    if dtype.kind == "f" and dtype.itemsize > 8:
        return array.astype(np.float64)  # a value that overflows is rejected later, as infinite
    if dtype.kind == "S":
        return np.strings.decode(array, "utf-8")
    return array
