"""The graphs of a network: its prediction, its loss, and a training step."""

import functools
import operator
from collections.abc import Iterator, Mapping

from tautnet.backends.dataset import InputFormat
from tautnet.ir.expression import where
from tautnet.ir.graph import FEATURES, LOSS, LOSS_SCALE, PREDICTION, SAMPLE_WEIGHT, TARGETS, Graph
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Binding, Tensor
from tautnet.ir.tracer import Tracer
from tautnet.layers.objective import compute_loss_and_gradient, compute_prediction
from tautnet.layers.sequential import Tape
from tautnet.layers.spec import NetworkSpec
from tautnet.optim.update import StepConfig, UpdateRule

_cache_graph = functools.lru_cache(maxsize=64)


def compute_sequence_mask(ops: Ops, x: Tensor) -> Tensor:
    """Return (rows, steps, 1): 0 for a padded step, which holds NaN, and otherwise 1."""
    return ops.map(lambda first_channel: first_channel == first_channel, x[..., :1])


def zero_padded_steps(ops: Ops, x: Tensor, mask: Tensor) -> Tensor:
    return ops.map(lambda x, mask: where(mask, x, 0), x, mask)


def _trace_forward(
    ops: Tracer, spec: NetworkSpec, input_format: InputFormat, parameters: Mapping[str, Tensor]
) -> tuple[Tensor, Tape]:
    x = ops.input(FEATURES, spec.input_shape, input_format.sparse)
    if input_format.padded:
        ops.mask = compute_sequence_mask(ops, x)
        x = zero_padded_steps(ops, x, ops.mask)
    return spec.network.forward(ops, x, list(parameters.values()))


def _trace_loss(ops: Tracer, spec: NetworkSpec, z: Tensor, is_weighted: bool) -> Tensor:
    """Report the rows' scaled loss, and return its gradient with respect to the last layer's output `z`."""
    y = ops.input(TARGETS, spec.signature.target_shape)
    scale = ops.hyperparameter(LOSS_SCALE)
    if is_weighted:
        scale = ops.map(operator.mul, scale, ops.input(SAMPLE_WEIGHT, (1,) * (len(z.shape) - 1)))
    if ops.mask is not None:
        scale = ops.map(operator.mul, scale, ops.mask)
    loss, gradient = compute_loss_and_gradient(ops, spec.network.loss, z, y, scale)
    ops.map(identity, loss, out=ops.bind(Binding("result", LOSS)))
    return gradient


@_cache_graph
def get_prediction_graph(spec: NetworkSpec, input_format: InputFormat, raw: bool) -> Graph:
    """With `raw`, the output is the last layer's, before the loss's softmax, sigmoid or exponential."""
    ops = Tracer(spec.signature)
    z, _ = _trace_forward(ops, spec, input_format, ops.bind_parameters())
    ops.output(PREDICTION, z if raw else compute_prediction(ops, spec.network.loss, z))
    return ops.finish()


@_cache_graph
def get_loss_graph(spec: NetworkSpec, input_format: InputFormat, is_weighted: bool) -> Graph:
    ops = Tracer(spec.signature, (LOSS_SCALE,))
    z, _ = _trace_forward(ops, spec, input_format, ops.bind_parameters())
    _trace_loss(ops, spec, z, is_weighted)
    return ops.finish()


class TrainStepGraphs:
    """Implements `backends.base.StepGraphs`."""

    def __init__(self, spec: NetworkSpec, config: StepConfig, input_format: InputFormat, is_weighted: bool) -> None:
        self.signature = spec.signature
        self.hyperparameter_names = config.hyperparameter_names
        self.optimizer_slot_count = config.optimizer.state_count
        self.needs_whole_batch = config.training and any(leaf.layer.uses_batch_statistics for leaf in spec.leaves)
        self._spec = spec
        self._config = config
        self._input_format = input_format
        self._is_weighted = is_weighted

    def _create_tracer(self) -> Tracer:
        return Tracer(
            self.signature,
            self.hyperparameter_names,
            training=self._config.training,
            uses_dropout=self._config.uses_dropout,
        )

    def _trace_gradients(self, ops: Tracer, parameters: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        """Trace the forward pass now, and each layer's backward pass when its gradients are asked for."""
        z, tape = _trace_forward(ops, self._spec, self._input_format, parameters)
        dz = _trace_loss(ops, self._spec, z, self._is_weighted)
        paths = list(parameters)
        is_trainable = [parameter.trainable for parameter in self._spec.parameters.values()]
        return ((paths[index], gradient) for index, gradient in tape.iter_gradients(dz) if is_trainable[index])

    @functools.cached_property
    def step(self) -> Graph:
        ops = self._create_tracer()
        parameters = ops.bind_parameters()
        gradients = self._trace_gradients(ops, parameters)
        UpdateRule(ops, self._spec, self._config, parameters).apply(gradients)
        return ops.finish()

    @functools.cached_property
    def gradient(self) -> Graph:
        ops = self._create_tracer()
        for path, gradient in self._trace_gradients(ops, ops.bind_parameters()):
            ops.output(path, gradient)
        return ops.finish()

    @functools.cached_property
    def update(self) -> Graph:
        ops = self._create_tracer()
        gradients = [(path, ops.bind(Binding("gradient", path))) for path in self.gradient.output_names]
        UpdateRule(ops, self._spec, self._config, ops.bind_parameters()).apply(gradients)
        return ops.finish()


get_step_graphs = _cache_graph(TrainStepGraphs)
