"""The input of every search: encoded rows, split into training rows, cross-validation folds and test rows."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.data.raw_dataset import RawDataset
from tautnet.data.splits import Split, Splitter
from tautnet.inspection.encoded_data import EncodedData
from tautnet.metrics.scores import Array
from tautnet.model.splits import HoldoutSpec
from tautnet.training.parameters import DeviceNetwork

ALL_ROWS = -1  # the index of a pseudo-fold that has all the training rows and no validation rows
MIN_CATEGORY_ROWS = 2  # in the training rows, for the encoder to keep a category


@dataclass(frozen=True)
class SplitConfig:
    """The user's arguments on how to split and encode the rows."""

    test: HoldoutSpec = 0.2
    validation: HoldoutSpec = None
    folds: int | None = None
    groups: Any = None  # this and `order` may continue over the provided validation rows, then the provided test rows
    order: Any = None
    scale: bool = False
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()

    def get_provided_sets(self) -> dict[str, RawDataset]:
        """Return the "validation" and "test" sets that are given as rows, and not as a fraction."""
        return {
            role: RawDataset.from_argument(role, holdout)
            for role, holdout in (("validation", self.validation), ("test", self.test))
            if not isinstance(holdout, numbers.Real | None)
        }


@dataclass(frozen=True, kw_only=True)
class HoldoutDiagnostic(Diagnostic):
    """A diagnostic of the provided validation or test rows. It has the kind and the fields of `cause`."""

    role: str
    cause: Diagnostic

    @classmethod
    def wrap(cls, role: str, cause: Diagnostic) -> Self:
        return cls(column=cause.column, count=cause.count, examples=cause.examples, role=role, cause=cause)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.cause.kind

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"In the {self.role} rows: {self.cause.format(format_option)}"


class Outlier(NamedTuple):
    """A value that was replaced by its column's median for training."""

    row: int  # the row number that the user sees, from 1
    column: str
    row_index: int  # with `feature_index`, its position in the encoded features
    feature_index: int
    encoded_value: float  # before imputation


class Identifier(NamedTuple):
    """A column that identifies a patient, say, whose rows a random split puts on both sides."""

    column: str
    groups: RowIndices  # an index for each row


@dataclass(frozen=True, eq=False)
class SearchData(EncodedData):
    """The rows are the user's X, then any provided validation rows, then any provided test rows."""

    splitter: Splitter
    train_indices: RowIndices  # for the final model
    folds: list[Split]
    test_indices: RowIndices
    outliers: tuple[Outlier, ...] = ()  # they are imputed in `dataset`
    # The columns that alone explain nearly all of the target, with that fraction.
    leaky_columns: dict[str, float] = field(default_factory=dict)
    identifier: Identifier | None = None
    diagnostics: tuple[Diagnostic, ...] = ()  # of reading, encoding, splitting and leakage

    @property
    def fold_indices(self) -> list[int]:
        return list(range(len(self.folds)))

    @property
    def validation_indices(self) -> RowIndices:
        return self.get_validation_indices(self.fold_indices)

    def get_split(self, fold: int) -> Split:
        """Return the training rows and the validation rows of `fold`, which may be `ALL_ROWS`."""
        if fold == ALL_ROWS:
            return self.train_indices, self.train_indices[:0]
        return self.folds[fold]

    def get_validation_indices(self, folds: Sequence[int]) -> RowIndices:
        """Return the validation rows of `folds`, concatenated in that order."""
        return np.concatenate([self.get_split(fold)[1] for fold in folds])

    def get_validation_rows(self, fold: int, dataset: Dataset) -> tuple[Dataset, RowIndices]:
        """Return the validation rows of `fold` in `dataset`, with the category codes that they would get as new rows.

        A new row does not count toward keeping its own category, nor do rows of its group or later ones. One-hot
        columns have too few categories for that to matter.
        """
        train_indices, validation_indices = self.get_split(fold)
        encoding = self.preprocessor.encoding
        if encoding is None or not encoding.cardinalities or not len(validation_indices):
            return dataset, validation_indices
        assert isinstance(dataset.features, np.ndarray)
        are_rows_independent = self.splitter.groups is None and self.splitter.order is None
        features = dataset.features[validation_indices]
        for index, cardinality in enumerate(encoding.cardinalities, -len(encoding.cardinalities)):
            codes = features[:, index].astype(np.intp)
            train_counts = np.bincount(dataset.features[train_indices, index].astype(np.intp), minlength=cardinality)
            other_counts = train_counts
            if are_rows_independent:  # the final model has the fold's other validation rows too
                other_counts = train_counts + np.bincount(codes, minlength=cardinality) - 1
            is_unknown = (train_counts == 0) | (other_counts < MIN_CATEGORY_ROWS)
            features[is_unknown[codes], index] = 0
        return Dataset(features), np.arange(len(features))

    def predict_test_scores(self, network: DeviceNetwork, thread_count: int) -> Array:
        """Return `y_score` for the test rows."""
        outputs = network.predict(self.dataset.astype(network.spec.dtype), self.test_indices, thread_count)
        return self.preprocessor.target.decode(outputs)
