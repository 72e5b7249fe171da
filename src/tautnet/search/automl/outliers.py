"""Imputation of extreme outliers. One can decide a linear model's coefficient, and its error the stacking weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD, NumericEncoder
from tautnet.data.preprocessing.fitting import fit_array_encoders
from tautnet.data.preprocessing.tails import expand_tails
from tautnet.data.raw_dataset import RawDataset
from tautnet.metrics.scores import Array
from tautnet.search.search_data import Outlier, SearchData

MIN_OUTLIER_GAP = math.log(30)  # from the next smaller encoded value; in the tails, those are logarithms
MAX_OUTLIERS_PER_COLUMN = 3  # more of them are probably a sentinel value with a meaning
EXTREME_TARGET_FRACTION = 0.01  # at each end


@dataclass(frozen=True, kw_only=True)
class ExtremeOutliers(Diagnostic):
    """`examples` are the numbers of all their rows."""

    kind = "extreme_outliers"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        found = "an extreme outlier in row" if self.count == 1 else "extreme outliers in rows"
        return (
            f"Column {self.column!r} has {found} {', '.join(self.examples)}, so training imputed the column's median. "
            "The model's scores, unlike the candidates', use the original values."
        )


def impute_outliers(search_data: SearchData, raw_datasets: Sequence[RawDataset]) -> SearchData:
    """Replace each outlier in the training rows by its column's median. `raw_datasets` hold all the original rows."""
    encoding = search_data.preprocessor.encoding
    features = search_data.dataset.features
    assert encoding is not None
    assert isinstance(features, np.ndarray)
    numeric_encoders = encoding.writer.numeric_encoders  # their values are the first features
    outlier_rows = dict(_find_outlier_rows(search_data, features[:, : len(numeric_encoders)]))
    if not outlier_rows:
        return search_data

    narrowed = {}
    for feature_index, row_indices in outlier_rows.items():
        encoder = numeric_encoders[feature_index]
        column = features[:, feature_index]
        narrowed[encoder.name] = _narrow_range(encoder, column, search_data.train_indices, row_indices)
    encoding = replace(encoding, encoders=tuple(narrowed.get(encoder.name, encoder) for encoder in encoding.encoders))
    features = np.concatenate([encoding.encode(raw_dataset.X)[0] for raw_dataset in raw_datasets])

    row_numbers = raw_datasets[0].get_row_numbers()
    outliers = []
    diagnostics = list(search_data.diagnostics)
    for feature_index, row_indices in outlier_rows.items():
        for row_index in row_indices:
            outlier = Outlier(
                row=int(row_numbers[row_index]),
                column=numeric_encoders[feature_index].name,
                row_index=row_index,
                feature_index=feature_index,
                encoded_value=features[row_index, feature_index],
            )
            outliers.append(outlier)
        features[row_indices, feature_index] = 0  # the encoded median
        examples = tuple(map(str, np.sort(row_numbers[row_indices])))
        name = numeric_encoders[feature_index].name
        diagnostics.append(ExtremeOutliers(column=name, count=len(row_indices), examples=examples))
    return replace(
        search_data,
        preprocessor=replace(search_data.preprocessor, encoding=encoding),
        dataset=replace(search_data.dataset, features=features),
        outliers=tuple(sorted(outliers)),
        diagnostics=tuple(diagnostics),
    )


def restore_outliers(search_data: SearchData, row_indices: RowIndices) -> Dataset:
    """Return the features of `row_indices` as they were before imputation."""
    assert isinstance(search_data.dataset.features, np.ndarray)
    features = search_data.dataset.features[row_indices]
    for outlier in search_data.outliers:
        features[row_indices == outlier.row_index, outlier.feature_index] = outlier.encoded_value
    return Dataset(features)


def _find_outlier_rows(search_data: SearchData, numeric_features: Array) -> Iterator[tuple[int, RowIndices]]:
    """Yield a feature's index and the training rows whose value is far beyond all others, while their target is not."""
    train_indices = search_data.train_indices
    max_magnitudes = np.maximum(numeric_features.max(axis=0), -numeric_features.min(axis=0))
    for feature_index in np.flatnonzero(max_magnitudes > LINEAR_THRESHOLD + MIN_OUTLIER_GAP).tolist():
        magnitudes = np.abs(numeric_features[train_indices, feature_index])
        tail = np.flatnonzero(magnitudes > LINEAR_THRESHOLD)
        tail = tail[np.argsort(-magnitudes[tail])]
        gaps = -np.diff(magnitudes[tail], append=LINEAR_THRESHOLD)
        wide_gap_indices = np.flatnonzero(gaps[:MAX_OUTLIERS_PER_COLUMN] > MIN_OUTLIER_GAP)
        if not len(wide_gap_indices):
            continue
        outlier_indices = train_indices[tail[: wide_gap_indices[-1] + 1]]
        if search_data.preprocessor.target.is_regression:
            levels = [EXTREME_TARGET_FRACTION, 1 - EXTREME_TARGET_FRACTION]
            low, high = np.quantile(search_data.y_true[train_indices], levels)
            y_true = search_data.y_true[outlier_indices, 0]
            outlier_indices = outlier_indices[(low <= y_true) & (y_true <= high)]
        if len(outlier_indices):
            yield feature_index, outlier_indices


def _narrow_range(
    encoder: NumericEncoder, encoded: Array, train_indices: RowIndices, outlier_indices: RowIndices
) -> NumericEncoder:
    """Return `encoder` without the range that only the outliers gave it, so that it clips the next such value."""
    inliers = encoded[np.setdiff1d(train_indices, outlier_indices)].astype(np.float64)
    [refitted] = fit_array_encoders(
        encoder.center + encoder.scale * expand_tails(inliers)[:, None], [encoder.name], (), ()
    )
    if not isinstance(refitted, NumericEncoder):
        return encoder
    outlier_values = encoded[outlier_indices]
    floor = refitted.floor if outlier_values.min() < inliers.min() else encoder.floor
    ceiling = refitted.ceiling if outlier_values.max() > inliers.max() else encoder.ceiling
    return replace(encoder, floor=floor, ceiling=ceiling)
