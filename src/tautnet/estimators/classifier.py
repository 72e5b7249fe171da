"""`tn.MLPClassifier`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from tautnet.common.errors import InputError
from tautnet.common.validation import validate_non_negative
from tautnet.data.targets import ClassTarget, MultilabelTarget, Target
from tautnet.estimators.base import BaseMLP, FitArguments, has_stochastic_solver
from tautnet.estimators.early_stopping import predict_class_indices
from tautnet.estimators.hyperparameters import VALIDATORS, Validator, make_choice_validator
from tautnet.layers.activations import Activation


def _validate_class_weight(name: str, value: object) -> None:
    if isinstance(value, Mapping):
        for label, weight in value.items():
            validate_non_negative(f"{name}[{label!r}]", weight)
    elif value is not None:
        make_choice_validator("balanced")(name, value)


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """scikit-learn's `MLPClassifier`, but faster: the same parameters and seed give the same model.

    It adds these parameters, which change nothing by default:

    - `dropout`: the fraction of each hidden layer's outputs that is dropped in training.
    - `l1`: the strength of a penalty on Σ|w|, on the scale of `alpha`.
    - `class_weight`: "balanced", or a weight for each label.
    - `scoring`: "loss" makes early stopping monitor the validation loss instead of the accuracy.
    - `n_jobs`: threads. None follows the limit that is set for BLAS, and -1 takes every core.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str | Activation = "relu"
    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None

    _validators: ClassVar[dict[str, Validator]] = VALIDATORS | {"class_weight": _validate_class_weight}
    _sparse_labels = False
    loss = "log_loss"

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. The first call needs all the `classes` that will ever occur."""
        self._validate_hyperparameters(incremental=True)
        known_classes = getattr(self, "classes_", None)
        if known_classes is None:
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit.")
            self.classes_: NDArray[Any] = unique_labels(classes)
        elif not (
            classes is None
            or np.array_equal(known_classes, classes)
            or np.array_equal(known_classes, unique_labels(classes))
        ):
            raise InputError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known_classes!r}"
            )
        return self._fit(FitArguments(X, y, sample_weight), None, incremental=True)

    def predict(self, X: Any) -> Any:
        """Return a label for each row or, for multilabel targets, a 0 or 1 for each label."""
        probabilities = self._predict_outputs(X)
        if self.out_activation_ == "softmax" or probabilities.shape[1] == 1:
            return self.classes_[predict_class_indices(probabilities, len(self.classes_))]
        indicators = (probabilities > 0.5).astype(int)
        if not self._sparse_labels:
            return indicators
        return (sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix)(indicators)

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Return a column for each of `classes_`."""
        probabilities = self._predict_outputs(X)
        return np.concatenate([1 - probabilities, probabilities], 1) if probabilities.shape[1] == 1 else probabilities

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """Return log-probabilities, which are accurate even where a probability underflows."""
        probabilities = self.predict_proba(X)
        has_underflowed = probabilities < 4 * np.finfo(probabilities.dtype).tiny
        if not has_underflowed.any():
            return np.asarray(np.log(probabilities))
        z = self._predict_outputs(X, raw=True)
        z = np.concatenate([-z, z], 1) if z.shape[1] == 1 else z
        log_probabilities = (
            special.log_softmax(z, axis=1) if self.out_activation_ == "softmax" else special.log_expit(z)
        )
        return np.asarray(np.log(probabilities, out=log_probabilities, where=~has_underflowed))

    def _fit_target(self, y: Any, reset: bool, incremental: bool) -> None:
        if not reset and hasattr(self, "classes_"):  # weights that were set by hand come without classes
            if not incremental and set(unique_labels(y)) != set(self.classes_):
                raise InputError(
                    "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                    f"Previously got {self.classes_}, `y` has {unique_labels(y)}"
                )
            return
        if not incremental or y.ndim == 2:
            if "multioutput" in type_of_target(y, input_name="y"):
                raise InputError("Multioutput target data is not supported: several labels must each be 0 or 1.")
            self.classes_ = unique_labels(y)
            self._sparse_labels = sparse.issparse(y)
        class_count = len(self.classes_)
        self.out_activation_ = "softmax" if y.ndim == 1 and class_count > 2 else "logistic"
        self.n_outputs_ = class_count if y.ndim == 2 or class_count > 2 else 1

    def _get_target(self) -> Target:
        is_multilabel = self.out_activation_ == "logistic" and self.n_outputs_ > 1
        return MultilabelTarget((self.n_outputs_,)) if is_multilabel else ClassTarget(self.classes_, (self.n_outputs_,))

    def _get_y_true(self, target: Target, y: Any) -> NDArray[Any]:
        if isinstance(target, MultilabelTarget):
            if y.shape[1:] != target.shape:
                raise InputError(f"y has the shape {y.shape}, but the model has {target.shape[0]} labels for each row.")
            indicators = y.toarray() if sparse.issparse(y) else y
            if not ((indicators == 0) | (indicators == 1)).all():
                unique_labels(y)  # raises unless y is a matrix of two distinct values
            return np.ascontiguousarray(indicators != 0)
        if y.ndim == 2:
            raise InputError(f"y has the shape {y.shape}, but the model was not fitted with multilabel input.")
        try:
            class_indices = np.searchsorted(self.classes_, y)
        except TypeError:  # strings among numeric classes
            class_indices = np.zeros(len(y), int)
        if not (self.classes_.take(class_indices, mode="clip") == y).all():
            raise InputError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {unique_labels(y)}."
            )
        return np.asarray(class_indices)

    def _compute_class_weights(
        self, y: Any, sample_weight: NDArray[Any] | None, incremental: bool
    ) -> NDArray[Any] | None:
        if self.class_weight is None:
            return None
        if y.ndim == 2:
            raise InputError("class_weight needs one class for each row. Use sample_weight instead.")
        if incremental and self.class_weight == "balanced":
            raise InputError(
                "class_weight='balanced' needs all the rows, which partial_fit does not see. "
                "Give a weight for each label, such as those from sklearn.utils.class_weight.compute_class_weight."
            )
        class_weight = self.class_weight if isinstance(self.class_weight, str) else dict(self.class_weight)
        return np.asarray(compute_class_weight(class_weight, classes=self.classes_, y=y, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
