"""The steps after a model's networks: how their outputs are averaged, clipping, and prediction intervals."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError

type Array = NDArray[Any]

MIN_ROWS_PER_KNOT = 150  # with fewer, the widths would follow sampling noise more than the residuals
MAX_KNOT_COUNT = 12
MAX_QUANTILE_COUNT = 999
MIN_RELATIVE_WIDTH = 0.01  # of the mean width
RANGE_TOLERANCE = 0.1  # the fraction of an input's training range by which a row may exceed it before intervals widen
MIN_RELATIVE_SLOPE = 0.25  # of the mean absolute residual; an input may matter through interactions alone
MAX_SLOPE_ROWS = 1_000  # enough to estimate the slopes


def softmax(logits: Array, axis: int = -1) -> Array:
    probabilities = np.exp(logits - logits.max(axis=axis, keepdims=True))
    probabilities /= probabilities.sum(axis=axis, keepdims=True)
    return np.asarray(probabilities)


@dataclass(frozen=True, eq=False)
class ConformalIntervals:
    """Conformal prediction intervals, from residuals that are normalized by a local width.

    The width is the mean absolute residual: `widths` at the predictions `knots`, and interpolated linearly between.
    `residual_quantiles` are the quantiles of the normalized held-out residuals, evenly spaced in probability.

    Residuals say nothing about rows beyond the training range. `extrapolation` has a lower limit, an upper limit and
    a slope for each encoded input. An input that is `excess` beyond a limit adds `slope * expm1(excess)` to both sides
    of the interval. The exponential undoes the logarithmic encoding of extreme values.
    """

    knots: NDArray[np.float64]
    widths: NDArray[np.float64]
    residual_quantiles: NDArray[np.float64]
    bounds: tuple[float, float] | None = None  # of the target; an interval stays within those that its prediction does
    extrapolation: NDArray[np.float64] | None = None  # (3, inputs)

    def __post_init__(self) -> None:
        for name in ("knots", "widths", "residual_quantiles"):
            array = getattr(self, name)
            if array.ndim != 1 or not array.size or array.dtype.kind != "f":
                raise InputError(
                    f"The intervals' {name} must be a non-empty vector of floats, "
                    f"but is {array.dtype} of the shape {array.shape}."
                )
        if self.knots.shape != self.widths.shape or self.widths.min() <= 0:
            raise InputError("The intervals need a width above 0 for each knot.")
        if (np.diff(self.knots) < 0).any() or (np.diff(self.residual_quantiles) < 0).any():
            raise InputError("The intervals' knots and residual_quantiles must be in ascending order.")
        if self.bounds is not None and not self.bounds[0] <= self.bounds[1]:
            raise InputError(f"The intervals' bounds {self.bounds} are not in ascending order.")
        extrapolation = self.extrapolation
        if extrapolation is not None:
            is_matrix = extrapolation.ndim == 2 and len(extrapolation) == 3 and extrapolation.dtype.kind == "f"
            if not is_matrix or not np.isfinite(extrapolation).all() or (extrapolation[2] < 0).any():
                raise InputError("The intervals' extrapolation needs two limits and a slope of 0 or more per input.")

    @classmethod
    def fit(cls, y_pred: Array, y_true: Array, sample_weight: Array) -> Self:
        """Calibrate the intervals on the predictions for held-out rows."""
        residuals = y_true - y_pred
        knots, widths = _estimate_widths(y_pred, residuals, sample_weight)
        normalized_residuals = residuals / np.interp(y_pred, knots, widths)
        # A new residual is below the k-th of n sorted residuals with probability k / (n + 1).
        quantile_count = min(len(residuals), MAX_QUANTILE_COUNT)
        probabilities = np.arange(1, quantile_count + 1) / (quantile_count + 1)
        quantiles = np.quantile(normalized_residuals, probabilities, weights=sample_weight, method="inverted_cdf")
        return cls(knots, widths, quantiles)

    @np.errstate(over="ignore")  # a bound that overflows is infinite
    def predict_interval(self, y_pred: Array, level: float, features: Array | None = None) -> Array:
        """Return the lower and upper bounds, of the shape (rows, 2), that cover the target with probability `level`.

        `features` are the encoded rows. Without them, every row counts as within the training range.
        """
        margins = self._compute_margins(features, len(y_pred))
        offsets = self.compute_offsets(y_pred, level)
        low = y_pred + offsets[:, 0] - margins
        high = y_pred + offsets[:, 1] + margins
        if self.bounds is not None:
            floor, ceiling = self.bounds
            low = np.maximum(low, np.where(y_pred < floor, y_pred - margins, floor))
            high = np.minimum(high, np.where(y_pred > ceiling, y_pred + margins, ceiling))
        return np.stack([low, high], axis=1)

    def _compute_margins(self, features: Array | None, row_count: int) -> Array:
        """Return the distance that extrapolation adds to each side of each row's interval."""
        margins = np.zeros(row_count)
        if features is None or self.extrapolation is None:
            return margins
        lower_limits, upper_limits, slopes = self.extrapolation
        is_outside = ((features < lower_limits) | (features > upper_limits)).any(axis=1)
        outside_rows = features[is_outside]
        excess = abs(outside_rows - outside_rows.clip(lower_limits, upper_limits))
        margins[is_outside] = np.expm1(excess) @ slopes
        return margins

    def compute_offsets(self, y_pred: Array, level: float) -> Array:
        """Return the bounds minus `y_pred`, of the shape (rows, 2), before `bounds` and `extrapolation` apply."""
        if isinstance(level, bool) or not isinstance(level, numbers.Real) or not 0 < level < 1:
            raise InputError(f"The interval's level must be above 0 and below 1, such as 0.9, but is {level!r}.")
        quantiles = self.residual_quantiles
        count = len(quantiles)
        tail_count = (1 - level) / 2 * (count + 1)  # the number of quantiles beyond each bound
        offsets = np.interp([tail_count, count + 1 - tail_count], np.arange(1, count + 1), quantiles)
        if tail_count < 1:  # beyond the most extreme residuals, assume exponential tails
            extension = -math.log(tail_count) * np.ptp(quantiles) / (2 * math.log(count + 1))
            offsets += np.array([-extension, extension])
        offsets = np.array([min(offsets[0], 0), max(offsets[1], 0)])  # the interval contains the prediction
        widths = np.interp(y_pred, self.knots, self.widths)
        return np.asarray(widths[:, None] * offsets)


def fit_extrapolation(training_features: Array, features: Array, y_pred: Array, y_true: Array) -> Array:
    """Return `ConformalIntervals.extrapolation`. All but `training_features` describe a sample of held-out rows.

    An input's slope is the spread of the predictions `y_pred` that a parabola in that input explains, over the input's
    own spread. So an input that the model hardly uses, such as an irrelevant date, widens the intervals little.
    """
    features = features.astype(np.float64)
    linear = _standardize(features)
    quadratic = _standardize(linear**2 - linear * (linear**2 * linear).mean(axis=0))  # orthogonal to `linear`
    magnitude = abs(y_pred).max() or 1.0  # so that the squares do not overflow
    y_unit = y_pred / magnitude
    y_standard = _standardize(y_unit)
    row_count = len(y_pred)
    r2 = ((y_standard @ linear) ** 2 + (y_standard @ quadratic) ** 2) / row_count**2
    explained_std = magnitude * y_unit.std() * np.sqrt(np.maximum(r2 - 2 / row_count, 0))  # less what chance explains
    feature_std = features.std(axis=0)
    residual_width = abs(y_true - y_pred).mean()
    slopes = explained_std / np.where(feature_std > 0, feature_std, 1) + MIN_RELATIVE_SLOPE * residual_width

    minimum = training_features.min(axis=0).astype(np.float64)
    maximum = training_features.max(axis=0).astype(np.float64)
    tolerance = RANGE_TOLERANCE * (maximum - minimum)
    return np.stack([minimum - tolerance, maximum + tolerance, slopes])


def _standardize(values: Array) -> Array:
    """Return each column with a mean of 0 and a variance of 1, or as zeros if it is constant."""
    std = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(std > 1e-9, std, np.inf))


def _estimate_widths(y_pred: Array, residuals: Array, sample_weight: Array) -> tuple[Array, Array]:
    """Return the mean prediction and the mean absolute residual in each quantile bin of `y_pred`."""
    bin_count = min(max(len(y_pred) // MIN_ROWS_PER_KNOT, 1), MAX_KNOT_COUNT)
    edges = np.quantile(y_pred, np.arange(1, bin_count) / bin_count)
    _, bin_indices = np.unique(np.searchsorted(edges, y_pred), return_inverse=True)  # skips the empty bins
    bin_weights = np.bincount(bin_indices, sample_weight)
    knots = np.bincount(bin_indices, sample_weight * y_pred) / bin_weights
    widths = np.bincount(bin_indices, sample_weight * abs(residuals)) / bin_weights
    # Widths are divisors, so they must be positive.
    widths = np.maximum(widths, MIN_RELATIVE_WIDTH * widths.mean()) if widths.any() else np.ones_like(widths)
    return np.sort(knots), widths


@dataclass(frozen=True, eq=False)
class Postprocessor:
    """The settings that turn the networks' outputs into a model's predictions."""

    averages_logits: bool = False  # whether the softmax follows the ensemble's average, rather than each network
    bounds: tuple[float, float] | None = None  # that regression predictions are clipped to, in the target's units
    intervals: ConformalIntervals | None = None

    def __post_init__(self) -> None:
        if self.bounds is not None and not self.bounds[0] <= self.bounds[1]:
            raise InputError(f"The bounds {self.bounds} are not in ascending order.")
