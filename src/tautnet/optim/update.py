"""The update rule: from the loss's gradients to the next parameters, through penalties, clipping and the optimizer."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tautnet.ir.expression import Scalar, Symbol, minimum, sqrt
from tautnet.ir.graph import PENALTY
from tautnet.ir.ops import identity
from tautnet.ir.tensor import Binding, Tensor
from tautnet.ir.tracer import Tracer
from tautnet.layers.dropout import compute_dropout_scale
from tautnet.layers.spec import NetworkSpec
from tautnet.optim.optimizers import Optimizer
from tautnet.optim.penalties import compute_penalty, compute_penalty_derivative
lazy from tautnet.optim.muon import find_hidden_kernels, orthogonalize


class StepConfig(NamedTuple):
    """What is fixed when a step is traced. Jobs that differ only in `StepHyperparameters` share their graphs."""

    optimizer: Optimizer
    training: bool = True  # whether layers behave as in training
    uses_dropout: bool = False  # after every hidden dense or recurrent layer
    clips_gradient: bool = False
    reports_penalty: bool = False

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return tuple(f"coefficient_{index}" for index in range(self.optimizer.coefficient_count))

    @property
    def hyperparameter_names(self) -> tuple[str, ...]:
        """The names of the values that `StepHyperparameters.flatten` returns."""
        return (*StepHyperparameters._fields[:-1], "dropout_scale", *self.coefficient_names)


class StepHyperparameters(NamedTuple):
    """What may change from step to step. Each is a number, or an array that broadcasts to (epochs, steps)."""

    loss_scale: Any = 1.0  # the weight of each row in the batch's mean loss
    seed: Any = 0.0  # of the dropout masks, in [0, 1)
    l2: Any = 0.0
    l1: Any = 0.0
    weight_decay: Any = 0.0  # the fraction of each regularized parameter that a step removes
    clip_norm: Any = 0.0
    dropout_rate: Any = 0.0
    coefficients: Sequence[Any] = ()  # from `Optimizer.compute_coefficients`

    def flatten(self) -> tuple[Any, ...]:
        return *self[:-1], compute_dropout_scale(self.dropout_rate), *self.coefficients


class UpdateRule:
    """Traces the in-place update of `parameters` and of the optimizer's state."""

    def __init__(self, ops: Tracer, spec: NetworkSpec, config: StepConfig, parameters: Mapping[str, Tensor]) -> None:
        self._ops = ops
        self._spec = spec
        self._config = config
        self._parameters = parameters
        self._zero = ops.constant(0)
        self._l2 = ops.hyperparameter("l2")
        self._l1 = ops.hyperparameter("l1")
        self._weight_decay = ops.hyperparameter("weight_decay")
        self._coefficients = [ops.hyperparameter(name) for name in config.coefficient_names]
        self._muon_paths = find_hidden_kernels(spec) if config.optimizer.compute_direction else set()

    def apply(self, gradients: Iterable[tuple[str, Tensor]]) -> None:
        """Without clipping, each parameter is updated as its gradient is yielded, while that is still in cache."""
        if self._config.reports_penalty:
            self._report_penalty()
        if self._config.clips_gradient:
            gradients = list(gradients)
            clip_scale = self._compute_clip_scale(dict(gradients))
        else:
            clip_scale = self._ops.constant(1)
        for path, gradient in gradients:
            self._update_parameter(path, gradient, clip_scale)

    def _add_up(self, terms: Iterable[Tensor]) -> Tensor:
        return functools.reduce(lambda total, term: self._ops.map(operator.add, total, term), terms, self._zero)

    def _if_regularized(self, path: str, *strengths: Tensor) -> Sequence[Tensor]:
        """Zeros stand in for the strengths otherwise, so that weights and biases share one kernel."""
        return strengths if self._spec.parameters[path].regularized else [self._zero] * len(strengths)

    def _report_penalty(self) -> None:
        ops = self._ops
        total = self._add_up(
            ops.sum(compute_penalty, self._parameters[path], self._l2, self._l1)
            for path, parameter in self._spec.parameters.items()
            if parameter.regularized
        )
        ops.map(identity, total, out=ops.bind(Binding("result", PENALTY)))

    def _compute_clip_scale(self, gradients: Mapping[str, Tensor]) -> Tensor:
        """Return the factor that brings the norm of the whole gradient, penalties included, down to `clip_norm`."""
        ops = self._ops

        def square(g: Symbol, w: Symbol, l2: Symbol, l1: Symbol) -> Symbol:
            return (g + compute_penalty_derivative(w, l2, l1)) ** 2

        # A fixed order, last layer first, so that the rounding does not depend on how the layers are nested.
        paths = [path for leaf in reversed(self._spec.leaves) for path in leaf.parameters if path in gradients]
        squared_norm = self._add_up(
            ops.sum(square, gradients[path], self._parameters[path], *self._if_regularized(path, self._l2, self._l1))
            for path in paths
        )
        clip_norm = ops.hyperparameter("clip_norm")
        return ops.map(lambda squared_norm, limit: minimum(limit / sqrt(squared_norm), 1), squared_norm, clip_norm)

    def _update_parameter(self, path: str, gradient: Tensor, clip_scale: Tensor) -> None:
        ops = self._ops
        w = self._parameters[path]
        state = [ops.bind(Binding("optimizer_state", path, slot)) for slot in range(self._config.optimizer.state_count)]
        strengths = self._if_regularized(path, self._l2, self._l1, self._weight_decay)
        operands = (w, gradient, clip_scale, *strengths, *state, *self._coefficients)
        lr_multiplier = self._spec.parameters[path].lr_multiplier

        if path in self._muon_paths:
            direction, _ = ops.map_many(self._compute_direction, *operands, out=[None, state[0]])
            update = orthogonalize(ops, direction)
            lr = self._coefficients[-1]
            ops.map(lambda w, update, decay, lr: w - decay * w - lr * update, w, update, self._weight_decay, lr, out=w)
        elif lr_multiplier != 1:
            ops.map_many(self._take_scaled_step, ops.constant(lr_multiplier), *operands, out=[w, *state])
        else:
            ops.map_many(self._take_step, *operands, out=[w, *state])

    # The scalar formulas. `optimizer_inputs` are the parameter's optimizer state, and then the coefficients.

    def _take_step(
        self, w: Symbol, g: Symbol, clip_scale: Symbol, l2: Symbol, l1: Symbol, decay: Symbol, *optimizer_inputs: Symbol
    ) -> list[Scalar]:
        g = g + compute_penalty_derivative(w, l2, l1)
        if self._config.clips_gradient:
            g = g * clip_scale
        update, *new_state = self._config.optimizer.compute_update(g, *optimizer_inputs)
        return [w - decay * w - update, *new_state]

    def _take_scaled_step(self, lr_multiplier: Symbol, w: Symbol, *operands: Symbol) -> list[Scalar]:
        new_w, *new_state = self._take_step(w, *operands)
        return [w + lr_multiplier * (new_w - w), *new_state]

    def _compute_direction(
        self, w: Symbol, g: Symbol, clip_scale: Symbol, l2: Symbol, l1: Symbol, _: Symbol, *optimizer_inputs: Symbol
    ) -> Sequence[Scalar]:
        compute_direction = self._config.optimizer.compute_direction
        assert compute_direction is not None
        return compute_direction((g + compute_penalty_derivative(w, l2, l1)) * clip_scale, *optimizer_inputs)
