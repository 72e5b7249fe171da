"""The training and validation rows of `tn.train` and `Model.train`."""

import numbers
from typing import Any, NamedTuple

from tautnet.backends.dataset import RowIndices
from tautnet.common.diagnostics import Diagnostic
from tautnet.common.validation import validate_fraction
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.raw_dataset import RawDataset
from tautnet.data.targets import Target
from tautnet.training.config import TrainingConfig
from tautnet.training.trainer import EARLY_STOPPING_FRACTION, Subset
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.data.splits import Splitter

# A fraction of the rows to hold out, or other rows as (X, y) or (X, y, sample_weight).
type HoldoutSpec = float | tuple[Any, ...] | RawDataset | None


class TrainValidationSplit(NamedTuple):
    raw_dataset: RawDataset
    train_indices: RowIndices
    validation: RowIndices | RawDataset | None

    def encode(
        self, preprocessor: Preprocessor, dtype: str, counts: Counts | None = None
    ) -> tuple[Subset, Subset | None, list[Diagnostic]]:
        """Return the training rows, any validation rows, and the diagnostics of validation rows that were provided.

        The irregular cells of `raw_dataset` are added to `counts`.
        """
        dataset = preprocessor.make_dataset(self.raw_dataset, dtype, counts=counts)
        training = Subset(dataset, self.train_indices)
        if self.validation is None:
            return training, None, []
        if not isinstance(self.validation, RawDataset):
            return training, Subset(dataset, self.validation), []
        validation_counts = Counts()
        validation_dataset = preprocessor.make_dataset(self.validation, dtype, counts=validation_counts)
        validation = Subset(validation_dataset, self.validation.get_weighted_indices())
        return training, validation, [*self.validation.target_diagnostics, *validation_counts.diagnostics]


def split_train_validation(
    raw_dataset: RawDataset, target: Target, validation: HoldoutSpec, config: TrainingConfig
) -> TrainValidationSplit:
    row_indices = raw_dataset.get_weighted_indices()
    if validation is not None and not isinstance(validation, numbers.Real):
        return TrainValidationSplit(raw_dataset, row_indices, RawDataset.from_argument("validation", validation))
    fraction = validate_fraction("validation", validation or 0)
    if not fraction and config.early_stopping:
        fraction = EARLY_STOPPING_FRACTION
    if not fraction:
        return TrainValidationSplit(raw_dataset, row_indices, None)
    splitter = Splitter(config.seed, target.get_strata(raw_dataset.y))
    return TrainValidationSplit(raw_dataset, *splitter.hold_out(row_indices, fraction))
