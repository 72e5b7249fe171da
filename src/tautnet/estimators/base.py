"""What the MLP classifier and regressor share: fitting, the network's outputs, conversion and pickling."""

import copy
import math
import operator
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from tautnet.backends.dataset import Dataset
from tautnet.common.errors import DivergenceError, InputError
from tautnet.data.arrays import as_features, is_native_array
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.targets import ClassTarget, Target
from tautnet.estimators.coefficients import CoefficientsMixin
from tautnet.estimators.compat import LOSSES_BY_OUT_ACTIVATION, get_mlp_spec, initialize_network
from tautnet.estimators.early_stopping import ValidationSet, split_validation_rows
from tautnet.estimators.hyperparameters import MLPAttributes, Validator, validate_hidden_sizes
from tautnet.estimators.inputs import TrainingData, validate_features, validate_sample_weight, validate_X_y
from tautnet.estimators.lbfgs import fit_lbfgs
from tautnet.estimators.stochastic import SolverState, StochasticSolver
from tautnet.estimators.threads import resolve_n_jobs_for_rows
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.training.parameters import NetworkParameters
lazy from tautnet.data.labels import make_label_array, select_positive_index
lazy from tautnet.model.model import Model
lazy from tautnet.training.config import TrainingConfig
lazy from tautnet.training.run import History

# All that training sets, apart from what it learns about the shapes of X and y.
_TRAINING_ATTRIBUTES = (
    *("coefs_", "intercepts_", "loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"),
    *("_device_copy", "_optimizer", "_no_improvement_count", "_reference_loss", "_scored_by"),
)
_UNPICKLED_ATTRIBUTES = ("_device_copy", "_validated_values")


class FitArguments(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any


class _LazyRandomState:
    """Seeding a generator takes longer than a step on one row, which draws nothing."""

    def __init__(self, seed: int | np.random.RandomState | None) -> None:
        self._seed = seed

    def __call__(self) -> np.random.RandomState:
        generator: np.random.RandomState = check_random_state(self._seed)
        self._seed = generator
        return generator


def has_stochastic_solver(mlp: MLPAttributes) -> bool:
    """The condition of `available_if` for `partial_fit`."""
    if mlp.solver == "lbfgs":
        raise AttributeError("partial_fit needs the solver 'adam' or 'sgd', but it is 'lbfgs'.")
    return True


class BaseMLP(CoefficientsMixin, BaseEstimator, ABC):
    _validators: ClassVar[dict[str, Validator]]
    _optimizer: SolverState  # under the name that scikit-learn uses, which some programs read

    @abstractmethod
    def _fit_target(self, y: Any, reset: bool, incremental: bool) -> None:
        """Set `n_outputs_` and `out_activation_`, or check that y agrees with them."""

    @abstractmethod
    def _get_target(self) -> Target: ...

    @abstractmethod
    def _get_y_true(self, target: Target, y: Any) -> NDArray[Any]: ...

    def _compute_class_weights(
        self, y: Any, sample_weight: NDArray[Any] | None, incremental: bool
    ) -> NDArray[Any] | None:
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on X and y. With `early_stopping`, `X_val` and `y_val` replace `validation_fraction`.

        Raise DivergenceError if the loss diverges. After Ctrl-C, the weights are those that training had reached.
        """
        self._validate_hyperparameters()
        validation = FitArguments(X_val, y_val, sample_weight_val)
        if all(argument is None for argument in validation):
            return self._fit(FitArguments(X, y, sample_weight), None, incremental=False)
        if X_val is None or y_val is None:
            raise InputError("A validation set needs both X_val and y_val.")
        if not self.early_stopping or self.solver == "lbfgs":
            raise InputError("X_val is used only with early_stopping=True, and the solver 'adam' or 'sgd'.")
        return self._fit(FitArguments(X, y, sample_weight), validation, incremental=False)

    def _validate_hyperparameters(self, incremental: bool = False) -> None:
        """`partial_fit` skips the validators if every parameter is the same object as at the last call."""
        values = operator.attrgetter(*self._validators)(self)
        validated_values = vars(self).get("_validated_values")
        if not (incremental and validated_values and all(map(operator.is_, values, validated_values, strict=True))):
            for (name, validate), value in zip(self._validators.items(), values, strict=True):
                validate(name, value)
            self._validated_values = values
        if self.early_stopping and incremental:
            raise InputError("partial_fit does not support early_stopping=True. Set it to False, or call fit.")
        if self.dropout and self.solver == "lbfgs":
            raise InputError(f"dropout is {self.dropout}, but L-BFGS needs a cost without noise. Use solver='adam'.")

    def _fit(self, arguments: FitArguments, validation_arguments: FitArguments | None, incremental: bool) -> Self:
        reset = not self.__sklearn_is_fitted__() or not (self.warm_start or incremental)
        y_numeric = isinstance(self, RegressorMixin)
        X, y = validate_X_y(self, arguments.X, arguments.y, reset, y_numeric)
        if reset:
            self._reset_fitted_state()
            dtype = "float32" if X.dtype == np.float32 else "float64"
        else:
            dtype = self._get_dtype()
        self._fit_target(y, reset, incremental)
        sample_weight = validate_sample_weight("sample_weight", arguments.sample_weight, X.shape[0])
        target = self._get_target()
        class_weights = self._compute_class_weights(y, sample_weight, incremental)

        def create_data(X: Any, y: Any, weights: NDArray[Any] | None) -> TrainingData:
            y_true = self._get_y_true(target, y)
            if class_weights is not None:
                combined = class_weights[y_true] * (1 if weights is None else weights)
                weights = validate_sample_weight("class_weight", combined, len(y))
            return TrainingData.create(X, target, y_true, weights, dtype)

        data = create_data(X, y, sample_weight)
        validation = None
        if validation_arguments is not None:
            X_val, y_val = validate_X_y(self, validation_arguments.X, validation_arguments.y, False, y_numeric)
            row_count = X_val.shape[0]
            weights = validate_sample_weight("sample_weight_val", validation_arguments.sample_weight, row_count)
            validation = ValidationSet(create_data(X_val, y_val, weights), np.arange(row_count), self.scoring == "loss")
        try:
            self._run_solver(data, validation, dtype, reset, incremental)
        except (DivergenceError, InputError) as error:
            if reset or isinstance(error, DivergenceError):
                self._reset_fitted_state()
            raise
        return self

    def _run_solver(
        self, data: TrainingData, validation: ValidationSet | None, dtype: str, reset: bool, incremental: bool
    ) -> None:
        get_random = _LazyRandomState(self.random_state)
        if reset:
            layer_sizes = [self.n_features_in_, *validate_hidden_sizes(self.hidden_layer_sizes), self.n_outputs_]
            spec = get_mlp_spec(layer_sizes, self.activation, self.out_activation_, dtype)
            network = initialize_network(spec, self.activation, get_random())
            self.n_layers_ = len(layer_sizes)
            self.n_iter_ = self.t_ = 0
        else:
            network = self._get_network(dtype)

        if self.solver == "lbfgs":
            if not reset:
                network = network.copy()  # as in scikit-learn, this solver leaves the earlier arrays unchanged
            with self._track_training(network):
                fit_lbfgs(self, network, data)
            return

        row_indices = np.arange(len(data.dataset))
        if self.early_stopping and validation is None:
            row_indices, validation_indices = split_validation_rows(data, self.validation_fraction, get_random())
            validation = ValidationSet(data, validation_indices, self.scoring == "loss")
        if not (incremental and hasattr(self, "_optimizer") and self._optimizer.solver == self.solver):
            self._optimizer = SolverState(self)
        with self._track_training(network):
            solver = StochasticSolver(
                self,
                self._optimizer,
                network,
                data,
                row_indices=row_indices,
                validation=validation,
                get_random=get_random,
            )
            if incremental:
                solver.train_one_epoch()
            else:
                solver.train_until_converged()

    def _reset_fitted_state(self) -> None:
        for name in _TRAINING_ATTRIBUTES:
            self.__dict__.pop(name, None)

    def _predict_outputs(self, X: Any, raw: bool = False) -> NDArray[Any]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        features = validate_features(self, X, checks_finite=False)  # the back end checks that as it reads them
        # NumPy's promotion rule: either the weights or X can require float64.
        fits_float32 = features.dtype.itemsize <= (4 if features.dtype.kind == "f" else 2)
        dtype = self._get_dtype() if fits_float32 else "float64"
        network = self._get_network(dtype)
        thread_count = resolve_n_jobs_for_rows(self.n_jobs, features.shape[0], network.spec.parameter_count)
        if not is_native_array(features):
            features = as_features(features, dtype)
        outputs = network.predict(Dataset(features), None, thread_count, raw)
        if math.isnan(outputs[0, 0]):  # if a value of X is not finite, this raises an error that names it
            as_features(validate_features(self, X, checks_finite=True), dtype)
        return outputs

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """Return a copy of one of scikit-learn's fitted MLPs. Its optimizer's state is private, and starts at zero."""
        mlp = cls()
        if not isinstance(fitted, BaseEstimator) or "hidden_layer_sizes" not in fitted.get_params():
            raise InputError(f"{cls.__name__}.from_sklearn needs one of scikit-learn's MLPs, but got {fitted!r:.60}.")
        if is_classifier(fitted) != is_classifier(mlp):
            raise InputError(f"{type(fitted).__name__} cannot become {cls.__name__}. Use tautnet's class of that name.")
        check_is_fitted(fitted)
        parameter_names = mlp.get_params()
        attributes = {
            name: value
            for name, value in vars(fitted).items()
            if not name.startswith("_") and (name in parameter_names or name.endswith("_"))
        }
        mlp.__dict__.update(copy.deepcopy(attributes))
        mlp._adopt_network(mlp._get_network(mlp._get_dtype()))
        return mlp

    def to_model(self) -> Model:
        """Return a copy as a `tn.Model`, which does not need scikit-learn."""
        check_is_fitted(self)
        target = self._get_target()
        if isinstance(target, ClassTarget):
            if len(target.labels) < 2:
                label = target.labels.item(0)
                raise InputError(f"A model needs two classes or more, but this has only seen {label!r}.")
            labels = make_label_array(target.labels.tolist())  # pandas gives text as objects
            target = replace(target, labels=labels, is_first_class_positive=select_positive_index(labels, labels) == 0)

        trained = self._get_network(self._get_dtype())
        network = Network(*trained.spec.network.layers, loss=LOSSES_BY_OUT_ACTIVATION[self.out_activation_])
        spec = get_network_spec(network, trained.spec.input_shape, trained.spec.dtype)
        feature_names = tuple(getattr(self, "feature_names_in_", ()))
        preprocessor = Preprocessor(None, spec.input_shape, target, feature_names=feature_names)
        parameters = NetworkParameters(spec, trained.buffer.read())
        return Model(preprocessor, [parameters], TrainingConfig(dtype=spec.dtype), History())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `tn.load` and `tautnet export`."""
        self.to_model().save(path)

    def __getstate__(self) -> dict[str, Any]:
        if self._device_copy is not None:
            self._device_copy.refresh_arrays()
        return {name: value for name, value in super().__getstate__().items() if name not in _UNPICKLED_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            with suppress(InputError):  # arrays that were edited out of shape are refused when they are used
                self._adopt_network(self._get_network(self._get_dtype()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
