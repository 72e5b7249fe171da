"""`tn.fit`, through its public interface."""

import contextlib
import functools
import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeCV

import tautnet as tn
from tautnet.common.threads import DeadlineExceeded, set_deadline
from tautnet.data.duplicates import has_duplicate_rows, hash_rows
from tautnet.data.raw_dataset import RawDataset
from tautnet.search import trials
from tautnet.search.automl import search
from tautnet.search.automl.fit import prepare_automl_search
from tautnet.search.automl.result import FitInterrupted
from tautnet.search.executors import ThreadExecutor
from tautnet.search.search_data import SplitConfig

fit = functools.partial(tn.fit, threads=1)


def make_nonlinear_data(row_count, seed=0):
    """Return a nonlinear relation whose noise grows with the target."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, 4))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    return X, signal + (0.1 + 0.4 * (signal > 0)) * random.normal(size=row_count)


def compute_rmse(y_pred, y):
    return np.sqrt(np.mean((y_pred - y) ** 2))


def prepare_search(X, y, executor):
    return prepare_automl_search(
        RawDataset(X, y), task=None, split_config=SplitConfig(test=0), metric_name=None, seed=0, executor=executor
    )


@pytest.fixture(scope="module")
def result():
    return fit(*make_nonlinear_data(1200))


def test_it_outperforms_a_linear_model_and_estimates_its_error(result):
    X, y = make_nonlinear_data(4000, seed=1)
    assert result.comparisons == {"linear": "better", "constant": "better"}
    assert compute_rmse(result.best.predict(X), y) < 0.4 * y.std()
    assert result.score.value == pytest.approx(compute_rmse(result.best.predict(X), y), rel=0.12)
    assert result.score.value == pytest.approx(compute_rmse(result.out_of_fold[:, 0], make_nonlinear_data(1200)[1]))
    assert sum(candidate.ensemble_weight for candidate in result.candidates) == pytest.approx(1)
    assert all(candidate.fold_count == 5 for candidate in result.blended)
    assert any(candidate.fold_count < 5 for candidate in result.candidates)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_new_rows(result, level):
    X, y = make_nonlinear_data(4000, seed=1)
    low, high = result.best.predict_interval(X, level).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(level, abs=0.12 * (level * (1 - level)) ** 0.5)


def test_intervals_widen_where_the_noise_is(result):
    X, _ = make_nonlinear_data(2000, seed=1)
    widths = np.ptp(result.best.predict_interval(X), axis=1)
    y_pred = result.best.predict(X)
    assert widths[y_pred > 0.5].mean() > 1.5 * widths[y_pred < -0.5].mean()
    assert all(coverage.covered.low < coverage.level < coverage.covered.high for coverage in result.coverage)
    with pytest.raises(tn.InputError, match="level"):
        result.best.predict_interval(X, 90)


def test_intervals_survive_saving_and_pickling(result, tmp_path):
    X, _ = make_nonlinear_data(50, seed=1)
    result.best.save(tmp_path / "model")
    for restored in (tn.load(tmp_path / "model"), pickle.loads(pickle.dumps(result.best))):
        np.testing.assert_array_equal(restored.predict_interval(10 * X), result.best.predict_interval(10 * X))


class ReversedExecutor:
    """Runs the trials in reverse, and pickles them and their results as a cluster would."""

    def run(self, search_data, batch):
        for index in reversed(range(len(batch))):
            trial = pickle.loads(pickle.dumps(batch[index]))
            [result] = trials.run_trials(search_data, [trial], 1)
            yield index, pickle.loads(pickle.dumps(result))


def test_only_the_seed_changes_the_model():
    X, y = make_nonlinear_data(100)
    expected = fit(X, y).best.predict(X)
    reordered = prepare_search(X, y, ReversedExecutor()).run(1)
    np.testing.assert_array_equal(reordered.best.predict(X), expected)
    np.testing.assert_array_equal(tn.fit(X, y, threads=3).best.predict(X), expected)
    assert (fit(X, y, seed=1).best.predict(X) != expected).any()


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_noise_is_predicted_no_better_than_by_a_constant(class_count):
    gains = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        y = random.integers(class_count, size=200) if class_count else random.normal(size=200)
        result = fit(random.normal(size=(200, 10)), y)
        gains.append(1 - result.score.value / result.scores["constant"][result.metric.name].value)
        assert result.comparisons["constant"] != "better"
    assert np.mean(gains) < 0.004


def test_duplicate_rows_of_noise_do_not_inflate_the_score():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 8))
    y = random.normal(size=60)
    assert fit(np.tile(X, (4, 1)), np.tile(y, 4)).comparisons["constant"] != "better"


def test_rows_that_are_equal_by_chance_are_learned():
    X = np.random.default_rng(0).integers(2, size=(200, 2))
    assert fit(X, X[:, 0] ^ X[:, 1]).scores["network"]["accuracy"].value == 1


@pytest.mark.parametrize(("row_count", "other_columns"), [(250, []), (1000, []), (1000, ["region", "latitude"])])
def test_a_lookup_table_is_learned(row_count, other_columns):
    random = np.random.default_rng(0)
    towns = pl.DataFrame({"latitude": random.normal(size=50), "y": random.normal(size=50)}).with_row_index()
    towns = towns.with_columns(town=pl.format("t{}", "index"), region=pl.format("r{}", pl.col("index") // 5))
    table = towns[random.integers(50, size=row_count)]
    assert fit(table.select("town", *other_columns), table["y"]).scores["network"]["r2"].value > 0.9


def test_an_estimator_learns_a_lookup_table_of_codes():
    random = np.random.default_rng(0)
    town = random.integers(50, size=500)
    X = random.choice(90_000, 50, replace=False)[town, None]
    y = random.normal(size=50)[town]
    assert tn.AutoRegressor(categorical=[0], n_jobs=1).fit(X, y).score(X, y) > 0.99


def test_frequent_pairs_of_categories_are_not_duplicates():
    X = np.minimum(np.random.default_rng(0).zipf(1.5, (2000, 2)), 40)
    assert not has_duplicate_rows(X, hash_rows(X, X.sum(axis=1)))


@pytest.mark.parametrize("repeat_count", [2, 30])
@pytest.mark.parametrize(
    "kind", ["one measurement", "rounded measurements", "measurements and categories", "many categories"]
)
def test_duplicate_rows_are_detected(kind, repeat_count):
    random = np.random.default_rng(0)
    measured = random.normal(size=(300, 4))
    categories = random.integers(50, size=(300, 4))
    X = {
        "one measurement": measured[:, :1],
        "rounded measurements": measured.round(2),
        "measurements and categories": np.column_stack([measured[:, 0], categories[:, 0], categories[:, 1] % 2]),
        "many categories": categories,
    }[kind].repeat(repeat_count, axis=0)
    assert has_duplicate_rows(X, hash_rows(X, random.normal(size=300).repeat(repeat_count)))


def test_probabilities_are_calibrated_for_a_rare_class_too():
    def draw_rows(row_count, random):
        X = random.normal(size=(row_count, 3))
        odds = np.exp(np.column_stack([0 * X[:, 0], 1.5 * X[:, 0], X[:, 1] - 4]))
        p = odds / odds.sum(axis=1, keepdims=True)
        return X, (p.cumsum(axis=1) < random.random((row_count, 1))).sum(axis=1), p

    random = np.random.default_rng(0)
    X, y, _ = draw_rows(3000, random)
    X_new, _, true_probabilities = draw_rows(5000, random)
    y_score = fit(X, y).best.predict_proba(X_new)
    assert abs(y_score - true_probabilities).mean() < 0.02
    assert y_score[:, 2].mean() == pytest.approx(np.mean(y == 2), rel=0.15)


@pytest.mark.parametrize("format_price", ["${:,.2f}".format, str])
def test_numeric_strings_give_the_same_model_as_numbers(format_price):
    X, y = make_nonlinear_data(300)
    prices = np.rint(500_000 + 100_000 * y).astype(int)
    price_strings = [format_price(price) for price in prices.tolist()]
    expected = tn.fit(X[:200], prices[:200], test=(X[200:], prices[200:]))
    actual = tn.fit(X[:200], price_strings[:200], test=(X[200:], price_strings[200:]))
    np.testing.assert_array_equal(actual.best.predict(X), expected.best.predict(X))
    assert actual.score == expected.score


def test_class_numbers_as_strings_stay_classes():
    X, _ = make_nonlinear_data(240)
    labels = [str(100 + 7 * (row % 12)) for row in range(240)]
    assert set(tn.fit(X, labels).best.classes) == set(labels)


def test_high_cardinality_codes_do_not_mask_numeric_features():
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 3))
    shop, clerk = random.integers(0, [[800], [1600]], (2, 12_000))
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * random.normal(size=800)[shop]
    X = pl.DataFrame(x).with_columns(shop_code=shop, clerk_code=clerk)
    model = tn.fit(X[:10_000], (signal + random.normal(size=12_000))[:10_000]).best
    assert compute_rmse(model.predict(X[10_000:]), signal[10_000:]) < 0.5  # the RMSE of ignoring the shops


def test_fifty_rows_with_a_class_of_one():
    X, _ = make_nonlinear_data(50)
    labels = np.where(X[:, 3] > 0, "up", "down")
    labels[7] = "odd"
    result = fit(X, labels)
    assert result.best.classes.tolist() == ["down", "odd", "up"]
    assert np.isnan(result.out_of_fold).any(axis=1).nonzero()[0].tolist() == [7]
    assert result.scores["network"]["accuracy"].value > 0.85
    assert 0 < result.best.predict_proba(X)[:, 1].mean() < 0.1


def test_a_linear_relation_is_extrapolated_as_well_as_by_ridge():
    random = np.random.default_rng(0)
    X = random.normal(size=(3100, 12))
    y = 1e6 + X @ random.normal(size=12) + 0.3 * random.normal(size=3100)
    model = fit(X[:400], y[:400]).best
    ridge = RidgeCV().fit(X[:400], y[:400])
    assert compute_rmse(model.predict(X[400:]), y[400:]) < 1.02 * compute_rmse(ridge.predict(X[400:]), y[400:])


def test_a_lower_bound_of_the_target_is_respected():
    X, y = make_nonlinear_data(300)
    assert fit(X, np.maximum(y, 0)).best.predict(make_nonlinear_data(2000, seed=1)[0]).min() == 0


def test_zero_weight_rows_do_not_affect_training():
    X, _ = make_nonlinear_data(200)
    has_weight = np.arange(200) % 2 == 0
    y_pred = fit(X, np.where(has_weight, X[:, 0], -X[:, 0]), sample_weight=has_weight).best.predict(X)
    assert compute_rmse(y_pred, X[:, 0]) < 0.1


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_leaky_columns_are_reported(task):
    X, y = make_nonlinear_data(300)
    columns = {"correlated": y + X[:, 3], "x": X[:, 0]}
    if task == "regression":
        leaky_columns = {"billed": np.exp(y)}
    else:
        y = y > 1.5
        leaky_columns = {
            "status": np.where(y, "closed", np.where(X[:, 1] > 0, "open", "new")),
            "fee": np.where(y, X[:, 2], np.nan),
        }
    assert set(fit(pl.DataFrame(columns | leaky_columns), y).give_aways) == set(leaky_columns)


def test_with_an_order_the_model_still_learns_from_the_latest_rows():
    X, _ = make_nonlinear_data(200)
    is_late = np.arange(200) >= 185
    X[:, 1] = is_late
    result = fit(X, X[:, 0] + 3 * is_late, order=np.arange(200))
    assert result.out_of_fold_indices.min() == 100
    assert compute_rmse(result.best.predict(X[is_late]), X[is_late, 0] + 3) < 0.5


def test_provided_test_rows_are_scored_by_the_final_model():
    X, y = make_nonlinear_data(100, seed=1)
    result = fit(*make_nonlinear_data(100), test=(X, y))
    assert result.scored_on == "test"
    assert result.score.value == pytest.approx(compute_rmse(result.best.predict(X), y))


@pytest.mark.parametrize("trial_count", [12, 25])
def test_ctrl_c_keeps_the_best_ensemble_so_far(trial_count):
    def progress(stage, done, total):
        if done == trial_count:
            raise KeyboardInterrupt

    X, y = make_nonlinear_data(100)
    with pytest.raises(FitInterrupted) as caught:
        fit(X, y + 3 * X[:, 0], progress=progress)
    assert caught.value.result.interrupted
    assert compute_rmse(caught.value.result.best.predict(X), y + 3 * X[:, 0]) < 1.5


class FakeClock:
    """Each finished trial takes one second."""

    now = 0.0

    def time(self):
        return self.now

    def tick(self, stage, done, total):
        self.now = float(done)


@pytest.mark.parametrize("seconds", [0, 200])
def test_the_search_runs_until_its_deadline(monkeypatch, seconds):
    clock = FakeClock()
    start_times = []

    def record_start(deadline):
        start_times.append(clock.now)
        return contextlib.nullcontext()

    monkeypatch.setattr(search, "time", clock)
    monkeypatch.setattr(trials, "time", clock)
    monkeypatch.setattr(trials, "set_deadline", record_start)
    automl = prepare_search(*make_nonlinear_data(60), ThreadExecutor(1))
    result = automl.run(1, deadline=seconds, progress=clock.tick)
    assert max(start_times) == pytest.approx(max(seconds, 4), abs=1)
    assert any(candidate.name.startswith("variation") for candidate in result.candidates) == bool(seconds)


def test_a_deadline_stops_a_network_in_training():
    with set_deadline(0), pytest.raises(DeadlineExceeded):
        tn.train(tn.Network(tn.Dense(1)), *make_nonlinear_data(50))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"time": 0}, "time must be"),
        ({"task": "ranking"}, "Unknown task"),
        ({"y": np.zeros((20, 2))}, "one value for each row"),
        ({"X": np.zeros((20, 2, 2))}, "rows, columns"),
        ({"y": "price"}, "y is the text 'price'"),
        ({"y": [f"${100 + row},700" for row in range(20)]}, "decimal or a thousands mark"),
        ({"y": ["a"] * 20}, "nothing to learn"),
        ({"y": [np.nan] * 20}, "missing in every row"),
    ],
)
def test_an_invalid_argument_is_named(overrides, message):
    X, y = make_nonlinear_data(20)
    with pytest.raises(tn.InputError, match=f"(?i){message}"):
        fit(**{"X": X, "y": y} | overrides)
