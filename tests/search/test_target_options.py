"""`fit` and `sweep` read X and y by the rules of `train` and the command."""

import functools

import numpy as np
import pandas as pd
import pytest

import tautnet as tn
from tautnet.common.diagnostics import DataWarning

SETTINGS = {"lr": 0.05, "l2": 0, "epochs": 40, "threads": 1}
fit = functools.partial(tn.fit, threads=1)
sweep_regressor = functools.partial(tn.sweep, tn.Network(tn.Dense(1)), **SETTINGS)
sweep_classifier = functools.partial(tn.sweep, tn.Network(tn.Dense(2), loss="cross_entropy"), **SETTINGS)


def make_frame():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(100, 2)), columns=["a", "b"])
    return X, (X["a"] + X["b"] + 0.1 * random.normal(size=100)).rename("price")


@pytest.mark.parametrize("search", [fit, sweep_regressor])
def test_the_model_records_the_target_name_and_the_baselines(search):
    X, y = make_frame()
    result = search(X, y)
    assert result.best.metadata.target_name == "price"
    assert result.best.metadata.constant_baseline == pytest.approx([y[result.search_data.train_indices].mean()])


@pytest.mark.parametrize("search", [fit, sweep_regressor])
def test_the_target_may_not_be_an_input(search):
    X, _ = make_frame()
    with pytest.raises(tn.InputError, match="also a column of X"):
        search(X, X["a"])


@pytest.mark.parametrize("search", [fit, sweep_regressor])
def test_missing_codes_apply_to_the_inputs_and_the_target(search):
    X, y = make_frame()
    X.loc[:4, "a"] = 7
    y[95:] = 7
    with pytest.warns(DataWarning, match="price"):
        result = search(X, y, missing=[7])
    assert max(*result.search_data.train_indices, *result.search_data.test_indices) == 94
    predictions = result.best.predict(pd.DataFrame({"a": [7, np.nan], "b": [0, 0]}))
    assert predictions[0] == predictions[1]


@pytest.mark.parametrize("search", [fit, sweep_classifier])
@pytest.mark.parametrize("positive", ["bad", "good"])
def test_the_positive_class_is_the_requested_one(search, positive):
    X, y = make_frame()
    assert search(X, np.where(y > 0, "good", "bad"), positive=positive).best.positive_class == positive


def test_unreadable_cells_are_reported_unless_their_column_is_dropped():
    X, y = make_frame()
    X["c"] = ["80 - 95", *map(str, np.arange(99) / 7)]
    with pytest.warns(DataWarning, match="80 - 95"):
        assert [diagnostic.column for diagnostic in fit(X, y).diagnostics] == ["c"]
    assert fit(X, y, drop=["c"]).diagnostics == ()
