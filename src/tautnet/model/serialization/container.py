"""A safetensors file with a JSON description, a format version and a checksum."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tautnet.common.atomic_write import FilePath, atomic_write, validate_path
from tautnet.common.errors import InputError
from tautnet.common.limits import check_memory
from tautnet.ir.tensor import Shape
from tautnet.model.serialization.errors import ModelFormatError, require
from tautnet.model.serialization.schema import FORMAT_VERSION

# safetensors writes its metadata in any order, so there is a single key: the same model then gives the same bytes.
METADATA_KEY = "tautnet"
CHECKSUM_KEY = "checksum"
_DTYPE_CODES = {"float32": "F32", "float64": "F64"}
_MEMORY_PER_JSON_BYTE = 30  # bytes of Python objects that one byte of JSON can become

type NamedArrays = Mapping[str, NDArray[Any]]


def _compute_checksum(text: str, arrays: NamedArrays) -> NDArray[np.uint8]:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return np.frombuffer(digest.digest(), np.uint8)


def write_container(path: FilePath, description: object, arrays: NamedArrays) -> None:
    text = json.dumps({"version": FORMAT_VERSION, "model": description}, allow_nan=False, separators=(",", ":"))
    # safetensors assumes that every array is contiguous, and would scramble one that is not.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        content = save({**arrays, CHECKSUM_KEY: _compute_checksum(text, arrays)}, {METADATA_KEY: text})
    except SafetensorError as error:
        raise InputError(f"The model cannot be saved ({error}). Drop columns with very many categories.") from None
    with atomic_write(path) as file:
        file.write(content)


class Container:
    """An open file of a supported version. Its arrays are read only after their shapes have been validated."""

    def __init__(self, file: Any, name: str) -> None:
        self._file = file
        self._text = (file.metadata() or {}).get(METADATA_KEY, "")
        if not self._text:
            raise InputError(f"{name} is a safetensors file, but not a tautnet model. Give one that tautnet saved.")
        required_bytes = _MEMORY_PER_JSON_BYTE * len(self._text)
        check_memory(required_bytes, f"The description in {name}", "Use a machine with more memory.")
        try:
            content = json.loads(self._text)
        except ValueError, RecursionError:
            raise ModelFormatError("its description is not JSON") from None
        require(isinstance(content, dict) and type(content.get("version")) is int, "it has no format version")
        self.version: int = content["version"]
        if self.version > FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {self.version!s:.20}, and this tautnet reads up to {FORMAT_VERSION}. "
                "Upgrade tautnet."
            )
        require(self.version > 0 and content.keys() == {"version", "model"}, "it describes no model")
        self.description: object = content["model"]

    def read_arrays(self, shapes: Mapping[str, Shape], dtype: str) -> NamedArrays:
        """Return the arrays in the order of `shapes`. The file must hold exactly these, with a matching checksum."""
        expected = {name: (_DTYPE_CODES[dtype], list(shape)) for name, shape in shapes.items()}
        expected[CHECKSUM_KEY] = ("U8", [32])
        mismatched_names = expected.keys() ^ set(self._file.keys())
        if mismatched_names:
            raise ModelFormatError(f"the array {min(mismatched_names)!r:.60} is missing or unexpected")
        for name, dtype_and_shape in expected.items():
            header = self._file.get_slice(name)
            if (header.get_dtype(), header.get_shape()) != dtype_and_shape:
                raise ModelFormatError(f"the array {name!r} has the wrong type or shape")
        arrays = {name: self._file.get_tensor(name) for name in shapes}
        checksum = _compute_checksum(self._text, arrays)
        require(np.array_equal(self._file.get_tensor(CHECKSUM_KEY), checksum), "its checksum is wrong")
        return arrays


@contextlib.contextmanager
def open_container(path: FilePath) -> Iterator[Container]:
    """Open a model file. A `ModelFormatError` within the block becomes an `InputError` that names the file."""
    name = validate_path(path)
    try:
        if os.path.exists(name) and not os.path.isfile(name):
            raise InputError(f"{name} is not a file. Give the model's own file, such as model.safetensors.")
        with open(name, "rb") as file:  # gives the operating system's message for an unreadable file
            if file.read(9)[8:] != b"{":
                raise InputError(f"{name} is not a tautnet model. Give a file such as model.safetensors.")
        # With mmap, a file that shrinks while it is read would kill the process.
        with safe_open(name, framework="numpy", backend="pread") as file:
            yield Container(file, name)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}. Check the path.") from None
    except (ModelFormatError, SafetensorError) as error:
        cause = error if isinstance(error, ModelFormatError) else "it is truncated, or its header is invalid"
        raise InputError(f"{name} is damaged: {cause}. Use another copy, or train the model again.") from None
