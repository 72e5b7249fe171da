"""Reference implementations of the layers in JAX, with Keras's definitions. JAX derives the gradients."""

import jax
import jax.numpy as jnp
from jax import lax

import tautnet as tn

_ACTIVATIONS = {"identity": lambda z: z, "tanh": jnp.tanh, "relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid}


def _expand_to_spatial_axes(value, x):
    return value if isinstance(value, tuple) else (value,) * (x.ndim - 2)


def _reduce_windows(layer, x, initial_value, combine):
    size = (1, *_expand_to_spatial_axes(layer.size, x), 1)
    stride = (1, *_expand_to_spatial_axes(layer.stride, x), 1)
    return lax.reduce_window(x, initial_value, combine, size, stride, layer.padding.upper())


def _apply_recurrent(layer, x, W, U, b):
    def run_step(state, x):
        h, c = state
        if isinstance(layer, tn.RNN):
            h = _ACTIVATIONS[layer.activation.name](x @ W + h @ U + b)
        elif isinstance(layer, tn.GRU):
            xz, xr, xn = jnp.split(x @ W + b[0], 3, axis=1)
            hz, hr, hn = jnp.split(h @ U + b[1], 3, axis=1)
            z = jax.nn.sigmoid(xz + hz)
            h = z * h + (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        else:
            i, f, g, o = jnp.split(x @ W + h @ U + b, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((len(x), layer.units), x.dtype)
    (last_state, _), all_states = lax.scan(run_step, (zeros, zeros), x.swapaxes(0, 1))
    return all_states.swapaxes(0, 1) if layer.sequences else last_state


def _compute_preactivation(layer, x, parameters, training):
    spatial_axes = tuple(range(1, x.ndim - 1))
    match layer, *parameters:
        case tn.Dense(), W, b:
            return x @ W + b
        case tn.Conv1D() | tn.Conv2D(), W, b:
            axes = ("NHC", "HIO", "NHC") if x.ndim == 3 else ("NHWC", "HWIO", "NHWC")
            stride = _expand_to_spatial_axes(layer.stride, x)
            return lax.conv_general_dilated(x, W, stride, layer.padding, dimension_numbers=axes) + b
        case [tn.MaxPool()]:
            return _reduce_windows(layer, x, -jnp.inf, lax.max)
        case [tn.AveragePool()]:
            return _reduce_windows(layer, x, 0.0, lax.add) / _reduce_windows(layer, jnp.ones_like(x), 0.0, lax.add)
        case [tn.GlobalMaxPool()]:
            return x.max(spatial_axes)
        case [tn.GlobalAveragePool()]:
            return x.mean(spatial_axes)
        case [tn.Flatten()]:
            return x.reshape(len(x), -1)
        case tn.BatchNorm(), gamma, beta, mean, variance:
            if training:
                mean = x.mean((0, *spatial_axes))
                variance = x.var((0, *spatial_axes))
            return gamma * (x - mean) * lax.rsqrt(variance + layer.epsilon) + beta
        case tn.RBF(), centers, log_widths:
            return jnp.exp(-((x[:, :, None] - centers) ** 2).sum(1) / (2 * jnp.exp(log_widths) ** 2))
    raise NotImplementedError(layer)


def apply_network(spec, arrays, x, training=False):
    """Return the last layer's output. `arrays` are the parameters by path."""
    for leaf in spec.leaves:
        layer = leaf.layer
        parameters = [arrays[path] for path in leaf.parameters]
        if isinstance(layer, tn.RNN | tn.GRU | tn.LSTM):
            x = _apply_recurrent(layer, x, *parameters)
            continue
        x = _compute_preactivation(layer, x, parameters, training)
        if hasattr(layer, "activation"):
            x = _ACTIVATIONS[layer.activation.name](x)
    return x
