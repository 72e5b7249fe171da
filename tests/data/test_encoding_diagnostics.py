"""What the encoder drops, replaces or doubts, in training rows and in new rows."""

import json
import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from serialization_helpers import dump_encoding, parse_encoding

from tautnet.common.errors import InputError
from tautnet.data import Counts, EncodedStream, Encoding
from tautnet.data.preprocessing import matrix as matrix_module
from tautnet.data.preprocessing.drift import RowSample
from tautnet.data.preprocessing.sentinels import find_sentinels

ROW_COUNT = 1000


def make_patients(row_count, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "glucose": rng.normal(110, 12, row_count),
            "income": rng.lognormal(10, 1, row_count),
            "weight": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(75, 10, row_count)),
            "gain": np.where(rng.random(row_count) < 0.6, 0, rng.uniform(0.1, 1, row_count)),
            "town": rng.choice(["Bern", "Basel"], row_count, p=[0.75, 0.25]),
            "doctor": [f"d{index}" for index in rng.zipf(1.4, row_count)],
        }
    )


@pytest.fixture(scope="module")
def encoding():
    """Return an encoding that was saved and loaded."""
    return parse_encoding(dump_encoding(Encoding.learn(make_patients(ROW_COUNT, seed=0))))


def summarize(diagnostics):
    return [(diagnostic.kind, diagnostic.column, diagnostic.count) for diagnostic in diagnostics]


def check_rows(encoding, rows):
    return summarize(encoding.encode(rows)[1].diagnostics)


def test_unusable_columns_have_a_diagnostic_and_routine_ones_do_not():
    frame = make_patients(100, seed=0).with_columns(
        patient_id=pl.int_range(100),
        comment=pl.format("visit number {} went well", pl.int_range(100)),
        site=pl.lit("main"),
        empty=None,
        ignored=1,
    )
    encoding = Encoding.learn(frame, drop=["ignored"])
    assert sorted(summarize(encoding.diagnostics)) == [
        ("dropped_column", name, 100) for name in ("comment", "empty", "site")
    ]
    assert "Column 'comment' is not used, because it is free text." in map(str, encoding.diagnostics)
    assert pickle.loads(pickle.dumps(encoding)).diagnostics == encoding.diagnostics
    assert Encoding.learn(np.array([[0, 1], [0, 2]])).diagnostics == []


@pytest.mark.parametrize("batch_size", [1, 3, 10, 100, 3000])
def test_rows_from_the_training_distribution_have_no_diagnostic(encoding, batch_size):
    batches = list(make_patients(3000, seed=1).iter_slices(batch_size))[:200]
    assert [check_rows(encoding, batch) for batch in batches] == [[]] * len(batches)


def test_irregular_cells_are_named_with_examples(encoding):
    rows = make_patients(3, seed=1).with_columns(
        glucose=pl.Series([None, 100, 9000]), town=pl.Series(["Berne", "Bern", "Berne"])
    )
    diagnostics = encoding.encode(rows)[1].diagnostics
    assert summarize(diagnostics) == [
        ("missing_values", "glucose", 1),
        ("unseen_categories", "town", 2),
        ("out_of_range", "glucose", 1),
    ]
    assert [diagnostic.examples for diagnostic in diagnostics] == [(), ("Berne",), ("9000",)]


@pytest.mark.parametrize(
    ("name", "value", "kind"), [("weight", None, "missing_values"), ("doctor", "new", "unseen_categories")]
)
def test_routine_irregular_cells_have_a_diagnostic_only_if_much_more_frequent(encoding, name, value, kind):
    rows = make_patients(50, seed=1).with_columns(pl.lit(value).alias(name))
    assert check_rows(encoding, rows[:1]) == []
    assert check_rows(encoding, rows) == [(kind, name, 50)]


@pytest.mark.parametrize(
    ("name", "factor", "row_count"),
    [("glucose", 1 / 18, 1), ("glucose", 0.8, 100), ("weight", 2.2, 10), ("income", 1e-3, 10), ("gain", 100, 5000)],
)
def test_column_in_another_unit_has_drifted(encoding, name, factor, row_count):
    rows = make_patients(row_count, seed=1).with_columns(pl.col(name) * factor)
    [diagnostic] = encoding.encode(rows)[1].diagnostics
    assert (diagnostic.kind, diagnostic.column, diagnostic.is_below) == ("drift", name, factor < 1)
    assert f"Column {name!r} has drifted" in str(diagnostic)


def test_column_with_outliers_in_training_has_a_wider_expected_range():
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, 1))
    assert check_rows(Encoding.learn(values), [[15.0]]) == [("out_of_range", "x0", 1)]
    values[0] = 6
    assert check_rows(Encoding.learn(values), [[15.0], [-15.0], [30.0]]) == [("out_of_range", "x0", 2)]


def test_small_shift_and_later_dates_and_float32_are_not_drift(encoding):
    assert check_rows(encoding, make_patients(5000, seed=1).with_columns(pl.col("glucose") + 6)) == []
    days = pl.DataFrame({"day": [date(2020, 1, 1) + timedelta(days=index) for index in range(1100)]})
    assert check_rows(Encoding.learn(days[:1000]), days[1000:]) == []
    doses = np.array([[0.1], [0.3]] * 200)
    assert check_rows(Encoding.learn(doses), doses.astype(np.float32)) == []


def test_stream_and_blocks_give_the_diagnostics_of_the_whole_table(encoding, file, small_blocks):
    rows = make_patients(700, seed=1).with_columns(pl.col("glucose") / 18, town=pl.lit("Chur"))
    expected = encoding.encode(rows)[1].diagnostics
    assert summarize(expected) == [("unseen_categories", "town", 700), ("drift", "glucose", 700)]
    stream = EncodedStream(encoding, file(rows.write_csv()))
    assert len(list(stream)) > 5
    assert stream.diagnostics == expected
    counts = Counts()
    for block in rows.iter_slices(64):
        encoding.encode(block, counts=counts)
    assert counts.diagnostics == expected


def test_row_sample_is_bounded_and_evenly_spaced():
    sample = RowSample()
    for block in np.array_split(np.arange(100_000.0)[:, None], 317):
        sample.add_block(sample.reserve_rows(len(block)), block)
    assert sample.get_rows().ravel().tolist() == list(range(0, 100_000, 11**3))


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (np.linspace(600, 1800, 200), [-200]),
        (np.geomspace(2, 1500, 200), [-200]),
        (np.linspace(-10, 35, 200), [-999, 9999]),
        (np.linspace(20, 70, 200), [99999]),
        (np.arange(18, 90), [-1]),
        (np.arange(1, 6), [97, 98, 99]),
        (np.arange(1, 6), [-9]),
        (np.linspace(10, 30, 200), [-273.15]),
        (np.arange(1024), [65535]),
        (np.arange(500), [9998, 9999]),
    ],
)
@pytest.mark.parametrize("code_count", [2, 3, 4, 1000])
def test_repeated_far_values_are_sentinels(values, codes, code_count):
    assert find_sentinels(np.concatenate([values, np.repeat(codes, code_count), [np.nan]])) == tuple(codes)


@pytest.mark.parametrize(
    "values",
    [
        [0, *range(600, 700)],
        [-1, 0, 1, 2, 3],
        [4, 8, 16, 64],
        [1, 10, 100, 1000, 10000],
        [*range(1990, 2000), 2020],
        [1, 2, 500],
        [*range(100_000, 1_200_000, 30_000), 8_866_180],
        [-1.37, *np.linspace(0.5, 1, 50)],
        np.random.default_rng(0).lognormal(5, 2, 500),
    ],
)
def test_ordinary_extremes_are_not_sentinels(values):
    assert find_sentinels(np.repeat(np.array(values, float), 5)) == ()


def test_single_far_value_is_a_sentinel_only_if_it_is_all_nines():
    values = np.linspace(20, 70, 100)
    assert find_sentinels(np.append(values, 99999)) == (99999,)
    assert find_sentinels(np.append(values, 54321)) == ()


@pytest.mark.parametrize("convert", [np.asarray, lambda array: pl.DataFrame({"x0": array[:, 0]})])
def test_sentinels_are_encoded_as_missing_values(convert):
    with_nans = np.append(np.linspace(600, 1800, 100), [np.nan] * 20)[:, None]
    with_codes = np.nan_to_num(with_nans, nan=-999.9)
    encoding = Encoding.learn(convert(with_codes))
    assert with_codes[-1] == -999.9
    assert summarize(encoding.diagnostics) == [("sentinel_values", "x0", 20)]
    assert "holds -999.9 in 20 cells" in str(encoding.diagnostics[0])
    expected = Encoding.learn(with_nans).encode(with_nans)[0]
    for dtype in (np.float64, np.float32):
        matrix, counts = parse_encoding(dump_encoding(encoding)).encode(convert(with_codes.astype(dtype)))
        np.testing.assert_allclose(matrix, expected, atol=1e-6)
        assert counts.diagnostics == []


def test_missing_replaces_the_guess():
    frame = pl.DataFrame({"x": [*range(600, 700), -200, -200, 0, 0], "kind": ["a", "b", "c", "unknown"] * 26})
    assert [encoder.missing_count for encoder in Encoding.learn(frame, missing=()).encoders] == [0, 0]
    encoding = Encoding.learn(frame, missing=["0", "unknown"])
    assert encoding.diagnostics == []
    assert encoding.encoders[0].quantiles[0] == -200
    assert encoding.encoders[1].categories == ("a", "b", "c")
    assert parse_encoding(dump_encoding(encoding)).encode(frame)[1].missing == {"x": 2, "kind": 26}


def test_infinity_in_an_array_is_a_missing_value():
    with_nans = np.array([[1.0], [2], [3], [np.nan], [np.nan]])
    with_infinities = np.array([[1.0], [2], [3], [np.inf], [-np.inf]])
    encoding = Encoding.learn(with_infinities)
    assert encoding == Encoding.learn(with_nans)
    matrix, counts = encoding.encode(with_infinities)
    np.testing.assert_array_equal(matrix, encoding.encode(with_nans)[0])
    assert summarize(encoding.diagnostics) == summarize(counts.diagnostics) == [("infinite_cells", "x0", 2)]


@pytest.mark.parametrize(("training_dtype", "new_dtype"), [(np.float64, np.float32), (np.float32, np.float64)])
def test_categories_match_across_float_types(training_dtype, new_dtype):
    doses = np.array([[0.1], [0.2], [0.3]])
    encoding = Encoding.learn(np.tile(doses, (2, 1)).astype(training_dtype), categorical=[0])
    new_doses = doses.astype(new_dtype)
    for rows in (new_doses, pl.DataFrame({"x0": new_doses[:, 0].astype(np.float64)})):
        matrix, counts = parse_encoding(dump_encoding(encoding)).encode(rows)
        assert matrix.tolist() == np.eye(3).tolist()
        assert counts.diagnostics == []


def test_unknown_value_of_a_binary_column_gets_the_training_mean():
    encoding = parse_encoding(dump_encoding(Encoding.learn(pl.DataFrame({"town": ["Bern"] * 6 + ["Basel"] * 2}))))
    matrix, _ = encoding.encode(pl.DataFrame({"town": ["Bern", "Basel", "Chur", None]}))
    assert matrix.ravel().tolist() == [0, 1, 0.25, 0.25]


@pytest.mark.parametrize("others", [["a"], ["a", "b"], ["a", None], [f"c{index}" for index in range(40)]])
def test_category_of_one_row_is_not_stored(others):
    frame = pl.DataFrame({"name": ["Jane Doe", *others * 20]})
    record = dump_encoding(Encoding.learn(frame))
    assert "Jane" not in json.dumps(record)
    matrix, counts = parse_encoding(record).encode(frame)
    assert len(np.unique(matrix, axis=0)) == len(others) + 1
    assert counts.diagnostics == []


@pytest.mark.parametrize("convert", [list, np.array])
def test_columns_may_be_selected_by_a_boolean_mask(convert):
    array = np.tile(np.arange(12).reshape(4, 3), (2, 1))
    encoding = Encoding.learn(array, categorical=convert([False, False, True]), drop=convert([True, False, False]))
    assert encoding.column_types == {"x1": "number", "x2": "text"}
    with pytest.raises(InputError, match="each of the 3 columns"):
        Encoding.learn(array, categorical=convert([False, True]))


def make_rates(values, unit):
    return pl.DataFrame({"rate": [f"{value:g}{unit}" for value in values]})


@pytest.mark.parametrize(
    ("training", "new", "equivalent"),
    [
        (make_rates(range(30), "%"), make_rates([12, 0], ""), make_rates([12, 0], "%")),
        (make_rates(range(5, 30), "%"), make_rates([0.12], ""), make_rates([12], "%")),
        (make_rates(range(100), "%"), make_rates(np.arange(100) / 100, ""), make_rates(range(100), "%")),
        (make_rates(np.linspace(0.05, 1.5, 30), ""), make_rates([1.2], "%"), make_rates([1.2], "")),
        (make_rates(np.linspace(0, 0.3, 30), ""), make_rates([12], "%"), make_rates([0.12], "")),
    ],
)
def test_training_range_settles_the_scale_of_percentages(training, new, equivalent):
    encoding = Encoding.learn(training)
    expected = encoding.encode(equivalent)[0]
    np.testing.assert_allclose(encoding.encode(new)[0], expected, atol=1e-6)
    if "%" not in new[0, 0]:
        np.testing.assert_allclose(encoding.encode(new.cast(pl.Float64).to_numpy())[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (make_rates(range(100), "%"), make_rates([0.5], ""), "0.5 may mean 0.5% or 50%"),
        (make_rates(range(30), "%"), make_rates([500], ""), "training range of 0% to 29%"),
        (make_rates(range(100), ""), make_rates([50], "%"), "50% may mean 50 or 0.5"),
    ],
)
def test_ambiguous_scale_of_percentages_is_an_error(training, new, message):
    with pytest.raises(InputError, match=message):
        Encoding.learn(training).encode(new)


def test_thread_count_bounds_the_encoder(monkeypatch):
    pool_sizes = []

    class RecordingPool(matrix_module.ThreadPoolExecutor):
        def __init__(self, thread_count):
            pool_sizes.append(thread_count)
            super().__init__(thread_count)

    monkeypatch.setattr(matrix_module, "ThreadPoolExecutor", RecordingPool)
    monkeypatch.setattr(matrix_module, "_CELLS_PER_BLOCK", 1)
    monkeypatch.setattr(matrix_module, "_CELLS_PER_JOB", 1)
    array = np.random.default_rng(0).normal(size=(2000, 2))
    encoding = Encoding.learn(array)
    array[::400, 0] = np.arange(100, 105)
    array[:, 1] += 3
    serial, parallel = (encoding.encode(array, threads=threads)[1].diagnostics for threads in (1, 3))
    assert pool_sizes == [3]
    assert serial == parallel
    assert [diagnostic.kind for diagnostic in serial] == ["out_of_range", "drift"]
