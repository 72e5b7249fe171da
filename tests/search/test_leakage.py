"""Held-out rows must not leak into training, and what `fit` and `sweep` do about it is reported as diagnostics."""

import functools
import warnings

import numpy as np
import polars as pl
import pytest
import scipy.sparse

import tautnet as tn
from tautnet.common.diagnostics import DataWarning
from tautnet.search.identifiers import is_identifier_name

LINEAR = tn.Network(tn.Dense(1))

fit = functools.partial(tn.fit, threads=1)
sweep = functools.partial(tn.sweep, LINEAR, lr=0.01, l2=0, epochs=1, threads=1)


def make_data(row_count=100):
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, 3))
    return X, X.sum(axis=1) + random.normal(size=row_count)


def run_and_record(function, *arguments, **keywords):
    """Return the result, and the kinds of the diagnostics that were emitted as warnings."""
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        result = function(*arguments, **keywords)
    emitted = [warning for warning in caught if warning.category is DataWarning]
    assert all(warning.filename == __file__ for warning in emitted)
    assert [warning.message.diagnostic for warning in emitted] == list(result.diagnostics)
    return result, [warning.message.diagnostic.kind for warning in emitted]


@pytest.mark.parametrize("search", [fit, sweep])
def test_clean_data_gives_no_warning(search):
    assert run_and_record(search, *make_data())[1] == []


@pytest.mark.parametrize("search", [fit, sweep])
def test_a_leaky_column_gives_one_warning(search):
    X, y = make_data(200)
    result, kinds = run_and_record(search, pl.DataFrame(X).with_columns(billed=2 * y), y)
    assert kinds == ["target_leakage"]
    assert result.diagnostics[0].column == "billed"


def test_the_order_column_is_not_flagged_as_a_leak():
    days = np.arange(400.0)
    y = days + np.random.default_rng(0).normal(size=400)
    assert run_and_record(sweep, pl.DataFrame({"day": days}), y, order=days)[1] == []
    result, _ = run_and_record(sweep, pl.DataFrame({"day": days, "billed": 2 * y}), y, order=days)
    assert list(result.give_aways) == ["billed"]


def test_an_outlier_is_reported_with_its_row():
    X, y = make_data()
    row_index = np.argsort(y)[50]
    X[row_index, 1] = 123_456.7
    result, kinds = run_and_record(fit, X, y)
    assert kinds == ["extreme_outliers"]
    assert f"'x1' has an extreme outlier in row {row_index + 1}," in str(result.diagnostics[0])


def test_rows_that_share_a_group_with_test_rows_are_excluded():
    X, y = make_data()
    result, kinds = run_and_record(sweep, X[:82], y[:82], test=(X[82:], y[82:]), groups=np.arange(100) // 5)
    assert kinds == ["excluded_rows"]
    assert result.search_data.train_indices.tolist() == list(range(80))


def test_groups_must_cover_the_provided_test_rows():
    X, y = make_data()
    with pytest.raises(tn.InputError, match="groups cover the 80 training rows, but not the test rows"):
        sweep(X[:80], y[:80], test=(X[80:], y[80:]), groups=np.arange(80) // 5)


def make_copied_noise(record_count=150, copy_count=4):
    """Return each row's record, and the records' inputs and random labels."""
    random = np.random.default_rng(0)
    records = np.tile(np.arange(record_count), copy_count)
    return records, random.normal(size=(record_count, 20))[records], random.integers(2, size=record_count)[records]


def assert_records_stay_together(search_data, records):
    for train_indices, holdout_indices in [*search_data.folds, (search_data.train_indices, search_data.test_indices)]:
        assert not set(records[train_indices]) & set(records[holdout_indices])


@pytest.mark.parametrize(
    "kind", ["array", "noisy array", "bits", "images", "noisy images", "sequences", "sparse", "noisy sparse"]
)
def test_random_labels_on_copied_rows_score_at_chance(kind):
    records, X, y = make_copied_noise()
    noise = 0.05 * np.random.default_rng(1).normal(size=X.shape) if kind.startswith("noisy") else 0
    layers = [tn.Dense(64, "relu"), tn.Dense(2)]
    if kind == "bits":
        X = 1.0 * (X > 0)
    elif kind.endswith("sparse"):
        X = scipy.sparse.csr_array((X + noise) * (X > 0))
    elif kind.endswith("images"):
        X = (X + noise).reshape(-1, 5, 4, 1)
        layers.insert(0, tn.Flatten())
    elif kind == "sequences":
        X = [row.reshape(5, 4)[: 3 + record % 3] for row, record in zip(X, records, strict=True)]
        layers.insert(0, tn.GRU(16))
    else:
        X = X + noise
    network = tn.Network(*layers, loss="cross_entropy")
    result, kinds = run_and_record(tn.sweep, network, X, y, lr=0.01, l2=0, epochs=30, metric="accuracy", threads=1)
    assert kinds == ["duplicate_rows"]
    assert_records_stay_together(result.search_data, records)
    assert result.score.low < 0.5 < result.score.high


def test_rows_that_differ_only_in_a_timestamp_share_a_fold():
    random = np.random.default_rng(0)
    records = random.integers(200, size=400)
    exported = np.datetime64("2024-01-01", "ms") + random.integers(10**7, size=400).astype("m8[s]")
    X = pl.DataFrame(random.normal(size=(200, 7))[records]).with_columns(exported=exported)
    result, _ = run_and_record(fit, X, random.normal(size=200)[records])
    assert_records_stay_together(result.search_data, records)
    assert result.scores["network"]["r2"].value < 0.03
    [diagnostic] = result.diagnostics
    assert diagnostic.count == 400 - len(set(records))
    assert "the same inputs and target as another row, ignoring 'exported'." in str(diagnostic)


def test_rows_that_are_equal_without_a_dropped_column_are_described_so():
    records, X, y = make_copied_noise()
    result, _ = run_and_record(sweep, pl.DataFrame(X).with_columns(key=pl.format("k{}", pl.row_index())), 1.0 * y)
    assert_records_stay_together(result.search_data, records)
    assert "Found 450 rows with the same inputs and target as another row, ignoring 'key'." in str(
        result.diagnostics[-1]
    )


@pytest.mark.parametrize("keywords", [{"order": np.arange(600)}, {"groups": np.arange(600) // 2}])
def test_duplicates_stay_together_with_an_order_or_groups(keywords):
    records, X, y = make_copied_noise()
    result, kinds = run_and_record(sweep, X, 1.0 * y, **keywords)
    assert kinds == ["duplicate_rows"]
    assert_records_stay_together(result.search_data, records)
    if "groups" in keywords:
        assert_records_stay_together(result.search_data, keywords["groups"])


def test_duplicates_that_connect_all_groups_are_reported_as_optimistic():
    _, X, y = make_copied_noise()
    result, _ = run_and_record(sweep, X, 1.0 * y, groups=np.random.default_rng(0).integers(10, size=600))
    assert "may be optimistic" in str(result.diagnostics[0])


def test_an_oversampled_rare_class_stays_together_and_reaches_every_fold():
    records = np.append(np.arange(1500), np.arange(15))
    X = np.random.default_rng(0).normal(size=(1500, 5))[records]
    y = 1 * (records < 15)
    network = tn.Network(tn.Dense(2), loss="cross_entropy")
    result, _ = run_and_record(tn.sweep, network, X, y, lr=0.01, l2=0, epochs=1, threads=1)
    assert_records_stay_together(result.search_data, records)
    assert y[result.search_data.test_indices].sum() == 6
    assert all(y[validation_indices].sum() >= 4 for _, validation_indices in result.search_data.folds)


def test_provided_test_rows_that_are_training_rows_are_counted():
    X, y = make_data()
    result, kinds = run_and_record(sweep, X[:80], y[:80], test=(X[70:], y[70:]))
    assert kinds == ["duplicate_test_rows"]
    assert result.diagnostics[0].count == 10


def test_a_held_out_row_does_not_count_toward_its_own_category():
    random = np.random.default_rng(0)
    shops = random.integers(1000, size=11_200)
    x = random.normal(size=len(shops))
    y = x + random.normal(size=1000)[shops] + 0.3 * random.normal(size=len(shops))
    X = pl.DataFrame({"x": x, "shop": [f"s{shop}" for shop in shops]})
    result, _ = run_and_record(fit, X[:1200], y[:1200])
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        new_errors = result.best.predict(X[1200:]) - y[1200:]
    held_out_errors = result.out_of_fold[:, 0] - y[:1200]
    row_counts = np.bincount(shops[:1200], minlength=1000)
    # In both cases, the shop has one other training row.
    expected = np.std(new_errors[row_counts[shops[1200:]] == 1])
    assert np.std(held_out_errors[row_counts[shops[:1200]] == 2]) == pytest.approx(expected, rel=0.15)
    assert result.score.value == pytest.approx(np.std(new_errors), rel=0.1)


def make_patients(effect_size):
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(50), 8)
    x = random.normal(size=400)
    y = 0.5 * x + effect_size * random.normal(size=50)[patients] + 0.3 * random.normal(size=400)
    return pl.DataFrame({"patient_id": [f"p{patient}" for patient in patients], "x": x}), y


@pytest.mark.parametrize("search", [fit, functools.partial(sweep, epochs=100)])
def test_a_repeating_identifier_gives_the_score_for_new_ones_too(search):
    result, kinds = run_and_record(search, *make_patients(effect_size=1))
    assert kinds == ["repeated_identifier"]
    [diagnostic] = result.diagnostics
    assert diagnostic.known_score == result.score
    assert result.score.value < 0.45
    assert diagnostic.new_score.low < np.hypot(1, 0.3) < diagnostic.new_score.high


def test_an_identifier_without_an_effect_or_with_groups_gives_no_warning():
    assert run_and_record(fit, *make_patients(effect_size=0))[1] == []
    X, y = make_patients(effect_size=1)
    assert run_and_record(sweep, X, y, groups=X["patient_id"])[1] == []


def test_identifiers_are_recognized_by_their_names():
    assert all(map(is_identifier_name, ["patient_id", "PatientID", "Subject", "customer no.", "userid", "ID"]))
    assert not any(map(is_identifier_name, ["paid", "acid", "town", "customer_type", "user_age", "2024", "code"]))
