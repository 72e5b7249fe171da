"""The base class of layers, and the description of their parameters."""

import copy
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor

# From the gradient of the output to the gradients of the input and of each parameter (None if it is not trainable).
type Backward = Callable[[Tensor], tuple[Tensor, Sequence[Tensor | None]]]
type InitialValues = Callable[[np.random.Generator, Shape], NDArray[np.float64]]

DATA_DEPENDENT: Final = "data_dependent"  # as `Parameter.start`: the values come from `Layer.initialize_from_data`


class Parameter:
    """The description of one array of a layer.

    `role` selects the initializer's rule: a "weight" is drawn at random and a "bias" is constant, unless `start`
    gives a constant, a function or `DATA_DEPENDENT`. By default, only trainable weights are `regularized`.
    """

    __slots__ = ("fans", "lr_multiplier", "name", "regularized", "role", "shape", "start", "trainable")

    def __init__(
        self,
        name: str,
        shape: Shape,
        role: Literal["weight", "bias"] = "weight",
        *,
        fans: tuple[int, int] = (1, 1),
        start: float | InitialValues | Literal["data_dependent"] | None = None,
        trainable: bool = True,
        regularized: bool | None = None,
        lr_multiplier: float = 1.0,
    ) -> None:
        if role not in ("weight", "bias"):
            raise InputError(
                f"The role of the parameter {name!r} must be 'weight' or 'bias', but is {role!r}. "
                "For an array that the optimizer must not update, use trainable=False."
            )
        self.name = name
        self.shape = shape
        self.role = role
        self.fans = fans  # fan-in and fan-out
        self.start = start
        self.trainable = trainable
        self.regularized = trainable and role == "weight" if regularized is None else regularized
        self.lr_multiplier = lr_multiplier

    def with_prefix(self, prefix: str) -> Parameter:
        """Return the parameter as its layer's parent names it."""
        renamed = copy.copy(self)
        renamed.name = f"{prefix}.{self.name}"
        return renamed

    def __repr__(self) -> str:
        return f"Parameter({self.name!r}, {self.shape}, trainable={self.trainable}, regularized={self.regularized})"


class Layer(ABC):
    """An immutable description of a layer, without parameter values.

    A `shape` argument is that of one input row. Tensors have the batch as an additional first axis.
    """

    # Set by a layer whose rows affect each other in training, so that a batch cannot be split into blocks.
    uses_batch_statistics = False
    # Cleared by a layer whose parameters fit only one sequence length.
    supports_variable_length = True
    # Set by a layer whose output the `dropout` keyword of training applies to, unless it is the last.
    has_hidden_units = False

    def __str__(self) -> str:
        """Return the constructor call, without the arguments that have their default values."""
        if not dataclasses.is_dataclass(self):
            return type(self).__name__
        arguments: list[str] = []
        for position, (name, argument) in enumerate(inspect.signature(type(self)).parameters.items()):
            value = repr(getattr(self, name))
            is_always_shown = argument.default is argument.empty or name == "size"
            # A default of None, as for a pooling layer's stride, stands for the size.
            default = getattr(self, "size", None) if argument.default is None else argument.default
            if is_always_shown or value != repr(default):
                is_positional = position == len(arguments) and (is_always_shown or name == "activation")
                arguments.append(value if is_positional else f"{name}={value}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def children(self) -> tuple[Layer, ...]:
        """The layers that this one applies, in turn, to its input. See `layers.sequential`."""
        return ()

    def output_shape(self, shape: Shape) -> Shape:
        """Return the shape of one output row. If `shape` does not fit, raise InputError with the required shape."""
        return shape

    def parameters(self, shape: Shape) -> list[Parameter]:
        """Return the parameters in Keras's order and layout, including those of any children."""
        return []

    def initialize_from_data(self, inputs: NDArray[Any], random: np.random.Generator) -> list[NDArray[Any]]:
        """Return the values of the `DATA_DEPENDENT` parameters, given this layer's inputs for some training rows."""
        raise NotImplementedError

    def compute_mask(self, mask: Tensor) -> Tensor:
        """Return the sequence mask of the output, given that of the input (see `Ops.mask`)."""
        return mask

    @abstractmethod
    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        """Return the output, and the function that back-propagates its gradient."""
