"""The tally of the irregular cells in new rows, and the diagnostics that follow from it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from tautnet.common.diagnostics import Diagnostic, select_examples
from tautnet.data.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from tautnet.data.preprocessing.diagnostics import (
    InfiniteValues,
    OutOfRangeValues,
    UnexpectedMissingValues,
    UnseenCategories,
)
from tautnet.data.preprocessing.drift import DriftDetector, RowSample, is_significant_excess

_MAX_LISTED_COLUMNS = 5
_UNREADABLE_KINDS = ("unreadable_cells", "infinite_cells")  # the diagnostics of cells that were read as missing
_MIN_EXCESS_FRACTION = 0.1  # of the rows: more missing or unseen values than in training matter only beyond this


@dataclass
class Counts:
    """Cell counts by source column, over any number of blocks of rows. A column with a count of 0 is absent."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)  # categories that are unknown to the encoder
    outside: Counter[str] = field(default_factory=Counter)  # numbers far outside the training range
    respelled: Counter[str] = field(default_factory=Counter)  # categories that matched only after normalization

    def __post_init__(self) -> None:
        self.infinite: dict[str, int] = {}  # these are among `missing`
        self.unreadable: dict[str, int] = {}  # likewise
        self.clipped: dict[str, int] = {}  # those of `outside` that are also beyond the `expected_range`
        self.examples: dict[str, tuple[str, ...]] = {}  # of a column's clipped or unseen values
        self.reading_diagnostics: list[Diagnostic] = []
        self.percent_factors: dict[tuple[str, str], float] = {}
        self.sample = RowSample()  # of the numeric columns
        # `MatrixWriter` sets what the rows are compared with.
        self.encoders: Mapping[str, NumericEncoder | CategoricalEncoder] = {}
        self.drift_detector: DriftDetector | None = None

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The diagnostics of all the rows so far. Irregular cells that are as common as in training give none."""
        diagnostics = list(self.reading_diagnostics)
        if self.drift_detector is None:
            return diagnostics
        for name, count in self.infinite.items():
            diagnostics.append(InfiniteValues(column=name, count=count))
        for name, total in self.missing.items():
            encoder = self.encoders[name]
            count = total - self.infinite.get(name, 0) - self.unreadable.get(name, 0)  # those have a diagnostic
            if count > 0 and self._is_unexpected(count, encoder.missing_count, encoder.row_count):
                fraction = encoder.missing_count / max(encoder.row_count, 1)
                diagnostics.append(UnexpectedMissingValues(column=name, count=count, training_fraction=fraction))
        for name, count in self.unseen.items():
            encoder = self.encoders[name]
            assert isinstance(encoder, CategoricalEncoder)
            # The values that occurred once in training estimate the frequency of unseen ones (Good-Turing).
            if self._is_unexpected(count, encoder.rare_count, encoder.row_count):
                diagnostics.append(UnseenCategories(column=name, count=count, examples=self.examples[name]))

        drifts = self.drift_detector.find_drift(self.sample)
        for name, count in self.clipped.items():
            encoder = self.encoders[name]
            assert isinstance(encoder, NumericEncoder)
            if all(drift.column != name for drift in drifts):
                diagnostics.append(
                    OutOfRangeValues(
                        column=name, count=count, examples=self.examples[name], training_range=encoder.format_range()
                    )
                )
        return diagnostics + drifts

    def _is_unexpected(self, count: int, training_count: int, training_row_count: int) -> bool:
        if not training_count:
            return True
        if not training_row_count:
            return False
        row_count = self.sample.row_count
        is_large = count / row_count >= 2 * training_count / training_row_count + _MIN_EXCESS_FRACTION
        is_large = is_large or count == row_count
        return is_large and is_significant_excess(count, row_count, training_count, training_row_count)

    def add_reading_diagnostics(self, diagnostics: Iterable[Diagnostic], source_names: Mapping[str, str]) -> None:
        """Add the diagnostics of a source. `source_names` maps the model's column names to the source's."""
        for diagnostic in diagnostics:
            if diagnostic in self.reading_diagnostics:  # each block of one table has them all
                continue
            self.reading_diagnostics.append(diagnostic)
            if diagnostic.kind in _UNREADABLE_KINDS:
                for name, source_name in source_names.items():
                    if source_name == diagnostic.column:
                        self.unreadable[name] = self.unreadable.get(name, 0) + diagnostic.count

    def add_examples(self, name: str, values: Iterable[str]) -> None:
        self.examples[name] = select_examples([*self.examples.get(name, ()), *select_examples(values)])

    def add(self, other: Self) -> None:
        """Add the cell counts and examples of `other`, which another thread took from the same rows."""
        self.missing.update(other.missing)
        self.unseen.update(other.unseen)
        self.outside.update(other.outside)
        self.respelled.update(other.respelled)
        for counter, other_counter in ((self.infinite, other.infinite), (self.clipped, other.clipped)):
            for name, count in other_counter.items():
                counter[name] = counter.get(name, 0) + count
        for name, examples in other.examples.items():
            self.add_examples(name, examples)

    def to_json(self) -> dict[str, dict[str, int]]:
        return {
            "blanks": dict(self.missing),
            "unseen": dict(self.unseen),
            "outside": dict(self.outside),
            "respelled": dict(self.respelled),
        }

    def describe(self) -> list[str]:
        """Return one sentence for each counter that is not empty."""
        descriptions = (
            (self.missing, "missing value(s) imputed"),
            (self.unseen, "value(s) unseen or rare in training"),
            (self.outside, "value(s) far outside the training range"),
            (self.respelled, "value(s) matched to a category with a different spelling"),
        )
        return [_describe_counter(counter, description) for counter, description in descriptions if counter]


def _describe_counter(counter: Counter[str], description: str) -> str:
    columns = ", ".join(f"{name!r} ({count:,})" for name, count in counter.most_common(_MAX_LISTED_COLUMNS))
    if len(counter) > _MAX_LISTED_COLUMNS:
        columns += f" and {len(counter) - _MAX_LISTED_COLUMNS:,} more column(s)"
    return f"{counter.total():,} {description}: {columns}."
