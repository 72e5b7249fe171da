"""The fitted transform from a table to a network's input matrix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import ArgumentError, InputError, UnknownNameError
from tautnet.common.limits import check_limit
from tautnet.data.io.options import ReadOptions
from tautnet.data.preprocessing.column_encoders import CategoricalEncoder, ColumnEncoder, DroppedColumn, NumericEncoder
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.preprocessing.fitting import EncoderFitter
from tautnet.data.preprocessing.matrix import (
    ARRAY_SOURCE_NAME,
    Feature,
    Matrix,
    MatrixWriter,
    TypedRows,
)
from tautnet.data.preprocessing.sentinels import MissingValues, split_missing_values
from tautnet.data.preprocessing.table_encoder import TableEncoder, make_positional_names
from tautnet.data.preprocessing.units import convert_unit
from tautnet.data.schema.columns import CategoricalColumn, ColumnSpec, ColumnType, FloatArray, NumericColumn
from tautnet.data.schema.names import find_name
lazy from tautnet.data.io.frames import array_to_frame
lazy from tautnet.data.io.table import Table, read_table

type ColumnKeys = Iterable[str | int | bool]  # names, indices or a mask

_MAX_LISTED_REASONS = 5


@dataclass(frozen=True)
class Encoding(TableEncoder):
    """One encoder for each source column, fitted on the training rows.

    A `data` argument is a `Table`, anything that `read_table` reads, or a 2-D array. An array's columns are
    matched by position, and are named x0, x1 and so on. A numeric array, with NaN for missing values, needs only NumPy.
    """

    encoders: tuple[ColumnEncoder, ...]
    has_column_names: bool = True  # False if fitted on an array
    # What fitting dropped or replaced. A model file does not store it.
    diagnostics: list[Diagnostic] = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def learn(
        cls, data: object, *, drop: ColumnKeys = (), categorical: ColumnKeys = (), missing: MissingValues = None
    ) -> Self:
        """Fit on every row of `data`, so pass only training rows, as in `table.take(train_indices)`.

        `drop` and `categorical` select columns by name, index or boolean mask, and override their inferred types.
        `missing` lists the values that stand for a missing one. By default, sentinels such as -999 are detected.
        """
        missing_numbers, missing_texts = (None, ()) if missing is None else split_missing_values(missing)
        array = _as_2d_array(data)
        if array is not None:
            check_limit("rows", array.shape[0], ARRAY_SOURCE_NAME)
            check_limit("columns", array.shape[1], ARRAY_SOURCE_NAME)
            names = make_positional_names(array.shape[1])
            data = array if array.dtype.kind in "fiub" else array_to_frame(array, names)

        source: np.ndarray | Table
        if isinstance(data, np.ndarray):
            source = data
            source_name = ARRAY_SOURCE_NAME
        else:
            source = data if isinstance(data, Table) else read_table(data, ReadOptions(missing=missing_texts or None))
            source_name = source.name
            names = source.names
        if not len(source):
            raise InputError(f"{source_name} has no rows of data to learn from.")
        fitter = EncoderFitter(
            drop=resolve_columns("drop", drop, names, source_name),
            categorical=resolve_columns("categorical", categorical, names, source_name),
            missing_numbers=missing_numbers,
            missing_texts=missing_texts,
        )
        encoders = fitter.fit_array(source, names) if isinstance(source, np.ndarray) else fitter.fit_table(source)
        _check_has_inputs(encoders, source_name)
        return cls(tuple(encoders), has_column_names=array is None, diagnostics=fitter.diagnostics)

    def encode(
        self,
        data: object,
        options: ReadOptions | None = None,
        *,
        counts: Counts | None = None,
        threads: int | None = None,
    ) -> tuple[Matrix, Counts]:
        """Return the C-contiguous float32 matrix of shape (rows, width), and the counts of irregular cells.

        Passing `counts` adds to those of earlier blocks.
        """
        counts = Counts() if counts is None else counts
        array = _as_2d_array(data)
        if array is not None:
            names = self._get_array_names(array.shape[1])
            if array.dtype.kind in "fiub":
                return self._encode_numeric_array(array, names, counts, threads), counts
            data = array_to_frame(array, names)
        return self.encode_table(data, counts, options, threads), counts

    def encode_rows(self, rows: TypedRows, counts: Counts, threads: int | None = None) -> Matrix:
        return self.writer.encode_rows(rows, counts, threads)

    def describe(self) -> dict[str, str]:
        """Return a description of each source column's transform."""
        return {encoder.name: encoder.describe() for encoder in self.encoders}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(encoder.name for encoder in self.encoders)

    @property
    def features(self) -> tuple[Feature, ...]:
        """The metadata of each matrix column."""
        return self.writer.features

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def cardinalities(self) -> tuple[int, ...]:
        """The number of distinct codes in each embedded column. These are the last columns of the matrix."""
        return tuple(len(encoder.categories) + 1 for encoder in self.writer.categorical_encoders if encoder.embedded)

    @cached_property
    def feature_indices(self) -> dict[str, list[int]]:
        """The matrix column indices of each source column that is used."""
        indices: dict[str, list[int]] = {name: [] for name in self.column_types}
        for index, feature in enumerate(self.features):
            indices[feature.source].append(index)
        return indices

    @cached_property
    def column_types(self) -> dict[str, ColumnType]:
        column_types: dict[str, ColumnType] = {}
        for encoder in self.encoders:
            if isinstance(encoder, CategoricalEncoder):
                column_types[encoder.name] = "text"
            elif isinstance(encoder, NumericEncoder):
                column_types[encoder.name] = "date" if encoder.is_date else "number"
        return column_types

    @cached_property
    def column_specs(self) -> dict[str, ColumnSpec]:
        return {
            encoder.name: encoder.format or self.column_types[encoder.name]
            for encoder in self.encoders
            if not isinstance(encoder, DroppedColumn)
        }

    @property
    def dropped_columns(self) -> dict[str, str]:
        """The reason for dropping each source column that is not used."""
        return {encoder.name: encoder.reason for encoder in self.encoders if isinstance(encoder, DroppedColumn)}

    @cached_property
    def writer(self) -> MatrixWriter:
        return MatrixWriter(self.encoders)

    def __getstate__(self) -> dict[str, object]:
        """Return the fields only, without the cached properties."""
        return {"encoders": self.encoders, "has_column_names": self.has_column_names, "diagnostics": self.diagnostics}

    @cached_property
    def _numeric_indices(self) -> np.ndarray:
        return np.flatnonzero([isinstance(encoder, NumericEncoder) for encoder in self.encoders])

    @cached_property
    def _percent_indices(self) -> list[int]:
        """The indices, among the numeric encoders, of the columns of percentages."""
        return [index for index, encoder in enumerate(self.writer.numeric_encoders) if encoder.unit == "%"]

    def _get_array_names(self, column_count: int) -> Sequence[str]:
        """Return the column names of an array, which has either all the source columns or only the used ones."""
        if column_count == len(self.encoders):
            return self.names
        if self.has_column_names and column_count == len(self.column_types):
            return list(self.column_types)
        raise InputError(
            f"The array has {column_count:,} columns, but the model was trained on {len(self.encoders):,}."
        )

    def _encode_numeric_array(
        self, array: np.ndarray, names: Sequence[str], counts: Counts, threads: int | None
    ) -> Matrix:
        writer = self.writer
        if names is self.names:
            numeric_indices = self._numeric_indices
        else:
            numeric_indices = np.array([names.index(encoder.name) for encoder in writer.numeric_encoders], np.intp)
        categorical_columns = {
            encoder.name: CategoricalColumn.from_numbers(array[:, names.index(encoder.name)].astype(np.float64))
            for encoder in writer.categorical_encoders
        }

        percent_columns = {}
        for index in self._percent_indices:
            column = NumericColumn(array[:, numeric_indices[index]].astype(np.float64))
            encoder = writer.numeric_encoders[index]
            percent_columns[index] = convert_unit(encoder, column, ARRAY_SOURCE_NAME, counts.percent_factors)

        def get_numeric_values(block: slice) -> FloatArray:
            values = array[block]
            if len(numeric_indices) != len(names):
                values = values.take(numeric_indices, axis=1)
            values = np.array(values, np.float64, order="C", copy=True if percent_columns else None)
            for index, percent_values in percent_columns.items():
                values[:, index] = percent_values[block]
            return values

        return writer.write_matrix(TypedRows(categorical_columns, len(array)), get_numeric_values, counts, threads)


def _as_2d_array(data: object) -> np.ndarray | None:
    """Return `data` as an array, or None if it is a table, a data frame, a list of dicts or a path."""
    if not isinstance(data, np.ndarray | list | tuple):
        return None
    if not isinstance(data, np.ndarray) and data and isinstance(data[0], Mapping):
        return None
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows differ in length.", remedy="Give every row one value for each column.") from None
    if array.ndim != 2:
        raise InputError(f"The array has shape {array.shape}.", remedy="Give it two dimensions: (rows, columns).")
    return array


def _check_has_inputs(encoders: Sequence[ColumnEncoder], source_name: str) -> None:
    if all(isinstance(encoder, DroppedColumn) for encoder in encoders):
        reasons = "".join(f" {encoder.name!r} is {encoder.describe()}." for encoder in encoders[:_MAX_LISTED_REASONS])
        raise InputError(
            f"{source_name} has no column to learn from.{reasons}", remedy="Add columns whose values vary and repeat."
        )


def resolve_columns(parameter: str, keys: ColumnKeys, names: Sequence[str], source_name: str) -> set[str]:
    """Return the elements of `names` that `keys`, the value of `parameter`, selects. A string is one name."""
    keys = [keys] if isinstance(keys, str) else list(keys)
    is_boolean = [isinstance(key, bool | np.bool_) for key in keys]
    if any(is_boolean):
        if not all(is_boolean) or len(keys) != len(names):
            raise ArgumentError(
                parameter,
                f"is a mask, so it needs True or False for each of the {len(names):,} columns, but is {keys!r:.60}.",
            )
        return {name for name, is_selected in zip(names, keys, strict=True) if is_selected}
    resolved_names = set()
    for key in keys:
        if isinstance(key, str):
            resolved_names.add(find_name(key, names, source_name))
        elif 0 <= key < len(names):
            resolved_names.add(names[key])
        else:
            raise UnknownNameError("column", key, names)
    return resolved_names
