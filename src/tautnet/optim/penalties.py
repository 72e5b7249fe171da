"""L2 and L1 penalties on the regularized parameters: objective = mean loss + l2 · Σw² + l1 · Σ|w|."""

from tautnet.ir.expression import Symbol, sign


def compute_penalty(w: Symbol, l2: Symbol, l1: Symbol) -> Symbol:
    return l2 * w * w + l1 * abs(w)


def compute_penalty_derivative(w: Symbol, l2: Symbol, l1: Symbol) -> Symbol:
    return 2 * l2 * w + l1 * sign(w)
