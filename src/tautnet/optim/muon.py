"""Muon: the update of a matrix, with its singular values moved towards 1 so that all directions learn at one rate."""

import operator

from tautnet.ir.expression import Symbol, sqrt
from tautnet.ir.ops import Ops
from tautnet.ir.tensor import Tensor
from tautnet.layers.spec import NetworkSpec

# Each iteration maps a singular value s to a·s + b·s³ + c·s⁵. These two map all of [0.05, 1] to within 0.25 of 1.
# More iterations cost time, and did not make networks more accurate.
NEWTON_SCHULZ_COEFFICIENTS = ((6.6992, -17.8639, 12.6604), (2.5313, -1.8405, 0.4246))
UPDATE_SCALE = 2.0  # in learning rates, so that a rate that suits Adam suits Muon too


def find_hidden_kernels(spec: NetworkSpec) -> set[str]:
    """Return the paths of the hidden layers' matrices. The last layer and embeddings learn better without Muon."""
    return {
        path
        for leaf in spec.leaves[:-1]
        for path, parameter in leaf.parameters.items()
        if parameter.name == "kernel" and len(parameter.shape) == 2
    }


def _normalize_coefficients(a: Symbol, b: Symbol, c: Symbol, gram_squares: Symbol) -> list[Symbol]:
    """Divide s by the root of the Gram matrix's Frobenius norm, which bounds the largest singular value."""
    bound = sqrt(sqrt(gram_squares + 1e-6))
    return [a / bound, b / bound**3, c / bound**5]


def _evaluate_polynomial(gram: Symbol, gram_2: Symbol, i: Symbol, j: Symbol, a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    return a * (i == j) + b * gram + c * gram_2


def orthogonalize(ops: Ops, matrix: Tensor) -> Tensor:
    """Apply the Newton-Schulz iteration, using the Gram matrix of the shorter side."""
    input_count, output_count = matrix.shape
    is_tall = input_count >= output_count
    gram_subscripts = "io,ip->op" if is_tall else "io,jo->ij"
    apply_subscripts = "io,op->ip" if is_tall else "io,ij->jo"
    indices = ops.constant(range(min(input_count, output_count)))

    # Scale by the largest element first, since the fourth powers of a small gradient would underflow.
    x = ops.map(operator.mul, matrix, ops.map(lambda largest: 1 / (largest + 1e-30), ops.max(abs, matrix)))
    for iteration, coefficients in enumerate(NEWTON_SCHULZ_COEFFICIENTS, 1):
        gram = ops.product(gram_subscripts, x, x)
        is_last = iteration == len(NEWTON_SCHULZ_COEFFICIENTS)
        scale = UPDATE_SCALE * max(1, output_count / input_count) ** 0.5 if is_last else 1
        a, b, c = (ops.constant(scale * coefficient) for coefficient in coefficients)
        if iteration == 1:
            a, b, c = ops.map_many(_normalize_coefficients, a, b, c, ops.sum(lambda g: g * g, gram))
        gram_2 = ops.product("ij,jk->ik", gram, gram)
        polynomial = ops.map(_evaluate_polynomial, gram, gram_2, indices[:, None], indices, a, b, c)
        x = ops.product(apply_subscripts, x, polynomial)
    return x
