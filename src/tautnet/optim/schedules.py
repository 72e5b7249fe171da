"""Learning-rate schedules. Each gives the factor on `lr` at a fractional `epoch`, counted from 0, of `horizon`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Schedule = Callable[[NDArray[np.float64], int], NDArray[np.float64] | float]

WARMUP_FRACTION = 0.05  # of the horizon, in the "linear" schedule


def _compute_linear_factor(epoch: NDArray[np.float64], horizon: int) -> NDArray[np.float64]:
    """Rise from 0.1 to 1 during the warmup, then decay to 0 at the horizon."""
    progress = epoch / horizon
    warmup = 0.1 + 0.9 * progress / WARMUP_FRACTION
    decay = (1 - progress) / (1 - WARMUP_FRACTION)
    return np.clip(np.minimum(warmup, decay), 0, 1)


SCHEDULES: dict[str, Schedule] = {
    "constant": lambda epoch, horizon: 1.0,
    "cosine": lambda epoch, horizon: 0.5 + 0.5 * np.cos(np.pi * np.minimum(epoch / horizon, 1)),
    "linear": _compute_linear_factor,
    "inverse_scaling": lambda epoch, horizon: (1 + epoch) ** -0.5,
}
