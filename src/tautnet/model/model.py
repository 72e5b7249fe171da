"""A trained model: a preprocessor, an ensemble of one or more networks, and a postprocessor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.diagnostics import Diagnostic, emit_warnings
from tautnet.common.errors import InputError
from tautnet.common.threads import limit_threads, resolve_thread_count
from tautnet.common.validation import validate_integer, validate_non_negative
from tautnet.data.arrays import all_finite, as_rows
from tautnet.data.labeled.datasets import check_aligned, make_holdout, make_new_dataset
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.raw_dataset import RawDataset, is_table
from tautnet.data.sequences import get_sequence_mask
from tautnet.layers.network import Network
from tautnet.model.metadata import ModelMetadata
from tautnet.model.postprocessing import Postprocessor, softmax
from tautnet.model.splits import HoldoutSpec, split_train_validation
from tautnet.training.config import TrainingConfig
from tautnet.training.initialization import convert_initial_weights
from tautnet.training.parameters import NetworkParameters
from tautnet.training.run import History, TrainingRun
from tautnet.training.state import ObjectiveFunction
from tautnet.training.trainer import TrainingJob, train_jobs
lazy from tautnet.common.atomic_write import FilePath
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.model.serialization.convert import ModelSpec
lazy from tautnet.model.serialization.model_file import read_model, write_model
lazy from tautnet.training.class_weights import apply_class_weights, compute_class_weights


class Model:
    """The result of `tn.train`, and the `best` of a search. Any number of threads may predict with it at once."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        members: Sequence[NetworkParameters],
        config: TrainingConfig,
        history: History,
        ensemble_weights: Sequence[float] = (1.0,),
        postprocessor: Postprocessor | None = None,
    ) -> None:
        self.coding = preprocessor  # the documented name of the preprocessor
        self.members = tuple(members)
        self.ensemble_weights = tuple(ensemble_weights)
        self.config = config
        self.history = history
        self.postprocessor = postprocessor or Postprocessor()
        self.metadata = ModelMetadata()
        self.about: dict[str, Any] = {}  # anything that JSON can hold; it is saved with the model
        self._run: TrainingRun | None = None  # has the optimizer's state, for `train`

    @classmethod
    def from_run(cls, preprocessor: Preprocessor, run: TrainingRun) -> Self:
        model = cls(preprocessor, [run.device_network.into_parameters()], run.config, run.history)
        model._run = run
        return model

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. Nothing in it is executed, and a damaged or foreign file raises InputError."""
        spec, members, about = read_model(path)
        model = cls(
            spec.preprocessor, members, spec.training_config, spec.history, spec.ensemble_weights, spec.postprocessor
        )
        model.metadata = spec.metadata
        model.about = about
        return model

    def save(self, path: FilePath) -> None:
        """Write one safetensors file, atomically: if that fails, an earlier file at `path` is unchanged."""
        spec = ModelSpec(
            preprocessor=self.coding,
            networks=tuple(member.spec.network for member in self.members),
            ensemble_weights=self.ensemble_weights,
            training_config=self.config,
            history=self.history,
            postprocessor=self.postprocessor,
            metadata=self.metadata,
        )
        write_model(path, spec, self.members, self.about)

    def __repr__(self) -> str:
        if len(self.members) == 1:
            return f"Model({self.network!r})"
        return f"Model(a blend of {len(self.members)} networks)"

    def __str__(self) -> str:
        """Return each distinct network's layers, shapes and parameter counts."""
        summaries = dict.fromkeys(member.spec.network.summary(self.coding.input_shape) for member in self.members)
        heading = [repr(self)] if len(self.members) > 1 else []
        return "\n\n".join([*heading, *summaries])

    def _get_single_member(self) -> NetworkParameters:
        if len(self.members) > 1:
            raise InputError(f"This needs a single network, but the model is a blend of {len(self.members)}.")
        return self.members[0]

    @property
    def network(self) -> Network:
        return self._get_single_member().spec.network

    @property
    def parameter_count(self) -> int:
        """The number of parameter values in all the networks."""
        return sum(member.spec.parameter_count for member in self.members)

    @property
    def classes(self) -> NDArray[Any] | None:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.coding.target.labels

    @property
    def positive_class(self) -> Any:
        """The label that F1 and decision thresholds refer to, or None unless there are two classes."""
        index = self.coding.target.positive_index
        return None if index is None or self.classes is None else self.classes.item(index)

    @property
    def weights(self) -> list[NDArray[Any]]:
        """Copies of every layer's parameters, in Keras's order and layout. Assign a list to replace them."""
        return [np.array(array, order="C") for array in self._get_single_member().arrays.values()]

    @weights.setter
    def weights(self, arrays: Sequence[ArrayLike]) -> None:
        self.members = (convert_initial_weights(self._get_single_member().spec, list(arrays)),)
        self._run = None

    def encode(self, X: object) -> Any:
        """Return the rows as the network takes them: scaled, and for a table also imputed and encoded."""
        return self.coding.transform(X, self.config.dtype)

    def predict_scores(
        self, dataset: Dataset, row_indices: RowIndices | None = None, threads: int | None = None
    ) -> NDArray[Any]:
        """Return probabilities, or values in the target's units, for rows that are already encoded."""
        averages_logits = self.postprocessor.averages_logits
        outputs = self.members[0].to_device().predict(dataset, row_indices, threads, averages_logits)
        if len(self.members) > 1:
            outputs *= self.ensemble_weights[0]
            for member, weight in zip(self.members[1:], self.ensemble_weights[1:], strict=True):
                outputs += weight * member.to_device().predict(dataset, row_indices, threads, averages_logits)
        y_score = self.coding.target.decode(softmax(outputs) if averages_logits else outputs)
        bounds = self.postprocessor.bounds
        return y_score if bounds is None else np.asarray(y_score.clip(*bounds))

    def check_inputs(self, X: object) -> list[Diagnostic]:
        """Return the diagnostics for the rows `X`, such as unseen categories and drift. `predict` warns of the same."""
        return self.coding.check_inputs(X)

    def _predict_raw_rows(self, X: Any, threads: int | None) -> tuple[NDArray[Any], Any]:
        """Return the scores of `X` and its encoded rows, and emit its diagnostics."""
        if threads is not None:
            threads = validate_integer("threads", threads)
        # The back end converts and checks a plain array as it reads it, which saves a pass over it or a copy.
        if self.coding.accepts_unchanged(X):
            features = X
        elif self.coding.encoding is None and not is_table(X):
            features = self.encode(X)
        else:
            counts = Counts()
            if is_table(X):  # reading takes no thread count; for one row of an array, the context manager is too slow
                with limit_threads(threads):
                    features = self.coding.transform(X, self.config.dtype, counts)
            else:
                features = self.coding.transform(X, self.config.dtype, counts, threads)
            emit_warnings(counts.diagnostics)
        y_score = self.predict_scores(Dataset(features), None, threads)
        if not all_finite(y_score):
            self.encode(X)  # raises an error that names the value, if one of X is not finite
            row_index = np.argwhere(~np.isfinite(y_score))[0, 0]
            raise InputError(
                f"Row {row_index} of X holds values so large that the network overflows in {self.config.dtype}."
            )
        return y_score, features

    def predict(self, X: object, *, threads: int | None = None) -> NDArray[Any]:
        """Return labels as they were given in training, or values in the target's units."""
        y_score, _ = self._predict_raw_rows(X, threads)
        return self._remove_padding(X, self.coding.target.predict(y_score))

    def predict_interval(self, X: object, level: float = 0.9, *, threads: int | None = None) -> NDArray[Any]:
        """Return (rows, 2): the bounds between which each row's target lies with probability `level`."""
        intervals = self.postprocessor.intervals
        if intervals is None:
            raise InputError("This model has no prediction intervals. They come with a regression model from `fit`.")
        y_score, features = self._predict_raw_rows(X, threads)
        return intervals.predict_interval(y_score[:, 0], level, features)

    def predict_proba(self, X: object, *, threads: int | None = None) -> NDArray[Any]:
        """Return a column for each of `classes`, or for each label of a multilabel network."""
        if self.coding.target.is_regression:
            raise InputError("This is a regression model, so it has no class probabilities. Use predict.")
        y_score, _ = self._predict_raw_rows(X, threads)
        return self._remove_padding(X, y_score)

    def _remove_padding(self, X: object, predictions: NDArray[Any]) -> NDArray[Any]:
        """Predictions for each step of unequal sequences become an array of arrays, each as long as its sequence."""
        if len(self.coding.target.shape) != 2:
            return predictions
        mask = get_sequence_mask(as_rows(X))
        if mask is None:
            return predictions
        return np.fromiter((row[row_mask] for row, row_mask in zip(predictions, mask, strict=True)), object, len(mask))

    def cost(
        self, X: object, y: object, *, sample_weight: object = None, l2: float | None = None, l1: float | None = None
    ) -> float:
        """Return the weighted mean loss + l2·Σw² + l1·Σ|w|, without dropout. l2 and l1 default to training's."""
        return self._evaluate_objective(X, y, sample_weight, l2, l1)[0]

    def gradients(
        self, X: object, y: object, *, sample_weight: object = None, l2: float | None = None, l1: float | None = None
    ) -> list[NDArray[Any]]:
        """Return the gradient of `cost`, in the order and shapes of `weights`."""
        _, gradients = self._evaluate_objective(X, y, sample_weight, l2, l1)
        return [np.asarray(gradient, order="C") for gradient in gradients.values()]

    def _evaluate_objective(
        self, X: object, y: object, sample_weight: object, l2: float | None, l1: float | None
    ) -> tuple[float, dict[str, NDArray[Any]]]:
        config = self.config
        check_aligned(X, y=y, sample_weight=sample_weight)
        dataset = self.coding.make_dataset(RawDataset(X, y, sample_weight), config.dtype)
        if config.class_weight is not None:
            all_rows = np.arange(len(dataset))
            class_weights = compute_class_weights(self.coding.target, config.class_weight, dataset, all_rows)
            dataset = apply_class_weights(dataset, class_weights)
        l2 = validate_non_negative("l2", config.l2 if l2 is None else l2)
        l1 = validate_non_negative("l1", config.l1 if l1 is None else l1)
        objective = ObjectiveFunction(self._get_single_member().to_device(), dataset)
        value = objective(l2, l1, resolve_thread_count(None))
        return value, objective.gradients.read()

    def train(
        self,
        X: object,
        y: object,
        *,
        sample_weight: object = None,
        validation: HoldoutSpec = None,
        threads: int | None = None,
        **keywords: Any,
    ) -> Self:
        """Resume training for `epochs` more, with the earlier keywords as defaults. A failure changes nothing."""
        config = self.config.with_overrides(keywords)
        target = self.coding.target
        metadata = self.metadata
        raw_dataset = make_new_dataset(
            X, y, sample_weight, target, metadata.target_name, metadata.missing_target_values
        )
        if "init" in keywords or config.dtype != self.config.dtype:
            raise InputError(
                "A model resumes from its own weights and dtype. Use tn.train(init=model.weights) instead."
            )
        if self._run is None:
            run = TrainingRun(self._get_single_member(), config)
            run.history = History(list(self.history.training), list(self.history.validation))
        else:
            run = self._run.resume(config)

        split = split_train_validation(raw_dataset, target, make_holdout("validation", validation, raw_dataset), config)
        counts = Counts()
        with limit_threads(threads):
            training, validation_subset, validation_diagnostics = split.encode(self.coding, config.dtype, counts)
        emit_warnings([*raw_dataset.target_diagnostics, *counts.diagnostics, *validation_diagnostics])
        train_jobs([TrainingJob(run, target, training, validation_subset)], resolve_thread_count(threads))
        run.raise_if_diverged()
        self.members = (run.device_network.into_parameters(),)
        self.config = config
        self.history = run.history
        self._run = run
        return self


load = Model.load
