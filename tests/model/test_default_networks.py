"""The default networks and training settings of `tautnet sweep`."""

from hypothesis import given
from hypothesis import strategies as st

from tautnet.model.default_networks import MIN_STEP_COUNT, NetworkBuilder
from tautnet.search.grid.default_grid import build_default_grid


@given(st.integers(2, 10_000_000), st.integers(1, 10_000), st.integers(1, 1_000))
def test_every_table_size_gets_enough_steps_and_bounded_epochs(row_count, column_count, output_count):
    task = "classification" if output_count > 1 else "regression"
    grid = build_default_grid(row_count, NetworkBuilder((column_count,), output_count), task, {})
    config = grid.list_points()[0].config
    assert 1 <= config.epochs <= 200
    assert row_count < 1_000 or config.epochs * row_count / config.batch_size >= MIN_STEP_COUNT
