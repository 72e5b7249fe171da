"""A sweep's scores over two axes, and their labels. The terminal uses this too, so it does not import matplotlib."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type SplitName = Literal["training", "validation"]

_AXIS_TITLES = {"lr": "learning rate", "l2": "L2 penalty", "l1": "L1 penalty"}
# RGB, from worst to best. It runs from light to dark, so that the order survives grayscale and color blindness.
_COLORMAP = np.array([(252, 247, 222), (178, 221, 186), (78, 175, 184), (36, 110, 170), (22, 44, 110)])
_MISSING_SCORE_GRAY = 225


def get_axis_title(axis_name: str) -> str:
    return _AXIS_TITLES.get(axis_name, axis_name.replace("_", " "))


def format_axis_value(value: Any) -> str:
    """Return a short label for a hyperparameter's value, or "" for None."""
    if isinstance(value, float):
        return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")
    if hasattr(value, "layers"):  # a Network
        return "-".join(str(getattr(layer, "units", type(layer).__name__)) for layer in value.layers)
    if isinstance(value, list | tuple):  # initial weights
        return "given"
    return "" if value is None else str(value)


def format_setting_value(value: Any) -> str:
    """Return a short label for a hyperparameter's value, or "none" for None."""
    return format_axis_value(value) or "none"


def format_settings(settings: Mapping[str, object]) -> str:
    """Return text such as "learning rate 0.01, L2 penalty 0"."""
    return ", ".join(f"{get_axis_title(name)} {format_setting_value(value)}" for name, value in settings.items())


def is_dark(rgb: NDArray[Any]) -> bool:
    """Return whether white text is more legible than black on `rgb`, whose channels range from 0 to 255."""
    luma = rgb @ np.array([0.3, 0.59, 0.11])
    return bool(luma < 135)


@dataclass(frozen=True)
class Heatmap:
    """Every pair is (y axis, x axis), and every array has the shape (rows, columns)."""

    names: tuple[str, str]  # "" for an axis that the sweep does not have
    ticks: tuple[list[str], list[str]]  # from `format_axis_value`
    fixed_values: dict[str, str]  # of the sweep's other axes
    label: str  # of the metric
    higher_is_better: bool
    training: NDArray[np.float64]  # NaN where training diverged or did not finish
    validation: NDArray[np.float64]
    diverged: NDArray[np.bool_]
    tied: NDArray[np.bool_]  # not significantly worse than the best
    winner: NDArray[np.bool_]

    @property
    def titles(self) -> list[str]:
        return [get_axis_title(name) for name in self.names]

    @property
    def tick_labels(self) -> list[list[str]]:
        """`ticks`, with "none" for the value None. An axis that the sweep does not have stays unlabeled."""
        labels = []
        for name, ticks in zip(self.names, self.ticks, strict=True):
            labels.append([tick or "none" for tick in ticks] if name else ticks)
        return labels

    @property
    def has_unfinished_cells(self) -> bool:
        return bool((np.isnan(self.validation) & ~self.diverged).any())

    def get_scores(self, split: SplitName) -> NDArray[np.float64]:
        return self.training if split == "training" else self.validation

    def format_score(self, score: float) -> str:
        """Format `score` with the number of decimals that gives the best score three or four significant digits."""
        best_magnitude = abs(float(self.validation[self.winner][0])) or 1
        if 0.1 <= best_magnitude <= 1:
            decimals = 3
        else:
            significant_digits = 4 if best_magnitude > 1 else 3
            decimals = max(0, significant_digits - 1 - math.floor(math.log10(best_magnitude)))
        text = f"{score:.{decimals}f}"
        return text if len(text) <= 7 and decimals <= 5 else format_axis_value(float(score))

    def compute_colors(self, scores: NDArray[np.float64]) -> NDArray[np.uint8]:
        """Return RGB values by the rank of each formatted score. A few bad scores would flatten a linear scale."""
        sign = 1 if self.higher_is_better else -1
        is_finite = np.isfinite(scores)
        rounded_scores = [sign * float(self.format_score(score)) for score in scores[is_finite]]
        unique_scores, ranks = np.unique(rounded_scores, return_inverse=True)
        positions = np.zeros(scores.shape)
        positions[is_finite] = np.linspace(1, 0, len(unique_scores))[::-1][ranks]  # a single score maps to 1
        color_stops = np.linspace(0, 1, len(_COLORMAP))
        colors = np.stack([np.interp(positions, color_stops, channel) for channel in _COLORMAP.T], axis=-1)
        return np.where(is_finite[..., None], colors, _MISSING_SCORE_GRAY).astype(np.uint8)
