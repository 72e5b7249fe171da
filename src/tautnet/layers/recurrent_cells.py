"""The recurrent cells: the forward and backward pass of one time step. Gates are in Keras's order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tautnet.ir.expression import Symbol, tanh, where
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Shape, Tensor
from tautnet.layers.activations import ACTIVATIONS, Activation, get_activation, sigmoid
from tautnet.layers.layer import Parameter
from tautnet.layers.recurrent import BackwardStep, Recurrent, StepTensors


@dataclass(frozen=True, init=False)
class RNN(Recurrent):
    """The Elman network: h = f(xW + hU + b)."""

    activation: Activation = ACTIVATIONS["tanh"]

    gate_count = 1

    def __init__(self, units: int, activation: Activation | str = "tanh", sequences: bool = False) -> None:
        super().__init__(units, sequences)
        object.__setattr__(self, "activation", get_activation(activation))

    def forward_step(self, ops: Ops, step: StepTensors, cell_state: Tensor) -> tuple[Tensor, BackwardStep]:
        f = self.activation
        [z] = step.xW

        def compute_state(projection: Symbol, b: Symbol, mask: Symbol) -> Sequence[Symbol]:
            z = where(mask, projection + b, 0)  # an unbounded activation could overflow in long padding
            return z, f.value(z)

        def compute_gradient(dh_output: Symbol, dh_recurrent: Symbol, z: Symbol, h: Symbol) -> Symbol:
            return (dh_output + dh_recurrent) * f.slope(z, h)

        ops.map_many(compute_state, z, *step.biases, step.mask, out=[z, step.new_h])

        def backward_step(dh_output: Tensor, dh_recurrent: Tensor, dcell_state: Tensor) -> Tensor:
            ops.map(compute_gradient, dh_output, dh_recurrent, z, step.new_h, out=z)
            return dcell_state

        return cell_state, backward_step


class GRU(Recurrent):
    """The gated recurrent unit. The reset gate is applied after the product hU, as in Keras and PyTorch."""

    gate_count = 3
    reset_after = True

    def forward_step(self, ops: Ops, step: StepTensors, cell_state: Tensor) -> tuple[Tensor, BackwardStep]:
        # As in PyTorch's equations: z is the update gate, r the reset gate, and n the candidate state.
        def compute_state(h: Symbol, *projections_and_biases: Symbol) -> Sequence[Symbol]:
            xW_z, xW_r, xW_n, hU_z, hU_r, hU_n = _add_biases(projections_and_biases)
            z = sigmoid(xW_z + hU_z)
            r = sigmoid(xW_r + hU_r)
            n = tanh(xW_n + r * hU_n)
            new_h = n + z * (h - n)
            return z, r, n, hU_n, new_h

        def compute_gradients(
            h: Symbol, z: Symbol, r: Symbol, n: Symbol, hU_n: Symbol, *dh_terms: Symbol
        ) -> Sequence[Symbol]:
            dh_output, dh_recurrent, dh_direct = dh_terms
            dh = dh_output + dh_recurrent + dh_direct
            # Each delta is the gradient with respect to the gate's pre-activation.
            delta_z = dh * (h - n) * z * (1 - z)
            delta_n = dh * (1 - z) * (1 - n * n)
            delta_r = delta_n * hU_n * r * (1 - r)
            dxW = (delta_z, delta_r, delta_n)
            dhU = (delta_z, delta_r, delta_n * r)
            return *dxW, *dhU, dh * z

        projections = [*step.xW, *step.hU]
        saved = [*step.xW, step.hU[2]]  # z, r, n and hU_n
        ops.map_many(compute_state, step.h, *projections, *step.biases, out=[*saved, step.new_h])

        def backward_step(dh_output: Tensor, dh_recurrent: Tensor, dh_direct: Tensor) -> Tensor:
            # A GRU has no cell state. In its place goes the gradient that reaches the previous h without passing U.
            *_, previous_dh_direct = ops.map_many(
                compute_gradients, step.h, *saved, dh_output, dh_recurrent, dh_direct, out=projections
            )
            return previous_dh_direct

        return cell_state, backward_step


class LSTM(Recurrent):
    """Long short-term memory: a cell state with input, forget and output gates."""

    gate_count = 4

    def parameters(self, shape: Shape) -> list[Parameter]:
        *kernels, bias = super().parameters(shape)
        return [*kernels, Parameter(bias.name, bias.shape, "bias", start=_make_unit_forget_bias)]

    def forward_step(self, ops: Ops, step: StepTensors, cell_state: Tensor) -> tuple[Tensor, BackwardStep]:
        # As in PyTorch's equations: i, f and o are the gates, g is the candidate, and c the previous cell state.
        def compute_state(c: Symbol, *projections_and_biases: Symbol) -> Sequence[Symbol]:
            z_i, z_f, z_g, z_o = _add_biases(projections_and_biases)
            i = sigmoid(z_i)
            f = sigmoid(z_f)
            g = tanh(z_g)
            o = sigmoid(z_o)
            new_c = f * c + i * g
            new_h = o * tanh(new_c)
            return i, f, g, o, new_h, new_c, tanh(new_c)

        def compute_gradients(
            c: Symbol, tanh_new_c: Symbol, i: Symbol, f: Symbol, g: Symbol, o: Symbol, *gradients: Symbol
        ) -> Sequence[Symbol]:
            dh_output, dh_recurrent, dcell_state = gradients
            dh = dh_output + dh_recurrent
            dnew_c = dcell_state + dh * o * (1 - tanh_new_c * tanh_new_c)
            dz_i = dnew_c * g * i * (1 - i)
            dz_f = dnew_c * c * f * (1 - f)
            dz_g = dnew_c * i * (1 - g * g)
            dz_o = dh * tanh_new_c * o * (1 - o)
            dc = dnew_c * f
            return dz_i, dz_f, dz_g, dz_o, dc

        gates = step.xW  # overwritten with i, f, g and o
        *_, new_cell_state, tanh_new_c = ops.map_many(
            compute_state, cell_state, *step.xW, *step.biases, out=[*gates, step.new_h]
        )

        def backward_step(dh_output: Tensor, dh_recurrent: Tensor, dcell_state: Tensor) -> Tensor:
            *_, previous_dcell_state = ops.map_many(
                compute_gradients, cell_state, tanh_new_c, *gates, dh_output, dh_recurrent, dcell_state, out=step.xW
            )
            return previous_dcell_state

        return new_cell_state, backward_step


def _add_biases(projections_and_biases: Sequence[Symbol]) -> list[Symbol]:
    """Add the second half of the operands, the biases, to the first half."""
    count = len(projections_and_biases) // 2
    projections = projections_and_biases[:count]
    biases = projections_and_biases[count:]
    return [projection + bias for projection, bias in zip(projections, biases, strict=True)]


def _make_unit_forget_bias(rng: np.random.Generator, shape: Shape) -> NDArray[np.float64]:
    """Return a bias of 1 for the forget gate and 0 for the rest, so that gradients reach early steps from the start."""
    return np.repeat([0.0, 1.0, 0.0, 0.0], shape[0] // 4)
