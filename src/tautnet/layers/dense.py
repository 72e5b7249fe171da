"""The fully connected layer, and the equations of backpropagation."""

from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.common.errors import InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.activations import Activation, get_activation
from tautnet.layers.layer import Backward, Layer, Parameter


@dataclass(frozen=True, init=False)
class Dense(Layer):
    """A fully connected layer: a = f(z), where z = xW + b. On a sequence, it is applied to each step."""

    units: int
    activation: Activation

    has_hidden_units = True

    def __init__(self, units: int, activation: Activation | str = "identity") -> None:
        object.__setattr__(self, "units", validate_integer("units", units))
        object.__setattr__(self, "activation", get_activation(activation))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) not in (1, 2):
            raise InputError("it needs rows of the shape (features,) or (steps, features). Put Flatten before it")
        return (*shape[:-1], self.units)

    def parameters(self, shape: Shape) -> list[Parameter]:
        kernel_shape = (shape[-1], self.units)
        return [
            Parameter("kernel", kernel_shape, "weight", fans=kernel_shape),
            Parameter("bias", (self.units,), "bias"),
        ]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        # Subscripts: r for rows (rt for rows and time steps), i for inputs, o for outputs.
        r = "r" if len(x.shape) == 2 else "rt"
        W, b = parameters
        f = self.activation

        # z = xW + b is never stored: both passes add b where they need z.
        xW = ops.product(f"{r}i,io->{r}o", x, W)
        a = ops.map(lambda xW, b: f.value(xW + b), xW, b)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            # dv stands for ∂C/∂v, the gradient of the objective C with respect to v.
            delta = ops.map(lambda da, xW, b, a: da * f.slope(xW + b, a), da, xW, b, a)  # δ = da ⊙ f′(z)
            dx = ops.product(f"{r}o,io->{r}i", delta, W)  # δ Wᵀ
            dW = ops.product(f"{r}i,{r}o->io", x, delta)  # xᵀ δ
            db = ops.sum(identity, delta, axis=tuple(range(len(r))))  # Σ δ over the rows
            return dx, (dW, db)

        return a, backward
