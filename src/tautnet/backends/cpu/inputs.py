"""The last check before native code: a dataset's arrays must be exactly what the kernels assume."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from tautnet.backends.cpu.abi import ContextField
from tautnet.backends.cpu.allocation import get_address
from tautnet.backends.dataset import FLOAT_DTYPES, Dataset, SparseMatrix
from tautnet.common.errors import InputError
from tautnet.ir.graph import Signature
from tautnet.ir.tensor import Shape

type Addresses = dict[ContextField, int]


def _get_validated_address(name: str, array: NDArray[Any], dtype: DTypeLike, shape: Shape) -> int:
    if array.shape != shape:
        raise InputError(f"{name} has the shape {array.shape}, but the network needs {shape}.")
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(
            f"{name} must be a contiguous array of {dtype}, but is {array.dtype}, strides {array.strides}."
        )
    return get_address(array)


def get_feature_addresses(dataset: Dataset, signature: Signature) -> Addresses:
    """Return the addresses of the features. Dense ones may be float32 or float64, since `GatherRows` converts."""
    x = dataset.features
    shape = (x.shape[0], *signature.input_shape)
    if not isinstance(x, SparseMatrix):
        dtype = FLOAT_DTYPES[x.itemsize == 8]
        if x.flags.fnc and x.ndim == 2 and x.shape == shape:
            address = _get_validated_address("X", x.T, dtype, shape[::-1])
            return {ContextField.FEATURES: address, ContextField.TOTAL_ROW_COUNT: len(x)}
        return {ContextField.FEATURES: _get_validated_address("X", x, dtype, shape)}
    if x.shape != shape:
        raise InputError(f"X has the shape {x.shape}, but the network needs {shape}.")
    return {
        ContextField.FEATURES: _get_validated_address("X.data", x.data, signature.dtype, (len(x.data),)),
        ContextField.SPARSE_INDICES: _get_validated_address("X.indices", x.indices, "int32", (len(x.data),)),
        ContextField.SPARSE_INDPTR: _get_validated_address("X.indptr", x.indptr, "int64", (len(dataset) + 1,)),
    }


def get_labeled_addresses(dataset: Dataset, signature: Signature) -> Addresses:
    """Return the addresses of the features, the targets and any sample weights."""
    addresses = get_feature_addresses(dataset, signature)
    if dataset.targets is None:
        raise InputError("A loss needs targets.")
    target_shape = (len(dataset), *signature.target_shape)
    addresses[ContextField.TARGETS] = _get_validated_address("y", dataset.targets, signature.dtype, target_shape)
    if dataset.sample_weight is not None:
        addresses[ContextField.SAMPLE_WEIGHT] = _get_validated_address(
            "sample_weight", dataset.sample_weight, signature.dtype, (len(dataset),)
        )
    return addresses
