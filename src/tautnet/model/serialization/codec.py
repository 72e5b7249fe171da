"""Conversion between the schema's records and plain JSON values.

The JSON text itself is left to the standard library: msgspec formats floats and escapes strings differently, which
would change the bytes of a file.
"""

import re
from typing import Any

import msgspec
import numpy as np

from tautnet.model.serialization.errors import ModelFormatError
from tautnet.model.serialization.records import Record

# msgspec's errors have no attributes, so the path and the field are available only in the message.
_PATH_SUFFIX = re.compile(r" - at `\$([\w.\[\]]{0,200})`\Z")
_FIELD_ERROR = re.compile(r"Object (?:contains unknown|missing required) field `([^`]*)")
_LAYER_TAG_PATH = re.compile(r"\.layers\[\d+\]\.class\Z")


def dump_record(record: Record) -> Any:
    """Return `record` as values that `json.dumps` accepts. Field types are not checked."""
    try:
        return msgspec.to_builtins(record, enc_hook=_convert_numpy_scalar)
    except RecursionError:
        raise ModelFormatError("its description is nested too deeply") from None


def parse_record[R: Record](data: object, record_type: type[R], location: str) -> R:
    """Return the untrusted JSON value `data` as a `record_type`. `location` is its name in error messages."""
    try:
        return msgspec.convert(data, record_type)
    except msgspec.ValidationError as error:
        raise ModelFormatError(_describe_validation_error(error, data, location)) from None
    except UnicodeEncodeError:  # msgspec compares keys, tags and literals as UTF-8
        raise ModelFormatError(f"a key or tag in {location} is not valid Unicode") from None


def _convert_numpy_scalar(value: object) -> object:
    if not isinstance(value, np.generic):
        raise ModelFormatError(f"the file format does not support values of type {type(value).__name__}")
    return value.item()


def _describe_validation_error(error: msgspec.ValidationError, data: object, location: str) -> str:
    """Return a message that names the offending value. Text from the file is escaped and truncated."""
    message = str(error)
    path = ""
    if suffix := _PATH_SUFFIX.search(message):
        message = message[: suffix.start()]
        path = suffix[1]
    if field_error := _FIELD_ERROR.match(message):
        return f"the field {field_error[1]!r:.60} of {location}{path} is missing or unexpected"
    value = _get_value_at(data, path)
    if _LAYER_TAG_PATH.search(path):
        return f"{location}{path.removesuffix('.class')} is the unknown layer {_format_value(value)}"
    return f"{location}{path} cannot be {_format_value(value)}"


def _get_value_at(data: Any, path: str) -> object:
    """Return the value at a path such as `.networks[0].loss`, or the innermost value on it that exists."""
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        try:
            data = data[key or int(index)]
        except LookupError, TypeError:
            break
    return data


def _format_value(value: object) -> str:
    try:
        return f"{value!r:.60}"
    except RecursionError:
        return f"a deeply nested {type(value).__name__}"
