import copy
import pickle
from collections import Counter
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from serialization_helpers import dump_encoding, parse_encoding
from sklearn.preprocessing import OneHotEncoder

from tautnet.common.errors import InputError
from tautnet.data import Encoding, read_table
from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD
from tautnet.data.preprocessing.tails import expand_tails
from tautnet.model.serialization.errors import ModelFormatError

ROW_COUNT = 400


def make_frame(**columns):
    return pl.DataFrame(columns)


def fit_transform(data, **overrides):
    return Encoding.learn(data, **overrides).encode(data)[0]


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    return make_frame(
        order_id=rng.permutation(ROW_COUNT) * 7,
        street=[f"street {index}" for index in rng.integers(60, size=ROW_COUNT)],
        amount=np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.lognormal(3, 1, ROW_COUNT)),
        color=rng.choice(["red", "green", "blue"], ROW_COUNT),
        member=rng.random(ROW_COUNT) < 0.3,
        day=[str(date(2023, 1, 1) + timedelta(days=2 * index)) for index in range(ROW_COUNT)],
        comment=[f"parcel number {index} came in good time" for index in range(ROW_COUNT)],
        token=[f"A{index:x}z" for index in range(ROW_COUNT)],
        store=["main"] * ROW_COUNT,
        empty=[None] * ROW_COUNT,
    )


def test_layout_and_description(orders):
    encoding = Encoding.learn(orders)
    matrix, counts = encoding.encode(orders)
    assert matrix.dtype == np.float32
    assert matrix.flags.c_contiguous
    assert matrix.shape == (ROW_COUNT, encoding.width)
    expected_roles = ["number", "number", "sine", "cosine", "sine", "cosine", "blank", *["level"] * 4, "code"]
    assert [feature.role for feature in encoding.features] == expected_roles
    assert [index for index, feature in enumerate(encoding.features) if feature.is_indicator] == [6, 7, 8, 9, 10]
    assert [index for index, feature in enumerate(encoding.features) if feature.continuous] == [0, 1]
    assert encoding.feature_indices == {
        "street": [11],
        "amount": [0, 6],
        "color": [7, 8, 9],
        "member": [10],
        "day": [1, 2, 3, 4, 5],
    }
    assert encoding.cardinalities == (matrix[:, -1].max() + 1,)
    assert encoding.dropped_columns == {
        "order_id": "it is an ID: hardly a value repeats",
        "comment": "it is free text",
        "token": "it is an ID: hardly a value repeats",
        "store": "it is constant",
        "empty": "it is empty",
    }
    assert list(encoding.describe()) == orders.columns
    assert counts.missing == {"amount": orders["amount"].is_nan().sum()}
    assert f"{counts.missing['amount']} missing value(s) imputed" in encoding.describe()["amount"]


def test_encoder_fields_reproduce_the_matrix(orders):
    encoding = Encoding.learn(orders)
    encoders = {encoder.name: encoder for encoder in encoding.encoders}
    matrix, _ = encoding.encode(orders)

    encoder = encoders["amount"]
    x = orders["amount"].to_numpy()
    imputed = np.where(np.isnan(x), encoder.fill_value, x.clip(encoder.lower_limit, encoder.upper_limit))
    z = (imputed - encoder.center) / encoder.scale
    magnitude = np.abs(z).clip(max=encoder.clip_limit)
    assert magnitude.max() > LINEAR_THRESHOLD
    compressed = magnitude.clip(max=LINEAR_THRESHOLD) + np.log1p((magnitude - LINEAR_THRESHOLD).clip(0))
    np.testing.assert_allclose(matrix[:, 0], np.sign(z) * compressed, rtol=1e-6)

    days = orders["day"].str.to_date().cast(pl.Int64).to_numpy()
    np.testing.assert_allclose(matrix[:, 2], np.sin(2 * np.pi * days / 7), atol=1e-6)

    one_hot = OneHotEncoder(categories=[list(encoders["color"].categories)], sparse_output=False)
    np.testing.assert_array_equal(matrix[:, 7:10], one_hot.fit_transform(orders.select("color").to_numpy()))

    is_known = matrix[:, -1] > 0
    decoded_streets = [encoders["street"].categories[int(code) - 1] for code in matrix[is_known, -1]]
    assert decoded_streets == orders["street"].filter(is_known).to_list()


def test_only_training_rows_affect_the_fit(orders):
    train_indices = np.arange(0, ROW_COUNT, 2)
    contaminated = orders.with_columns(
        amount=pl.when(pl.int_range(ROW_COUNT) % 2 == 0).then("amount").otherwise(1e9),
        color=pl.when(pl.int_range(ROW_COUNT) % 2 == 0).then("color").otherwise(pl.lit("RED")),
    )
    table = read_table(contaminated)
    encoding = Encoding.learn(table.take(train_indices))
    assert encoding == Encoding.learn(orders[train_indices])
    np.testing.assert_array_equal(
        encoding.encode(table.take(train_indices).take([3, 1]))[0], encoding.encode(orders[[6, 2]])[0]
    )


def test_columns_may_be_reordered_or_extra_but_not_missing(orders):
    encoding = Encoding.learn(orders)
    reordered = (
        orders.select(reversed(orders.columns)).drop("comment").rename(str.upper).with_columns(extra=pl.lit("inf"))
    )
    np.testing.assert_array_equal(encoding.encode(reordered)[0], encoding.encode(orders)[0])
    np.testing.assert_array_equal(encoding.encode(orders.to_numpy())[0], encoding.encode(orders)[0])
    with pytest.raises(InputError, match="no column 'color'"):
        encoding.encode(orders.drop("color"))
    case_variants = make_frame(x=[1, 2, 3], X=[3, 1, 2])
    with pytest.raises(InputError, match="no column 'X'"):
        Encoding.learn(case_variants).encode(case_variants.drop("X"))


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1.7e9)])
def test_encoding_is_invariant_to_scale_and_shift(scale, shift):
    x = np.random.default_rng(0).integers(100, size=(ROW_COUNT, 1))
    np.testing.assert_allclose(fit_transform(x * scale + shift), fit_transform(x), atol=1e-6)


@pytest.mark.parametrize("order", "CF")
def test_heavy_tails_are_extrapolated_and_extreme_outliers_clipped(order):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=2000), rng.lognormal(0, 2, 2000)])
    encoding = Encoding.learn(x)
    normal, heavy = encoding.encoders
    extremes = np.array([20 * x.max(axis=0), -20 * x.max(axis=0), 1e12 * x.max(axis=0)], order=order)
    matrix, counts = encoding.encode(extremes)
    clipped = np.array([[normal.ceiling, extremes[0, 1]], [normal.floor, heavy.floor], [normal.ceiling, heavy.ceiling]])
    z = (clipped - [normal.center, heavy.center]) / [normal.scale, heavy.scale]
    np.testing.assert_allclose(matrix, np.sign(z) * (LINEAR_THRESHOLD + np.log1p(abs(z) - LINEAR_THRESHOLD)), rtol=1e-6)
    assert counts.outside == {"x0": 3, "x1": 3}


def test_expand_tails_inverts_the_encoding():
    x = np.random.default_rng(0).standard_t(2, size=(2000, 1))
    [encoder] = Encoding.learn(x).encoders
    scaled = expand_tails(fit_transform(x).astype(np.float64))
    np.testing.assert_allclose(encoder.center + encoder.scale * scaled, x, rtol=1e-5, atol=1e-6)


def test_light_tails_stay_linear_and_heavy_tails_stay_distinct():
    rng = np.random.default_rng(0)
    heavy_tailed = np.where(rng.random(5000) < 0.95, 0, rng.lognormal(8, 1.5, 5000))
    x = np.column_stack([rng.normal(size=5000), rng.random(5000), heavy_tailed])
    matrix = fit_transform(x)
    assert all(np.corrcoef(x[:, index], matrix[:, index])[0, 1] > 0.9999 for index in (0, 1))
    assert 0.2 < np.median(matrix[heavy_tailed > 0, 2]) < 2
    assert len(np.unique(matrix[:, 2])) == len(np.unique(heavy_tailed))


def test_irregular_cells_get_bounded_inputs_and_are_counted():
    encoding = Encoding.learn(make_frame(x=np.linspace(0, 1, 30), kind=["a", "b", "c"] * 10))
    matrix, counts = encoding.encode(make_frame(x=[None, 1e300, -1e9, 1.1], kind=["a", "new", None, "B"]))
    assert np.abs(matrix).max() < 5
    assert matrix[:, 1:].tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]]
    assert counts.to_json() == {
        "blanks": {"x": 1, "kind": 1},
        "unseen": {"kind": 1},
        "outside": {"x": 2},
        "respelled": {"kind": 1},
    }
    assert counts.describe()[2] == "2 value(s) far outside the training range: 'x' (2)."


def test_constant_column_with_a_missing_value_gets_an_indicator():
    assert fit_transform(make_frame(x=[5, 5, None], kind=["a", None, "a"])).tolist() == [
        [0, 0, 0],
        [0, 0, 1],
        [0, 1, 0],
    ]


@pytest.mark.parametrize("name", ["x", "year", "humid", "lipid", "atomic_number", "price index"])
def test_sorted_distinct_numeric_column_is_kept(name):
    assert Encoding.learn(pl.DataFrame({name: range(1, 101)})).dropped_columns == {}


@pytest.mark.parametrize("name", ["id", "PassengerId", "customer_ID", "", "Unnamed: 0", "Row No."])
def test_integer_id_column_is_dropped(name):
    assert len(Encoding.learn(pl.DataFrame({name: range(1, 101), "x": range(100)})).dropped_columns) == 1


def test_categorical_column_with_a_distinct_prefix_is_not_an_id(file, small_blocks):
    path = file("person,x\n" + "".join(f"p{index % 100},{index}\n" for index in range(300)))
    assert Encoding.learn(path).cardinalities == (101,)


@pytest.mark.parametrize(
    ("cell_counts", "categories", "missing_count", "merged_count"),
    [
        ({"yes": 30, "no": 20, "YES": 1, " no": 1}, ("yes", "no"), 0, 2),
        ({"Oslo": 30, "oslo": 1, "Oslo.": 1, "Lima": 9}, ("Oslo", "Lima"), 0, 2),
        ({"AA": 30, "Aa": 20, "aa": 2}, ("AA", "Aa", "aa"), 0, 0),
        ({"SE": 9, "NA": 8, "NO": 7, "": 1}, ("SE", "NA", "NO"), 1, 0),
        ({"YES": 9, "NA": 8, "NO": 7}, ("YES", "NO"), 8, 0),
        ({"red": 9, "None": 8, "NA": 2, "#N/A": 1}, ("red", "None"), 3, 0),
        ({"007": 9, "7": 8, "7.0": 7}, ("7", "007"), 0, 7),
    ],
)
def test_fitted_categories_and_counts(cell_counts, categories, missing_count, merged_count):
    cells = list(Counter(cell_counts).elements())
    [encoder] = Encoding.learn(make_frame(x=cells), categorical=["x"]).encoders
    assert encoder.categories == categories
    assert encoder.missing_count == missing_count
    assert encoder.merged_count == merged_count


def test_new_rows_may_use_equivalent_formats_but_not_other_units():
    training = make_frame(
        flag=["yes", "no"] * 3, bit=[1, 0] * 3, code=[1, 2] * 3, rate=[10, 20] * 3, cost=["$1", "$2"] * 3
    )
    encoding = Encoding.learn(training, categorical=["code"])
    new_rows = make_frame(flag=[True, False], bit=[True, False], code=["1.0", "2.0"], rate=["10%", "20%"], cost=[1, 2])
    np.testing.assert_allclose(encoding.encode(new_rows)[0], encoding.encode(training[:2])[0], atol=1e-7)
    for name, cell, message in [("cost", "€1", "in training it was in '\\$'"), ("rate", "10k", "plain numbers")]:
        with pytest.raises(InputError, match=message):
            encoding.encode(new_rows.with_columns(pl.lit(cell).alias(name)))


@settings(max_examples=80, derandomize=True, deadline=None)
@given(arrays(float, st.tuples(st.integers(2, 12), st.integers(1, 3)), elements=st.floats(allow_infinity=False)))
def test_any_array_encodes_like_its_frame_and_round_trips(array):
    array = np.column_stack([array, np.arange(len(array))])
    encoding = Encoding.learn(array)
    matrix = encoding.encode(array)[0]
    assert np.abs(matrix).max() < 10
    frame = pl.DataFrame(array, [f"c{index}" for index in range(array.shape[1])], orient="row")
    np.testing.assert_array_equal(fit_transform(frame), matrix)
    np.testing.assert_array_equal(encoding.encode(frame)[0], matrix)
    np.testing.assert_array_equal(encoding.encode(np.asfortranarray(array)[-1:])[0], matrix[-1:])
    assert parse_encoding(dump_encoding(encoding)) == encoding


def test_sampling_and_threads_preserve_the_encoding_of_a_large_array():
    array = np.random.default_rng(0).normal(5, 2, (120_000, 64)).astype(np.float32)
    array[:, 1] = np.arange(len(array)) == 77_777
    array[::1000, 2] = np.nan
    encoding = Encoding.learn(array)
    matrix, counts = encoding.encode(array)
    assert (encoding.encoders[0].center, encoding.encoders[0].scale) == pytest.approx((5, 2), abs=0.05)
    assert np.flatnonzero(matrix[:, 1]).tolist() == [77_777]
    assert counts.missing == {"x2": 120}
    np.testing.assert_array_equal(matrix[::997], encoding.encode(array[::997])[0])


def test_array_overrides_and_invalid_arrays():
    array = np.array([[1, 5, 0.5], [2, 6, 1.5], [3, 5, 2.5]] * 2)
    assert fit_transform(array, categorical=[0], drop=["x1"])[:, 1:].tolist() == np.eye(3).tolist() * 2
    encoding = Encoding.learn(array)
    for invalid, message in [(array[:, :2], "2 columns"), (array[0], "two dimensions")]:
        with pytest.raises(InputError, match=message):
            encoding.encode(invalid)
    for invalid, message in [
        (array[:0], "no rows"),
        (array * 0, "no column to learn from"),
        (array * np.inf, "no column to learn from"),
    ]:
        with pytest.raises(InputError, match=message):
            Encoding.learn(invalid)
    assert encoding.encode(array[:0])[0].shape == (0, 3)


def test_pickle_and_json_round_trip(orders):
    encoding = Encoding.learn(orders)
    matrix = encoding.encode(orders)[0]
    for restored in (
        pickle.loads(pickle.dumps(encoding)),
        parse_encoding(dump_encoding(encoding)),
    ):
        assert restored == encoding
        np.testing.assert_array_equal(restored.encode(orders)[0], matrix)


def test_corrupted_json_is_rejected_or_gives_finite_inputs(orders):
    valid_record = dump_encoding(Encoding.learn(orders))
    table = read_table(orders[:5])
    invalid_values = [None, True, -1, 0, 1e-320, 10**400, float("nan"), "", "text", [], [[]], [0], ["a", "a"], {}]
    for value in [
        *invalid_values,
        {"named": True, "columns": []},
        *({**valid_record, "columns": [item]} for item in invalid_values),
    ]:
        with pytest.raises(ModelFormatError):
            parse_encoding(value)
    for index in (0, 1, 2, 3, 5):
        for key in valid_record["columns"][index]:
            for value in invalid_values:
                corrupted = copy.deepcopy(valid_record)
                corrupted["columns"][index][key] = value
                try:
                    matrix = parse_encoding(corrupted).encode(table)[0]
                except InputError, ModelFormatError:
                    continue
                assert np.isfinite(matrix).all()
