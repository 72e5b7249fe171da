"""Reading and writing a model file. See docs/model-format.md."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.atomic_write import FilePath
from tautnet.common.errors import InputError
from tautnet.layers.spec import get_network_spec
from tautnet.model.serialization.codec import dump_record, parse_record
from tautnet.model.serialization.container import open_container, write_container
from tautnet.model.serialization.convert import ModelSpec, deserialize_model, get_array_shapes, serialize_model
from tautnet.model.serialization.errors import ModelFormatError, require
from tautnet.model.serialization.migrations import migrate_description
from tautnet.model.serialization.schema import ModelRecord
from tautnet.model.serialization.validation import validate_model_spec
from tautnet.training.parameters import NetworkParameters

_SURROGATE = re.compile(r"[\ud800-\udfff]")


def write_model(path: FilePath, spec: ModelSpec, members: Sequence[NetworkParameters], about: object) -> None:
    arrays = [array for member in members for array in member.arrays.values()]
    try:
        description = dump_record(serialize_model(spec, _normalize_about(about)))
        _parse_description(description)  # a file that would not load must not replace one that does
        _require_finite(arrays)
    except ModelFormatError as error:
        raise InputError(f"The model cannot be saved: {error}.") from None
    write_container(path, description, dict(zip(get_array_shapes(spec), arrays, strict=True)))


def read_model(path: FilePath) -> tuple[ModelSpec, list[NetworkParameters], dict[str, Any]]:
    """Return the model's specification, each network's parameters, and its `about`."""
    with open_container(path) as container:
        migrate_description(container.description, container.version)
        spec, about = _parse_description(container.description)
        dtype = spec.training_config.dtype
        arrays = container.read_arrays(get_array_shapes(spec), dtype).values()
        _require_finite(arrays)
    members = []
    remaining_arrays = iter(arrays)
    for network in spec.networks:
        network_spec = get_network_spec(network, spec.preprocessor.input_shape, dtype)
        network_arrays = {parameter_path: next(remaining_arrays) for parameter_path in network_spec.parameters}
        members.append(NetworkParameters(network_spec, network_arrays))
    return spec, members, about


def _parse_description(description: Any) -> tuple[ModelSpec, dict[str, Any]]:
    """Return the validated specification and the `about` of an untrusted description of the current version."""
    record = parse_record(description, ModelRecord, "model")
    require(isinstance(record.about, dict), "`about` is not a dict")
    try:
        spec = deserialize_model(record)
        validate_model_spec(spec)
    except InputError as error:
        raise ModelFormatError(f"{error!s:.300}".removesuffix(".")) from None
    # JSON can escape a lone surrogate, which no table or export can hold.
    require(not _SURROGATE.search(json.dumps(description["coding"], ensure_ascii=False)), "a name or label is not text")
    return spec, record.about


def _require_finite(arrays: Iterable[NDArray[Any]]) -> None:
    require(all(np.isfinite(array).all() for array in arrays), "some weights are not finite")


def _normalize_about(about: object) -> Any:
    """Return `about` as plain JSON values: NumPy's values become Python's, and non-finite numbers become None."""

    def convert_numpy_value(value: object) -> object:
        if not isinstance(value, np.generic | np.ndarray):
            raise TypeError(f"it holds a {type(value).__name__}")
        return value.tolist()

    try:
        return json.loads(json.dumps(about, default=convert_numpy_value), parse_constant=lambda name: None)
    except (TypeError, ValueError, RecursionError) as error:
        raise ModelFormatError(f"`about` may hold only text, numbers, lists and dicts ({error})") from None
