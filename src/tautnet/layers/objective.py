"""From the last layer's output z to a prediction, or to the loss and its gradient."""

from tautnet.ir.expression import Symbol, exp, log, where
from tautnet.ir.ops import Ops, identity
from tautnet.ir.tensor import Tensor
from tautnet.layers.losses import Loss


def compute_prediction(ops: Ops, loss: Loss, z: Tensor) -> Tensor:
    """Return the softmax of `z` for classes, and otherwise the loss's inverse link of `z`."""
    if loss.target_kind != "classes":
        return ops.map(loss.inverse_link, z)
    _, exp_z, normalizer = _compute_softmax_terms(ops, z)
    return ops.map(lambda exp_z, normalizer: exp_z * normalizer, exp_z, normalizer)


def compute_loss_and_gradient(ops: Ops, loss: Loss, z: Tensor, y: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return Σ weight · loss over the batch, and its gradient with respect to `z`.

    `y` has the shape of `z`. For classes it holds class indices, and its last axis has length 1.
    """
    if loss.target_kind == "classes":
        return _compute_softmax_loss_and_gradient(ops, loss, z, y, weight)
    total_loss = ops.sum(lambda z, y, weight: weight * loss.value(z, y), z, y, weight)
    dz = ops.map(lambda z, y, weight: weight * loss.derivative(z, y), z, y, weight)
    return total_loss, dz


def _compute_softmax_loss_and_gradient(
    ops: Ops, loss: Loss, z: Tensor, y: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    def compute_row_loss(z_true: Symbol, z_max: Symbol, normalizer: Symbol, y: Symbol, weight: Symbol) -> Symbol:
        log_probability = z_true - z_max + log(normalizer)
        return weight * loss.value(log_probability, y)

    def compute_dz(exp_z: Symbol, normalizer: Symbol, y: Symbol, class_index: Symbol, weight: Symbol) -> Symbol:
        probability = exp_z * normalizer
        return weight * loss.derivative(probability, y == class_index)

    class_indices = ops.constant(range(z.shape[-1]))
    z_max, exp_z, normalizer = _compute_softmax_terms(ops, z)
    z_true = ops.sum(lambda z, y, class_index: where(y == class_index, z, 0), z, y, class_indices, axis=-1)
    total_loss = ops.sum(compute_row_loss, z_true[..., None], z_max, normalizer, y, weight)
    dz = ops.map(compute_dz, exp_z, normalizer, y, class_indices, weight)
    return total_loss, dz


def _compute_softmax_terms(ops: Ops, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's maximum of `z`, exp(z − maximum), which cannot overflow, and the reciprocal of its sum."""
    z_max = ops.max(identity, z, axis=-1)[..., None]
    exp_z = ops.map(lambda z, z_max: exp(z - z_max), z, z_max)
    total = ops.sum(identity, exp_z, axis=-1)
    normalizer = ops.map(lambda total: 1 / total, total)[..., None]
    return z_max, exp_z, normalizer
