"""The base class of recurrent layers: the loop over time steps, and backpropagation through time."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.validation import validate_integer
from tautnet.ir.expression import Symbol, where
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.initializers import draw_orthogonal
from tautnet.layers.layer import Backward, Layer, Parameter

# backward_step(dh_output, dh_recurrent, dcell_state) returns the previous step's dcell_state. The gradient of the
# step's hidden state has two terms: dh_output from the layer's output, and dh_recurrent from the next step's hU.
type BackwardStep = Callable[[Tensor, Tensor, Tensor], Tensor]


class StepTensors(NamedTuple):
    """The tensors of one time step. Each broadcasts to (rows, units).

    `forward_step` may overwrite `xW` and `hU`, and `backward_step` stores their gradients in them.
    """

    xW: list[Tensor]  # the input's projection, for each gate
    hU: list[Tensor]  # the hidden state's projection; without `reset_after`, the tensors of xW, which hold xW + hU
    biases: list[Tensor]  # for each gate; with `reset_after`, those of xW and then those of hU
    h: Tensor  # the previous hidden state
    new_h: Tensor  # the output of `forward_step`
    mask: Tensor


@dataclass(frozen=True)
class Recurrent(Layer):
    """Maps rows of the shape (steps, features) to the last hidden state, or with `sequences` to that of every step."""

    units: int
    sequences: bool = False

    has_hidden_units = True
    gate_count: ClassVar[int]
    reset_after: ClassVar[bool] = False  # whether the cell needs xW and hU separately, each with its own bias

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", validate_integer("units", self.units))
        if not isinstance(self.sequences, bool):
            raise ArgumentError("sequences", f"must be True or False, but is {self.sequences!r}.")

    @abstractmethod
    def forward_step(self, ops: Ops, step: StepTensors, cell_state: Tensor) -> tuple[Tensor, BackwardStep]:
        """Compute `step.new_h`. Return the new cell state and this step's backward pass."""

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 2:
            requirement = "it needs rows of the shape (steps, features)"
            if len(shape) == 1:
                requirement += (
                    ". An earlier recurrent layer needs sequences=True (gru:8:sequences). "
                    "For one feature, use X[..., None]"
                )
            raise InputError(requirement)
        return (shape[0], self.units) if self.sequences else (self.units,)

    def parameters(self, shape: Shape) -> list[Parameter]:
        width = self.gate_count * self.units
        kernel_shape = (shape[-1], width)
        recurrent_shape = (self.units, width)
        return [
            Parameter("kernel", kernel_shape, "weight", fans=kernel_shape),
            Parameter("recurrent_kernel", recurrent_shape, "weight", fans=recurrent_shape, start=draw_orthogonal),
            Parameter("bias", (2, width) if self.reset_after else (width,), "bias"),
        ]

    def forward(self, ops: Ops, x: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Backward]:
        # Subscripts: r for rows, t for time steps, i for inputs, h for the hidden state, g for gates, u for units.
        row_count, step_count, _ = x.shape
        kernel, recurrent_kernel, bias = parameters
        W = self._split_gates(kernel)
        U = self._split_gates(recurrent_kernel)
        gates = range(self.gate_count)
        biases = [vector[gate] for vector in self._split_bias(bias) for gate in gates]

        xW = ops.product("rti,igu->rtgu", x, W)
        hU = ops.empty(xW.shape) if self.reset_after else xW
        h = ops.empty((row_count, step_count + 1, self.units))  # h[:, t] is the hidden state before step t
        one = ops.constant(1)
        zeros = ops.map(lambda: 0, out=h[:, 0])
        cell_state = zeros
        backward_steps = []
        for t in range(step_count):
            ops.product("rh,hgu->rgu", h[:, t], U, out=hU[:, t], accumulate=not self.reset_after)
            step = StepTensors(
                xW=[xW[:, t, gate] for gate in gates],
                hU=[hU[:, t, gate] for gate in gates],
                biases=biases,
                h=h[:, t],
                new_h=h[:, t + 1],
                mask=one if ops.mask is None else ops.mask[:, t],
            )
            cell_state, backward_step = self.forward_step(ops, step, cell_state)
            backward_steps.append(backward_step)
        a, split_gradient = self._select_output(ops, h[:, 1:], zeros)

        def backward(da: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            # No mask is needed: padding comes last and has dh_output = 0, so it passes no gradient to earlier steps.
            dh_outputs = split_gradient(da)
            dxW, dhU = xW, hU  # each backward step overwrites the projections with their gradients
            dh_recurrent = dcell_state = zeros
            for t in reversed(range(step_count)):
                dcell_state = backward_steps[t](dh_outputs[t], dh_recurrent, dcell_state)
                dh_recurrent = ops.product("rgu,hgu->rh", dhU[:, t], U)
            dx = ops.product("rtgu,igu->rti", dxW, W)
            dW = _compute_kernel_gradient(ops, x, dxW, kernel.shape)
            dU = _compute_kernel_gradient(ops, h[:, :-1], dhU, recurrent_kernel.shape)
            db = ops.empty(bias.shape)
            for dvector, dprojection in zip(self._split_bias(db), (dxW, dhU), strict=False):
                ops.map(identity, ops.sum(identity, dprojection, axis=(0, 1)), out=dvector)
            return dx, (dW, dU, db)

        return a, backward

    def _split_gates(self, tensor: Tensor) -> Tensor:
        """Return a view of `tensor` whose last axis is split into (gates, units)."""
        return tensor.windows(len(tensor.shape) - 1, self.units, self.units)

    def _split_bias(self, bias: Tensor) -> list[Tensor]:
        """Return the bias of xW, and with `reset_after` also that of hU, as views of the shape (gates, units)."""
        by_gate = self._split_gates(bias)
        return [by_gate[0], by_gate[1]] if self.reset_after else [by_gate]

    def _select_output(self, ops: Ops, h: Tensor, zeros: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Return the layer's output, and a function that splits its gradient into dh_output for each step."""
        step_count = h.shape[1]
        if self.sequences:
            return h, lambda da: [da[:, t] for t in range(step_count)]
        if ops.mask is None:
            return h[:, -1], lambda da: [zeros] * (step_count - 1) + [da]
        lengths = ops.sum(identity, ops.mask, axis=1)
        step_numbers = ops.constant(range(1, step_count + 1))
        last_h = ops.sum(_select_last_step, h, step_numbers[:, None], lengths[:, None], axis=1)
        return last_h, lambda da: [ops.map(_select_last_step, da, step_numbers[t], lengths) for t in range(step_count)]


def _select_last_step(value: Symbol, step_number: Symbol, length: Symbol) -> Symbol:
    return where(step_number == length, value, 0)


def _compute_kernel_gradient(ops: Ops, inputs: Tensor, dprojection: Tensor, kernel_shape: Shape) -> Tensor:
    # With i as the result's last axis, the product rearranges `inputs` rather than the much larger `dprojection`.
    transposed = ops.product("rti,rtgu->gui", inputs, dprojection)
    return ops.reshape(transposed.transpose(2, 0, 1), kernel_shape)
