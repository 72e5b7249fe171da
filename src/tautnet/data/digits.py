"""The bundled example dataset: 1,797 handwritten digits of 8×8 pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

CREDIT = (
    "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998), "
    "UCI Machine Learning Repository, CC BY 4.0"
)


def load_digits() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return the pixels, of shape (1797, 64) with values from 0 to 16, and the labels. `CREDIT` names the source."""
    with np.load(Path(__file__).with_name("digits.npz")) as arrays:
        return arrays["pixels"].astype(np.float32), arrays["labels"].astype(np.int64)
