"""The layer that reshapes an image or a sequence to a feature vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.errors import InputError
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.layer import Backward, Layer


@dataclass(frozen=True)
class Flatten(Layer):
    """Reshapes each row to one axis, in row-major order, as NumPy and Keras do."""

    supports_variable_length = False

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def compute_mask(self, mask: Tensor) -> Tensor:
        raise InputError(
            "Flatten needs sequences of one length, but their lengths differ.",
            remedy="Replace it with a recurrent layer, GlobalMaxPool or GlobalAveragePool.",
        )

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        a = ops.reshape(x, (x.shape[0], *self.output_shape(x.shape[1:])))

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            return ops.reshape(da, x.shape), ()

        return a, backward
