"""The target from every interface: its classes, its positive class, its name and its unusable cells."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tautnet as tn
from tautnet.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::tautnet.DataWarning")

REGRESSOR = tn.Network(tn.Dense(16, "silu"), tn.Dense(1))
CLASSIFIER = tn.Network(tn.Dense(2), loss="cross_entropy")
X = np.random.default_rng(0).normal(size=(300, 2))
Y = X @ [2, 1] + 5
LABELS = np.where(X[:, 0] > 1, "bad", "good")


def list_diagnostics(recorded_warnings):
    diagnostics = [warning.message.diagnostic for warning in recorded_warnings]
    return [(diagnostic.kind, diagnostic.count) for diagnostic in diagnostics]


def compute_r2(y_pred, y_true):
    return 1 - ((y_pred - y_true) ** 2).mean() / y_true.var()


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_every_interface_gives_the_same_model(task, tmp_path):
    warnings.filterwarnings("ignore", "Dropped 1 row", tn.DataWarning)
    values = Y[:120] + np.random.default_rng(2).normal(size=120)
    outcomes = (np.where(values > 7, "bad", "good") if task == "classification" else values.round(3)).tolist()
    outcomes[7] = None
    colors = np.random.default_rng(1).choice(["red", "green", "blue"], 120).tolist()
    columns = {"size": X[:120, 0].round(3).tolist(), "weight": X[:120, 1].round(3).tolist(), "color": colors}
    frame = pl.DataFrame(columns)
    frame.with_columns(outcome=pl.Series(outcomes)).write_csv(tmp_path / "data.csv")
    main(["fit", str(tmp_path / "data.csv"), "--target", "outcome", "--folds", "2", "--out", str(tmp_path / "run")])
    estimator = tn.AutoClassifier(folds=2) if task == "classification" else tn.AutoRegressor(folds=2)
    models = [
        tn.load(tmp_path / "run" / "model.safetensors"),
        tn.fit(frame, pl.Series("outcome", outcomes), folds=2).best,
        estimator.fit(pd.DataFrame(columns), pd.Series(outcomes, name="outcome")).model_,
    ]
    for model in models:
        assert model.metadata.target_name == "outcome"
        assert model.positive_class == ("bad" if task == "classification" else None)
    assert [(item.kind, item.count) for item in estimator.diagnostics_] == [("missing_target", 1)]
    models.append(tn.fit(pa.table(columns), pa.table({"outcome": outcomes})["outcome"], folds=2).best)
    models.append(estimator.fit(frame.to_dicts(), outcomes).model_)
    predict = tn.Model.predict_proba if task == "classification" else tn.Model.predict
    for model in models[1:]:
        np.testing.assert_array_equal(predict(model, frame), predict(models[0], frame))


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        (("good", "bad"), None, "bad"),
        (("ok", "risky"), None, "risky"),
        (("True", "false"), None, "True"),
        ((1, 0), None, 1),
        (("good", "bad"), "good", "good"),
        ((0, 1), "0", 0),
    ],
)
def test_positive_class_is_saved_and_classes_stay_sorted(labels, positive, expected, tmp_path):
    y = np.where(X[:, 0] > 1, labels[1], labels[0])
    tn.train(CLASSIFIER, X, y, positive=positive, epochs=1).save(tmp_path / "model")
    model = tn.load(tmp_path / "model")
    assert model.classes.tolist() == sorted(labels)
    assert model.positive_class == expected


def test_f1_and_threshold_refer_to_the_positive_class():
    model = tn.train(CLASSIFIER, X, LABELS, epochs=20, lr=0.01)
    is_predicted = model.predict_proba(X)[:, 0] >= 0.2
    is_actual = LABELS == "bad"
    evaluation = tn.evaluate(model, X, LABELS, threshold=0.2)
    assert evaluation.by_class["bad"].predicted_count == is_predicted.sum()
    expected = 2 * (is_predicted & is_actual).sum() / (is_predicted.sum() + is_actual.sum())
    assert evaluation.scores["network"]["f1"].value == pytest.approx(expected)


def test_invalid_positive_class_is_rejected():
    with pytest.raises(tn.InputError, match="Did you mean 'bad'"):
        tn.train(CLASSIFIER, X, LABELS, positive="badd")
    with pytest.raises(tn.InputError, match="positive needs a target with two classes"):
        tn.train(REGRESSOR, X, Y, positive=1)


@pytest.mark.parametrize(
    ("value", "keywords", "kind"),
    [
        (np.nan, {}, "missing_target"),
        (np.inf, {}, "missing_target"),
        (-200, {}, "target_sentinel"),
        (0, {"missing": [0]}, "missing_target"),
    ],
)
def test_rows_without_a_usable_target_are_left_out(value, keywords, kind, tmp_path):
    is_valid = np.arange(300) % 30 != 0
    y = np.where(is_valid, Y, value)
    with pytest.warns(tn.DataWarning) as recorded:
        tn.train(REGRESSOR, X, y, epochs=5, **keywords).save(tmp_path / "model")
    assert list_diagnostics(recorded) == [(kind, 10)]
    model = tn.load(tmp_path / "model")
    expected_model = tn.train(REGRESSOR, X[is_valid], Y[is_valid], epochs=5)
    np.testing.assert_allclose(model.predict(X), expected_model.predict(X), atol=1e-5)
    with pytest.warns(tn.DataWarning, match="Dropped 10 rows"):
        evaluation = tn.evaluate(model, X, y)
    assert evaluation.scores == tn.evaluate(model, X[is_valid], Y[is_valid]).scores


def test_empty_missing_list_turns_detection_off():
    y = np.where(np.arange(300) % 30, Y, -200)
    model = tn.train(REGRESSOR, X, y, epochs=1, missing=[])
    assert model.metadata.constant_baseline == pytest.approx([y.mean()])


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_unseen_label_counts_as_a_wrong_prediction(threshold):
    model = tn.train(CLASSIFIER, X, LABELS, epochs=20, lr=0.01)
    y = ["broken"] * 3 + LABELS[3:].tolist()
    with pytest.warns(tn.DataWarning, match="3 labels that training never had, such as 'broken'"):
        evaluation = tn.evaluate(model, X, y, threshold=threshold)
    known_accuracy = tn.evaluate(model, X[3:], y[3:], threshold=threshold).scores["network"]["accuracy"].value
    assert evaluation.row_count == 300
    assert evaluation.scores["network"]["accuracy"].value == pytest.approx(known_accuracy * 297 / 300)


@pytest.mark.parametrize("fit", [tn.fit, tn.AutoClassifier().fit], ids=["fit", "estimator"])
def test_mixed_label_types_are_named(fit):
    with pytest.raises(tn.InputError, match="mixes the types int and str"):
        fit(X, np.array([1, "1", 0, "0"] * 75, object))


@pytest.mark.parametrize("convert", [list, pl.Series])
def test_long_label_is_not_copied_for_every_row(convert):
    y = ["x" * 2000, *LABELS[1:].tolist()]
    model = tn.train(tn.Network(tn.Dense(3), loss="cross_entropy"), X, convert(y), epochs=1)
    assert model.classes.tolist() == ["bad", "good", "x" * 2000]
    assert model.predict(X).nbytes == 8 * len(X)


@pytest.mark.parametrize(
    "fit", [lambda X, y: tn.train(REGRESSOR, X, y), tn.fit, tn.AutoRegressor().fit], ids=["train", "fit", "estimator"]
)
def test_misaligned_or_leaking_series_is_rejected(fit):
    frame = pd.DataFrame({"size": X[:, 0], "price": Y})
    with pytest.raises(tn.InputError, match="same pandas index as X in another order"):
        fit(frame[["size"]].sort_values("size"), frame["price"])
    with pytest.raises(tn.InputError, match="'price' is also a column of X"):
        fit(frame, frame["price"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mlp_estimator_warns_of_a_misaligned_series():
    with pytest.warns(tn.DataWarning, match="same pandas index as X in another order"):
        tn.MLPRegressor(max_iter=1).fit(pd.DataFrame(X).sort_values(0), pd.Series(Y))


def test_prediction_warns_of_what_check_inputs_returns():
    frame = pd.DataFrame({"town": np.where(X[:, 1] > 0, "Bern", "Basel"), "area": 100 + 20 * X[:, 0]})
    model = tn.train(REGRESSOR, frame, Y, epochs=1)
    assert model.check_inputs(frame) == []
    model.predict(frame)
    new_rows = pd.DataFrame({"town": ["Geneva", "Bern"], "area": [100, 9000]})
    with pytest.warns(tn.DataWarning) as recorded:
        model.predict(new_rows)
    assert [warning.message.diagnostic for warning in recorded] == model.check_inputs(new_rows)
    assert [diagnostic.column for diagnostic in model.check_inputs(new_rows)] == ["town", "area"]
    assert {warning.filename for warning in recorded} == {__file__}


@pytest.mark.parametrize(
    ("features", "y"), [(X * [40, 20] + [150, 1990], Y), (X * 1e-4, Y), (X, Y * 1e5), (X, Y * 1e-5)]
)
def test_data_far_from_unit_scale_is_scaled_by_default(features, y):
    assert compute_r2(tn.train(REGRESSOR, features, y).predict(features), y) > 0.98
    assert tn.train(REGRESSOR, features, y, epochs=1, scale=False).coding.encoding is None


def test_digits_and_initial_weights_are_not_scaled():
    digits, labels = tn.load_digits()
    assert tn.train(tn.Network(tn.Dense(10), loss="cross_entropy"), digits, labels, epochs=1).coding.encoding is None
    weights = tn.train(REGRESSOR, X, Y, epochs=1).weights
    assert tn.train(REGRESSOR, 100 * X, Y, epochs=1, init=weights).coding.encoding is None


def test_a_repeated_top_price_is_not_a_missing_value_code():
    x = np.random.default_rng(0).normal(size=300)
    is_enterprise = np.arange(300) % 14 == 0
    X = np.column_stack([x, is_enterprise])
    result = tn.fit(X, np.where(is_enterprise, 500, 12 + 2 * x), folds=2, threads=1)
    assert not result.diagnostics
    assert result.best.predict([[0, 1]])[0] == pytest.approx(500, rel=0.05)


@pytest.mark.parametrize(("input_offset", "target_offset"), [(15, 0), (0, 10)])
def test_data_with_a_large_offset_is_scaled_by_default(input_offset, target_offset):
    X = np.random.default_rng(0).normal(0, 0.1, (300, 2))
    y = X[:, 0] - X[:, 1] + target_offset
    model = tn.train(tn.Network(tn.Dense(16, "relu"), tn.Dense(1)), X + input_offset, y)
    assert np.mean((model.predict(X + input_offset) - y) ** 2) < 0.05 * y.var()
