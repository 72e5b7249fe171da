"""The Keras script that builds a model's network, with its loss and penalties, and loads its weights."""

import math
from typing import NamedTuple

from tautnet.common.errors import InputError
from tautnet.data.targets import RegressionTarget
from tautnet.export.keras.layers import format_embedding, format_layer
from tautnet.layers.dropout import Dropout
from tautnet.layers.embedding import Embedding
from tautnet.layers.losses import HUBER_DELTA, LOSSES, MAX_LOG_RATE
from tautnet.layers.sequential import is_followed_by_dropout
from tautnet.model.model import Model


class KerasLoss(NamedTuple):
    expression: str
    output_layer: str = ""  # turns the network's output into its prediction
    definition: str = ""  # of a name that `expression` uses


_RATE = f"keras.ops.exp(keras.ops.minimum(z, {MAX_LOG_RATE}))"
_POISSON_DEVIANCE = f"""def deviance(y, z):
    y = keras.ops.reshape(y, keras.ops.shape(z))
    rate = {_RATE} * (1 + keras.ops.relu(z - {MAX_LOG_RATE}))
    return keras.ops.mean(rate - y * z + y * keras.ops.log(keras.ops.where(y > 0, y, 1)) - y, axis=-1)
"""
_LOSSES = {
    "squared": KerasLoss('"mse"'),
    "absolute": KerasLoss('"mae"'),
    "huber": KerasLoss(f"keras.losses.Huber({HUBER_DELTA})"),
    "poisson": KerasLoss("deviance", f"layers.Lambda(lambda z: {_RATE})", _POISSON_DEVIANCE),
    "binary_cross_entropy": KerasLoss(
        "keras.losses.BinaryCrossentropy(from_logits=True)", 'layers.Activation("sigmoid")'
    ),
    "cross_entropy": KerasLoss("keras.losses.SparseCategoricalCrossentropy(from_logits=True)", "layers.Softmax()"),
}
_OPTIMIZERS = {
    "sgd": "SGD({lr})",
    "momentum": "SGD({lr}, momentum={momentum})",
    "nesterov": "SGD({lr}, momentum={momentum}, nesterov=True)",
    "adagrad": "Adagrad({lr})",
    "rmsprop": "RMSprop({lr})",
    "adamw": "AdamW({lr})",
}
_REMEDY = "Export it to ONNX instead, which takes any model."


def generate_keras_script(model: Model, weights_path: str) -> str:
    if len(model.members) > 1:
        message = f"Keras needs a single network, but this model is an ensemble of {len(model.members)}."
        raise InputError(message, remedy=_REMEDY)
    config = model.config
    loss = model.network.loss
    if loss.name not in _LOSSES or LOSSES[loss.name] != loss:
        raise InputError(f"Keras does not have the loss {loss.name!r}.", remedy=_REMEDY)
    keras_loss = _LOSSES[loss.name]

    lines = ["import keras", "import numpy as np", "from keras import layers", ""]
    if config.dtype == "float64":
        lines += ['keras.config.set_floatx("float64")', 'keras.config.set_dtype_policy("float64")']
    if keras_loss.definition:
        lines.append(keras_loss.definition)
    lines.append(f"penalty = keras.regularizers.L1L2(l1={config.l1}, l2={config.l2})")
    lines += _format_network(model)
    lines.append(f"model.set_weights(list(np.load({weights_path!a}).values()))")
    lines += _format_compile_call(model, keras_loss)
    lines += _format_predictor(model, keras_loss)
    return "\n".join(lines) + "\n"


def _format_network(model: Model) -> list[str]:
    spec = model.members[0].spec
    layers = spec.network.layers
    statements = []
    expressions = []
    for index, (layer, input_shape) in enumerate(
        zip(layers, spec.network.infer_shapes(spec.input_shape), strict=False)
    ):
        if type(layer) is Embedding:
            statements += format_embedding(layer, input_shape[0], f"embedding{index}")
            expressions.append(f"embedding{index}")
            continue
        try:
            expressions += format_layer(layer, input_shape)
        except InputError as error:
            raise InputError(f"The layer {layer} cannot be exported: {error}.", remedy=_REMEDY) from None
        if model.config.dropout and index < len(layers) - 1 and is_followed_by_dropout(layer):
            expressions += format_layer(Dropout(model.config.dropout), input_shape)

    if model.coding.encoding is not None or model.coding.scaler is not None:
        statements.append("# The input is the data as tautnet scales and encodes it: tn.load(path).encode(data)")
    keras_shape: tuple[int | None, ...] = spec.input_shape
    if spec.supports_variable_length:
        statements.append("# Sequences may have any length. Keras does not read NaN as padding: batch them by length.")
        keras_shape = (None, spec.input_shape[1])
    expressions.insert(0, f"keras.Input({keras_shape})")
    return [*statements, "model = keras.Sequential([", *(f"    {expression}," for expression in expressions), "])"]


def _format_compile_call(model: Model, keras_loss: KerasLoss) -> list[str]:
    config = model.config
    optimizer = _OPTIMIZERS.get(config.optimizer, "Adam({lr})")
    optimizer = optimizer.format(lr=config.resolve_default("lr"), momentum=config.momentum)
    lines = ["model.compile(", f"    keras.optimizers.{optimizer},", f"    loss={keras_loss.expression},"]
    # Keras averages over a row's outputs where tautnet sums, and its squared error has no factor ½.
    output_count = math.prod(model.members[0].spec.signature.target_shape)
    loss_weight = output_count / (2 if model.network.loss.name == "squared" else 1)
    if loss_weight != 1:
        lines.append(f"    loss_weights={loss_weight},  # makes Keras's mean over outputs the same cost")
    return [*lines, ")"]


def _format_predictor(model: Model, keras_loss: KerasLoss) -> list[str]:
    """The output layers are in a second model: given probabilities, Keras's loss would clip them."""
    target = model.coding.target
    lines = []
    output_layers = [keras_loss.output_layer] if keras_loss.output_layer else []
    if target.labels is not None:
        lines.append(f"classes = {target.labels.tolist()!a}  # the model's targets are indices into this list")
    if isinstance(target, RegressionTarget) and target.scale is not None and target.center is not None:
        lines.append(f"centre, spread = {target.center.tolist()}, {target.scale.tolist()}")
        lines.append("# The model's targets are (y - centre) / spread.")
        output_layers.append("layers.Rescaling(spread, centre)")
    if model.postprocessor.bounds is not None:
        low, high = (f"float('{bound}')" if math.isinf(bound) else bound for bound in model.postprocessor.bounds)
        output_layers.append(f"layers.Lambda(lambda y: keras.ops.clip(y, {low}, {high}))")
    if model.config.class_weight is not None:
        lines.append("# It was trained with class weights. In Keras those are an argument of fit.")
    predictor = f"keras.Sequential([{', '.join(['model', *output_layers])}])" if output_layers else "model"
    outputs = "predictions" if target.is_regression else "probabilities"
    return [*lines, f"predictor = {predictor}  # predictor.predict(X) gives the {outputs}"]
