"""`tn.MLPRegressor`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from tautnet.data.targets import RegressionTarget, Target
from tautnet.estimators.base import BaseMLP, FitArguments, has_stochastic_solver
from tautnet.estimators.hyperparameters import VALIDATORS, Validator, make_choice_validator
from tautnet.layers.activations import Activation


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):
    """scikit-learn's `MLPRegressor`, but faster: the same parameters and seed give the same model.

    It adds these parameters, which change nothing by default:

    - `dropout`: the fraction of each hidden layer's outputs that is dropped in training.
    - `l1`: the strength of a penalty on Σ|w|, on the scale of `alpha`.
    - `scoring`: "loss" makes early stopping monitor the validation loss instead of R².
    - `n_jobs`: threads. None follows the limit that is set for BLAS, and -1 takes every core.
    """

    loss: str = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: str | Activation = "relu"

    _validators: ClassVar[dict[str, Validator]] = VALIDATORS | {
        "loss": make_choice_validator("squared_error", "poisson")
    }

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        self._validate_hyperparameters(incremental=True)
        return self._fit(FitArguments(X, y, sample_weight), None, incremental=True)

    def predict(self, X: Any) -> NDArray[Any]:
        outputs = self._predict_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _fit_target(self, y: Any, reset: bool, incremental: bool) -> None:
        if reset:
            self.n_outputs_ = y.shape[1] if y.ndim == 2 else 1
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"

    def _get_target(self) -> Target:
        return RegressionTarget(
            (self.n_outputs_,), is_flat=self.n_outputs_ == 1, is_count=self.out_activation_ == "exp"
        )

    def _get_y_true(self, target: Target, y: Any) -> NDArray[Any]:
        return target.validate(y.toarray() if sparse.issparse(y) else y)
