"""Learned embeddings of high-cardinality categorical columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.errors import InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.layer import Backward, Layer, Parameter


@dataclass(frozen=True)
class Embedding(Layer):
    """Replaces each category code with a learned vector of length `size`.

    The codes are the last `len(cardinalities)` features. The features before them pass through unchanged.
    """

    cardinalities: tuple[int, ...]
    size: int = 8

    def __post_init__(self) -> None:
        cardinalities = tuple(validate_integer("cardinalities", cardinality) for cardinality in self.cardinalities)
        object.__setattr__(self, "cardinalities", cardinalities)
        object.__setattr__(self, "size", validate_integer("size", self.size))

    def output_shape(self, shape: Shape) -> Shape:
        code_count = len(self.cardinalities)
        if len(shape) != 1 or shape[0] < code_count:
            raise InputError(f"it needs rows of the shape (features,), with at least {code_count} features")
        return (shape[0] - code_count + code_count * self.size,)

    def parameters(self, shape: Shape) -> list[Parameter]:
        # Initialized to zero, so that a category that never occurs in training has no effect.
        return [
            Parameter(f"table_{index}", (cardinality, self.size), "weight", start=0.0)
            for index, cardinality in enumerate(self.cardinalities)
        ]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        # Subscripts: r for rows, c for categories, e for the elements of an embedding.
        numeric_count = x.shape[1] - len(self.cardinalities)
        a = ops.empty((x.shape[0], *self.output_shape(x.shape[1:])))
        if numeric_count:
            ops.map(identity, x[:, :numeric_count], out=a[:, :numeric_count])
        one_hots = [
            ops.one_hot(x[:, column_index], cardinality)
            for column_index, cardinality in enumerate(self.cardinalities, numeric_count)
        ]
        output_slices = [slice(start, start + self.size) for start in range(numeric_count, a.shape[1], self.size)]
        for one_hot, table, output_slice in zip(one_hots, parameters, output_slices, strict=True):
            ops.map(identity, ops.product("rc,ce->re", one_hot, table), out=a[:, output_slice])

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            dx = ops.map(lambda: 0, out=ops.empty(x.shape))  # the codes have no gradient
            if numeric_count:
                ops.map(identity, da[:, :numeric_count], out=dx[:, :numeric_count])
            dtables = [
                ops.product("rc,re->ce", one_hot, da[:, output_slice])
                for one_hot, output_slice in zip(one_hots, output_slices, strict=True)
            ]
            return dx, dtables

        return a, backward
