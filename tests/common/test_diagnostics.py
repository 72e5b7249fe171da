"""Diagnostics as data, as text and as warnings."""

import pickle
from dataclasses import dataclass

import pytest

import tautnet as tn
from tautnet.common.diagnostics import MAX_EXAMPLE_LENGTH, emit_warnings, format_keyword, select_examples


@dataclass(frozen=True, kw_only=True)
class OddCells(tn.Diagnostic):
    kind = "odd_cells"

    def format(self, format_option=format_keyword):
        return f"{self.column} has {self.count} odd cells{self.format_examples()}. Use {format_option('drop')}."


DIAGNOSTIC = OddCells(column="size\x1b", count=2, examples=("a", "b"))


def test_a_warning_has_the_diagnostic_and_points_at_the_caller():
    with pytest.warns(tn.DataWarning) as records:
        emit_warnings([DIAGNOSTIC])
    [record] = records
    assert record.filename == __file__
    assert str(record.message) == r"size\x1b has 2 odd cells, such as 'a', 'b'. Use drop=."
    assert pickle.loads(pickle.dumps(record.message)).diagnostic == DIAGNOSTIC


def test_each_interface_spells_its_own_options():
    assert DIAGNOSTIC.format(lambda name: f"--{name}").endswith("Use --drop.")


def test_examples_are_few_distinct_and_short():
    assert select_examples([1, 1, "x" * 99, 2, 3]) == ("1", "x" * (MAX_EXAMPLE_LENGTH - 1) + "…", "2")
