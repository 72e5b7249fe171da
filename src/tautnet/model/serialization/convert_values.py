"""Conversion of the values that JSON lacks: typed arrays and non-finite floats."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.limits import check_memory
from tautnet.model.serialization.errors import ModelFormatError, require
from tautnet.model.serialization.schema import ArrayRecord, ExtendedFloat

# The Python types that the elements of each stored dtype may have.
_ELEMENT_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("str", "string"), (str,)),
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"), (int,)),
    **dict.fromkeys(("float16", "float32", "float64"), (float,)),
    "bool": (bool,),
    "object": (str, int, float, bool),
}


def serialize_float(value: float) -> ExtendedFloat:
    """Return `value`, or its name if it is not finite. `float` is the inverse."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "nan"
    return "inf" if value > 0 else "-inf"


def serialize_array(array: NDArray[Any], location: str) -> ArrayRecord:
    dtype = {"U": "str", "T": "string"}.get(array.dtype.kind, array.dtype.name)
    record = ArrayRecord(dtype=dtype, shape=array.shape, values=array.ravel().tolist())
    _validate_elements(record, location)  # msgspec would silently turn an object such as a date into a string
    return record


def deserialize_array(record: ArrayRecord, location: str) -> NDArray[Any]:
    _validate_elements(record, location)
    if record.dtype == "str":  # every element takes the memory of the longest
        max_length = max(map(len, record.values), default=0)
        check_memory(4 * len(record.values) * max_length, f"The array {location}", "Shorten the labels.")
    try:
        with np.errstate(over="raise"):
            return np.array(record.values, "T" if record.dtype == "string" else record.dtype).reshape(record.shape)
    except ArithmeticError, TypeError, ValueError:
        raise ModelFormatError(f"the values of {location} do not fit its type and shape") from None


def _validate_elements(record: ArrayRecord, location: str) -> None:
    require(record.dtype in _ELEMENT_TYPES, f"{location} has the unknown type {record.dtype!r:.30}")
    element_types = _ELEMENT_TYPES[record.dtype]
    require(all(type(value) in element_types for value in record.values), f"{location} holds a value of another type")
    require(all(math.isfinite(value) for value in record.values if type(value) is float), f"{location} is not finite")
