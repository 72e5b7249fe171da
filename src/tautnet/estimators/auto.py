"""`tn.AutoClassifier` and `tn.AutoRegressor`: `tn.fit` as scikit-learn estimators."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tautnet.common.errors import InputError
from tautnet.data.arrays import as_sample_weight
from tautnet.data.duplicates import has_duplicate_rows, hash_rows
from tautnet.data.labeled.datasets import check_aligned, is_text, make_dataset
from tautnet.data.labels import as_target_array, make_label_array, select_positive_index
from tautnet.data.raw_dataset import check_target_not_in_features, get_series_name, is_table
from tautnet.estimators.hyperparameters import validate_n_jobs
from tautnet.estimators.inputs import validate_sample_weight
from tautnet.estimators.threads import resolve_n_jobs
from tautnet.search.automl.fit import densify, fit
from tautnet.search.automl.result import FitResult


class _TrainingRows(NamedTuple):
    X: Any
    y: NDArray[Any]
    sample_weight: NDArray[Any] | None
    new_indices: NDArray[np.intp] | None = None  # of each original row, or -1 for a weight of 0


def _merge_duplicates(rows: _TrainingRows, class_count: int) -> _TrainingRows:
    """scikit-learn expects a weight of 2 to equal a duplicate, so bring both to one form and order.

    The rows are returned unchanged if there is nothing to merge, or if a class has no weight.
    """
    X, y, sample_weight, _ = rows
    weights = np.ones(len(y)) if sample_weight is None else as_sample_weight(sample_weight, len(y))
    weighted_indices = np.flatnonzero(weights)
    hashes = hash_rows(X, np.unique_inverse(y).inverse_indices if class_count else y)
    has_duplicates = has_duplicate_rows(X, hashes)
    if (sample_weight is None and not has_duplicates) or len(np.unique(y[weighted_indices])) < class_count:
        return rows

    keys = hashes[weighted_indices]
    if not has_duplicates:  # equal rows are chance, and stay apart: only the order becomes canonical
        keys = np.argsort(np.argsort(keys, kind="stable")).astype(np.uint64)
    _, first_positions, merged_indices = np.unique(keys, return_index=True, return_inverse=True)
    new_indices = np.full(len(y), -1)
    new_indices[weighted_indices] = merged_indices
    kept = weighted_indices[first_positions]
    return _TrainingRows(X[kept], y[kept], np.bincount(merged_indices, weights[weighted_indices]), new_indices)


@dataclass(eq=False, repr=False, kw_only=True)
class BaseAuto(BaseEstimator):
    time: float | None = None
    folds: int | None = None
    categorical: Any = None
    missing: Any = None
    random_state: Any = 0
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.non_deterministic = self.time is not None
        return tags

    def _validate_X(self, X: Any, reset: bool) -> Any:
        """A frame stays as it is, to be typed and encoded as a file would be."""
        if is_table(X) and isinstance(X, list | tuple):  # scikit-learn does not know a list of dicts
            if reset:
                self.feature_names_in_ = np.array(list(dict.fromkeys(name for row in X for name in row)), object)
                self.n_features_in_ = len(self.feature_names_in_)
            return X
        if not is_table(X):
            X = check_array(
                X,
                dtype=None,
                accept_sparse="csr",
                ensure_all_finite=False,
                ensure_min_samples=2 if reset else 1,
                estimator=self,
                input_name="X",
            )
        validate_data(self, X, skip_check_array=True, reset=reset)
        return densify(X)

    def _validate_y(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return np.asarray(column_or_1d(as_target_array(y), warn=True))

    def _get_thread_count(self) -> int:
        validate_n_jobs("n_jobs", self.n_jobs)
        return resolve_n_jobs(self.n_jobs, math.inf)

    def _fit(self, X: Any, y: Any, task: str, sample_weight: Any, groups: Any, positive: Any = None) -> FitResult:
        check_target_not_in_features(X, y)
        check_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
        target_name = get_series_name(y)
        X = self._validate_X(X, reset=True)
        y = self._validate_y(y)
        rows = _TrainingRows(X, y, validate_sample_weight("sample_weight", sample_weight, len(y)))
        if task == "classification" and y.dtype.kind == "f":
            check_classification_targets(y[np.isfinite(y)])
        if groups is None and isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
            dataset = make_dataset(X, y, task=task, missing=self.missing)
            if len(dataset.classes) == 1:
                raise InputError(f"y holds one class, {dataset.classes[0]!r}, so there is nothing to learn.")
            if len(dataset.classes) == 2:  # before merging changes the class counts
                positive = dataset.classes[
                    select_positive_index(make_label_array(dataset.classes), dataset.y, positive)
                ]
            if not dataset.target_diagnostics:  # they count the rows as given
                rows = _merge_duplicates(rows._replace(y=dataset.y), len(dataset.classes))
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        result = fit(
            rows.X,
            rows.y,
            task=task,
            positive=positive,
            missing=self.missing,
            time=self.time,
            sample_weight=rows.sample_weight,
            folds=self.folds,
            groups=groups,
            categorical=() if self.categorical is None else self.categorical,
            seed=int(seed),
            threads=self._get_thread_count(),
        )
        # The whole result holds the training rows, which a pickled estimator must not carry.
        self.model_ = result.best
        self.model_.metadata = replace(result.best.metadata, target_name=target_name)
        self.diagnostics_ = list(result.diagnostics)
        self.scores_ = result.scores
        self.tried_ = result.candidates
        self.give_aways_ = result.give_aways
        if rows.new_indices is not None:
            result.out_of_fold = np.where(rows.new_indices[:, None] < 0, np.nan, result.out_of_fold[rows.new_indices])
        return result


@dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(ClassifierMixin, BaseAuto):
    """A calibrated ensemble of networks. X may be a raw data frame, with categories, dates and missing values.

    - `time`: seconds to spend. By default the budget follows the table's size, and a seed fixes the model.
    - `folds`: of cross-validation.
    - `categorical`: names or positions of numeric columns to read as categories.
    - `missing`: the missing-value codes, such as [-999], in X and y. By default they are detected.
    - `positive`: the one of two classes that F1 refers to.
    - `n_jobs`: threads. None follows the limit that is set for BLAS, and -1 takes every core.

    `fit` sets `model_`, `scores_`, `diagnostics_`, `tried_` (the candidates), `give_aways_` (columns with target
    leakage) and `oof_proba_` (the out-of-fold probabilities).
    """

    positive: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same value in `groups` stay on one side of every fold."""
        self.oof_proba_ = self._fit(X, y, "classification", sample_weight, groups, self.positive).out_of_fold
        classes = np.asarray(self.model_.classes)
        is_object = is_text(classes) and hasattr(y, "dtype") and as_target_array(y).dtype == object
        self.classes_ = classes.astype(object) if is_object else classes  # as np.unique(y) gives them
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self, "model_")
        X = self._validate_X(X, reset=False)
        probabilities = self.model_.predict_proba(X, threads=self._get_thread_count()).astype(np.float64)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


class AutoRegressor(RegressorMixin, BaseAuto):
    """An ensemble of networks with prediction intervals. It has the parameters of `AutoClassifier` but `positive`.

    `fit` sets `model_`, `scores_`, `diagnostics_`, `tried_`, `give_aways_`, `coverage_` and `oof_prediction_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same value in `groups` stay on one side of every fold."""
        result = self._fit(X, y, "regression", sample_weight, groups)
        self.oof_prediction_ = result.out_of_fold[:, 0]
        self.coverage_ = result.coverage
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._validate_X(X, reset=False), threads=self._get_thread_count())

    def predict_interval(self, X: Any, level: float = 0.9) -> NDArray[np.float64]:
        """Return (rows, 2): the bounds between which each row's target lies with probability `level`."""
        check_is_fitted(self, "model_")
        return self.model_.predict_interval(self._validate_X(X, reset=False), level, threads=self._get_thread_count())
