"""From the user's rows to a `SearchData`: split them, fit the preprocessor to the training rows, and encode them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import RowIndices
from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.validation import validate_fraction, validate_integer
from tautnet.data.arrays import as_array, as_finite_array
from tautnet.data.duplicates import DuplicateRows, DuplicateTestRows, find_duplicates
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.raw_dataset import RawDataset, infer_network_target, is_table
from tautnet.data.splits import ExcludedRows, Split, Splitter
from tautnet.inspection.leakage import TargetLeakage, find_leaky_columns
from tautnet.layers.network import Network
from tautnet.search.concatenation import concatenate_datasets, concatenate_targets
from tautnet.search.identifiers import find_identifier
from tautnet.search.search_data import HoldoutDiagnostic, SearchData, SplitConfig
from tautnet.training.config import TrainingConfig
from tautnet.training.trainer import Subset
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.data.preprocessing.encoding import resolve_columns

DEFAULT_VALIDATION_FRACTION = 0.2  # with a single fold


def prepare_search_data(
    network: Network, raw_dataset: RawDataset, split_config: SplitConfig, training_config: TrainingConfig
) -> SearchData:
    """Split and encode the rows. `network` determines the target, and `training_config` the seed and the dtype.

    Duplicates of an encoded row stay on one side of every split. Those among provided test rows can only be counted.
    """
    if split_config.folds is not None and split_config.validation is not None:
        raise InputError(f"Give either folds or validation, not both (folds={split_config.folds!r}).")
    builder = _SearchDataBuilder(network, raw_dataset, split_config, training_config)
    search_data = _separate_duplicates(builder, builder.build(builder.splitter))

    leaky_columns = find_leaky_columns(search_data, search_data.train_indices, builder.splitter.order)
    diagnostics = [TargetLeakage(column=name, explained_fraction=value) for name, value in leaky_columns.items()]
    identifier = None
    if builder.is_split_at_random and is_table(raw_dataset.X) and not split_config.get_provided_sets():
        identifier = find_identifier(raw_dataset.X, search_data)
    return replace(
        search_data,
        leaky_columns=leaky_columns,
        identifier=identifier,
        diagnostics=(*search_data.diagnostics, *diagnostics),
    )


def _separate_duplicates(builder: _SearchDataBuilder, search_data: SearchData) -> SearchData:
    """Return `search_data`, split again if it has duplicates. They are sought in its rows as the model sees them.

    Groups or an order state how the rows are related, so that similar rows are then not taken for duplicates.
    """
    encoding = search_data.preprocessor.encoding
    duplicates = find_duplicates(
        search_data.dataset.features,
        search_data.y_true,
        builder.weighted_indices,
        has_classes=search_data.preprocessor.target.is_single_label and search_data.y_true.ndim == 1,
        columns=None if encoding is None else list(encoding.feature_indices.values()),
        is_exact=not builder.is_split_at_random,
    )
    if duplicates is None:
        return search_data

    diagnostics: list[Diagnostic] = []
    main_indices = builder.main_indices
    main_clusters = duplicates.clusters[: len(main_indices)]
    if copy_count := len(main_clusters) - len(np.unique(main_clusters)):
        splitter = builder.splitter.join_duplicates(main_indices, main_clusters, len(search_data.y_true))
        if splitter is not None:
            search_data = builder.build(splitter)
        ignored_columns = [f"x{index}" for index in duplicates.ignored_columns]
        if encoding is not None:
            names = list(encoding.feature_indices)
            ignored_columns = [*(names[index] for index in duplicates.ignored_columns), *encoding.dropped_columns]
        diagnostic = DuplicateRows(
            count=copy_count,
            ignored_columns=tuple(ignored_columns),
            has_noise=duplicates.has_noise,
            is_kept_together=splitter is not None,
        )
        diagnostics.append(diagnostic)
    if "test" in builder.provided_indices:
        test_clusters = duplicates.clusters[-len(search_data.test_indices) :]
        train_clusters = main_clusters[np.isin(main_indices, search_data.train_indices)]
        if test_copy_count := int(np.isin(test_clusters, train_clusters).sum()):
            diagnostics.append(DuplicateTestRows(count=test_copy_count))
    return replace(search_data, diagnostics=(*search_data.diagnostics, *diagnostics))


class _SearchDataBuilder:
    """Numbers the rows of the main dataset, then any provided validation rows, then any provided test rows."""

    def __init__(
        self, network: Network, main: RawDataset, split_config: SplitConfig, training_config: TrainingConfig
    ) -> None:
        provided_sets = split_config.get_provided_sets()
        self._split_config = split_config
        self._training_config = training_config
        self._target = infer_network_target(network, main)
        self._raw_datasets = [main, *provided_sets.values()]
        self._y_trues = [raw_dataset.get_y_true(self._target) for raw_dataset in self._raw_datasets]
        # These indices omit the rows whose sample weight is 0.
        self.main_indices = main.get_weighted_indices()
        self.provided_indices: dict[str, RowIndices] = {}
        self._main_row_count = len(main)
        self._total_row_count = len(main)
        for role, raw_dataset in provided_sets.items():
            self.provided_indices[role] = self._total_row_count + raw_dataset.get_weighted_indices()
            self._total_row_count += len(raw_dataset)

        self.weighted_indices = np.concatenate([self.main_indices, *self.provided_indices.values()])
        self.is_split_at_random = split_config.groups is None and split_config.order is None
        strata = self._y_trues[0] if self._target.is_single_label and self.is_split_at_random else None
        self.splitter = Splitter(training_config.seed, strata, self._encode_groups(), self._encode_order())

    def build(self, splitter: Splitter) -> SearchData:
        """Hold out the test rows first, and fit the preprocessor to the other rows alone.

        The folds share the preprocessor. Its centers and scales are robust statistics of single columns, and the
        target's scaling is undone in every prediction, so they tell a network nothing about a validation row's target.
        The choice of categories does, which `SearchData.get_validation_rows` undoes.
        """
        config = self._split_config
        target = self._target
        train_indices = self.main_indices
        for role, holdout_indices in self.provided_indices.items():
            train_indices = splitter.exclude_related(train_indices, holdout_indices, role)
        if "test" in self.provided_indices:
            test_indices = self.provided_indices["test"]
            used_row_count = len(train_indices)
        else:
            test_indices = train_indices[:0]
            test_fraction = validate_fraction("test", config.test or 0)
            if test_fraction:
                train_indices, test_indices = splitter.hold_out(train_indices, test_fraction)
            used_row_count = len(train_indices) + len(test_indices)
        folds = self._make_folds(splitter, train_indices)

        main = self._raw_datasets[0]
        preprocessor = Preprocessor.fit(
            main,
            target,
            train_indices,
            config.scale,
            drop=config.drop,
            categorical=config.categorical,
            missing=main.missing,
        )
        diagnostics = [*self._list_reading_diagnostics(), *preprocessor.diagnostics]
        dtype = self._training_config.dtype
        datasets = [preprocessor.make_dataset(main, dtype, self._y_trues[0])]
        for role, raw_dataset, y_true in zip(
            self.provided_indices, self._raw_datasets[1:], self._y_trues[1:], strict=True
        ):
            counts = Counts()
            datasets.append(preprocessor.make_dataset(raw_dataset, dtype, y_true, counts))
            for diagnostic in (*counts.diagnostics, *raw_dataset.target_diagnostics):
                diagnostics.append(HoldoutDiagnostic.wrap(role, diagnostic))
        if excluded_count := len(self.main_indices) - used_row_count:
            has_groups = config.groups is not None
            has_order = config.order is not None
            diagnostics.append(ExcludedRows(count=excluded_count, has_groups=has_groups, has_order=has_order))
        search_data = SearchData(
            preprocessor=preprocessor,
            dataset=concatenate_datasets(datasets, target),
            y_true=concatenate_targets(self._y_trues, target),
            groups=splitter.groups,
            splitter=splitter,
            train_indices=train_indices,
            folds=folds,
            test_indices=test_indices,
            diagnostics=tuple(diagnostics),
        )
        for role, row_indices in (("test", test_indices), ("validation", search_data.validation_indices)):
            if len(row_indices):
                Subset(search_data.dataset, row_indices).get_nonzero_weight_indices(role)  # raises if there are none
        return search_data

    def _list_reading_diagnostics(self) -> list[Diagnostic]:
        """Return those of the main dataset, except for the columns whose inferred type the user has overridden."""
        main = self._raw_datasets[0]
        overridden_names: set[str] = set()
        if is_table(main.X):
            config = self._split_config
            for parameter, keys in (("drop", config.drop), ("categorical", config.categorical)):
                overridden_names |= resolve_columns(parameter, keys, main.X.names, main.X.name)
        return [diagnostic for diagnostic in main.diagnostics if diagnostic.column not in overridden_names]

    def _make_folds(self, splitter: Splitter, train_indices: RowIndices) -> list[Split]:
        config = self._split_config
        if "validation" in self.provided_indices:
            return [(train_indices, self.provided_indices["validation"])]
        if config.validation is not None:
            return [splitter.hold_out(train_indices, validate_fraction("validation", config.validation))]
        if config.folds is None:
            fold_count = _get_default_fold_count(len(train_indices))
        else:
            fold_count = validate_integer("folds", config.folds)
        if fold_count == 1:
            return [splitter.hold_out(train_indices, DEFAULT_VALIDATION_FRACTION)]
        return splitter.make_folds(train_indices, min(fold_count, len(train_indices)))

    def _validate_per_row(self, name: str, argument: object) -> NDArray[Any]:
        values = as_array(name, argument)
        if values.shape not in ((self._main_row_count,), (self._total_row_count,)):
            expected = f"{self._main_row_count} rows"
            if self._total_row_count > self._main_row_count:
                expected += f", or {self._total_row_count} with the held-out ones"
            raise ArgumentError(name, f"has the shape {values.shape}, but there are {expected}.")
        return values

    def _encode_groups(self) -> NDArray[Any] | None:
        """Return a group index for each row."""
        if self._split_config.groups is None:
            return None
        labels = self._validate_per_row("groups", self._split_config.groups)
        if len(labels) < self._total_row_count:
            roles = " and ".join(self.provided_indices)
            raise InputError(
                f"The groups cover the {len(labels):,} training rows, but not the {roles} rows. If those share a group "
                "with training rows, their scores would be optimistic.",
                remedy=f"Give the groups of the {roles} rows too: after the others, or as a column of their file.",
            )
        if labels.dtype == object:
            labels = labels.astype(str)
        return np.unique(labels, return_inverse=True)[1]

    def _encode_order(self) -> NDArray[Any] | None:
        """Return a number for each row's time. A provided held-out row without a time comes last."""
        if self._split_config.order is None:
            return None
        times = self._validate_per_row("order", self._split_config.order)
        if times.dtype.kind == "M":
            times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        missing_times = np.full(self._total_row_count - len(times), np.inf)
        return np.append(as_finite_array("order", times, "float64"), missing_times)


def _get_default_fold_count(row_count: int) -> int:
    """Return more folds for fewer rows, so that there are enough validation rows to compare candidates."""
    if row_count < 2_000:
        return 5
    if row_count < 5_000:
        return 3
    return 1
