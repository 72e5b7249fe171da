"""The interface that converts a table's columns to a model's inputs, for both the library and the command."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tautnet.common.errors import InputError
from tautnet.data.io.options import ReadOptions
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.preprocessing.matrix import TypedRows
from tautnet.data.schema.columns import ColumnSpec, ColumnType, FloatArray, NumericColumn
from tautnet.data.schema.names import match_names
lazy from tautnet.data.io.table import Table, read_table

_MAX_LISTED_COLUMNS = 10


def make_positional_names(column_count: int) -> tuple[str, ...]:
    """Return the names of an array's columns: x0, x1 and so on."""
    return tuple(f"x{index}" for index in range(column_count))


class TableEncoder(ABC):
    """Finds a model's source columns in a table. Subclasses define how they are transformed."""

    has_column_names: bool  # False if the training data was an array

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The names of all columns of the training data, in order."""

    @property
    @abstractmethod
    def column_types(self) -> Mapping[str, ColumnType]:
        """The type of each column that the model uses."""

    @property
    def column_specs(self) -> Mapping[str, ColumnSpec]:
        """How to read each column that the model uses: by its training format, or else by its type."""
        return self.column_types

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns of the input matrix."""

    @abstractmethod
    def encode_rows(self, rows: TypedRows, counts: Counts, threads: int | None = None) -> np.ndarray:
        """Return the input matrix for `rows`, and add the imputed and out-of-range cells to `counts`."""

    def encode_table(
        self, data: object, counts: Counts, options: ReadOptions | None = None, threads: int | None = None
    ) -> np.ndarray:
        """Return the input matrix for `data`, which is a `Table`, a data frame or a path."""
        if isinstance(data, Table):
            table = data
        else:
            is_positional = not self.has_column_names
            table = read_table(data, options, kinds=self.column_specs, keep_all_rows=True, is_positional=is_positional)
        table_names = self.find_columns(table.names, table.name)
        specs = {table_names[name]: spec for name, spec in self.column_specs.items()}
        stored_columns = table.load_columns(specs)
        counts.add_reading_diagnostics(table.get_diagnostics(specs), table_names)
        rows = TypedRows(
            columns={name: stored_columns[table_name] for name, table_name in table_names.items()},
            row_count=len(table),
            source_name=table.name,
            format_location=lambda row_index, name: table.format_location(row_index, table_names[name]),
            get_stored_indices=table.get_stored_indices,
        )
        return self.encode_rows(rows, counts, threads)

    def get_excluded_columns(
        self, available_names: Sequence[str], reserved_names: Collection[str | None]
    ) -> Collection[str | None]:
        """Return the columns to skip when matching by position.

        `reserved_names` serve another purpose, such as sample weights. They are skipped unless the inputs can be
        matched by name, or the column count is already right.
        """
        is_matched_by_name = self.has_column_names or len(match_names(self.names, available_names)) == len(self.names)
        if is_matched_by_name or len(available_names) == len(self.names):
            return ()
        return reserved_names

    def find_columns(self, available_names: Sequence[str], source_name: str) -> dict[str, str]:
        """Map the name of each column that the model uses to its name in `available_names`."""
        matches = match_names(self.names, available_names)
        # Unused columns must match too: a file's x1, x2, x3 are an array's x0, x1, x2.
        if not self.has_column_names and len(matches) < len(self.names):
            if len(available_names) != len(self.names):
                raise InputError(
                    f"{source_name} has {len(available_names):,} column(s) of inputs, but the model was trained on "
                    f"an array with {len(self.names):,}.",
                    remedy="Give only those columns, in the same order.",
                )
            matches = dict(zip(self.names, available_names, strict=True))
        missing_names = [name for name in self.column_types if name not in matches]
        if missing_names:
            unmatched_names = [name for name in available_names if name not in matches.values()]
            raise _make_missing_columns_error(source_name, missing_names, unmatched_names)
        return {name: matches[name] for name in self.column_types}


class PassthroughEncoder(TableEncoder):
    """Copies a table's numbers unchanged, for a model that was trained without an `Encoding`.

    Columns are matched by name if `names` is not empty, and otherwise by position.
    """

    def __init__(self, width: int, names: Sequence[str]) -> None:
        self.has_column_names = bool(names)
        self._names = tuple(names) or make_positional_names(width)

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    @property
    def column_types(self) -> dict[str, ColumnType]:
        return dict.fromkeys(self._names, "number")

    @property
    def width(self) -> int:
        return len(self._names)

    def encode_rows(self, rows: TypedRows, counts: Counts, threads: int | None = None) -> FloatArray:
        matrix = np.empty((rows.row_count, self.width))
        stored_indices = rows.get_stored_indices(slice(None))
        for column_index, name in enumerate(self._names):
            column = rows.columns[name]
            assert isinstance(column, NumericColumn)
            values = column.values[stored_indices]
            is_missing = np.isnan(values)
            if is_missing.any():
                location = rows.format_location(int(is_missing.argmax()), name)
                raise InputError(
                    f"{location} is blank, and a model trained on unscaled arrays cannot impute missing values.",
                    remedy="Fill it in.",
                )
            matrix[:, column_index] = values
        return matrix


def _make_missing_columns_error(source_name: str, missing_names: list[str], unmatched_names: list[str]) -> InputError:
    problem = f"{source_name} has no column {missing_names[0]!r}, which the model needs."
    if len(missing_names) > 1:
        problem += f" Also missing: {', '.join(map(repr, missing_names[1:_MAX_LISTED_COLUMNS]))}."
    if unmatched_names:
        problem += f" Its other columns are {', '.join(map(repr, unmatched_names[:_MAX_LISTED_COLUMNS]))}."
    return InputError(problem, remedy="Add it, or rename one.")
