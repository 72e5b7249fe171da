"""`coefs_` and `intercepts_` behave as scikit-learn's plain arrays do, although the network is on a device."""

import copy
import pickle

import numpy as np
import pytest
from iris_estimators import X, assert_same_probabilities, fit_classifier_pair, make_classifier, y
from sklearn.exceptions import NotFittedError

import tautnet as tn
from tautnet.backends.cpu.parameters import CpuParameterBuffer
from tautnet.estimators.stochastic import StochasticSolver
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import ObjectiveFunction

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def copy_by_pickle(mlp):
    return pickle.loads(pickle.dumps(mlp))


def call_before(monkeypatch, owner, method_name, callback):
    """Patch a method so that it calls `callback()` first."""
    method = getattr(owner, method_name)

    def wrapper(*arguments, **keywords):
        callback()
        return method(*arguments, **keywords)

    monkeypatch.setattr(owner, method_name, wrapper)


def edit_in_place(mlp):
    mlp.coefs_[0][1] *= -2
    mlp.intercepts_[1] += [1, 0, 0]


def edit_flat_views(mlp):
    mlp.coefs_[0].ravel()[::3] = 0.5
    mlp.coefs_[1].reshape(-1)[2] = -4


def replace_array(mlp):
    mlp.coefs_[1] = mlp.coefs_[1][::-1].copy()


def replace_list(mlp):
    mlp.coefs_ = [np.round(kernel, 1) for kernel in mlp.coefs_]


def change_activation(mlp):
    mlp.set_params(activation="tanh")


@pytest.mark.parametrize("edit", [edit_in_place, edit_flat_views, replace_array, replace_list, change_activation])
def test_edits_affect_prediction_and_training(edit):
    mlp, reference = fit_classifier_pair()
    original_probabilities = mlp.predict_proba(X)
    edit(mlp)
    edit(reference)
    assert not np.allclose(mlp.predict_proba(X), original_probabilities)
    assert_same_probabilities(mlp, reference)
    assert_same_probabilities(mlp.partial_fit(X, y), reference.partial_fit(X, y))


@pytest.mark.parametrize(
    "get_arrays",
    [lambda mlp: mlp.coefs_, lambda mlp: [mlp.coefs_[0]], lambda mlp: [mlp.coefs_[0].ravel()[4:]]],
    ids=["list", "array", "view"],
)
def test_retained_arrays_stay_synchronized_in_both_directions(get_arrays):
    mlp, reference = fit_classifier_pair()
    arrays = get_arrays(mlp)
    reference_arrays = get_arrays(reference)
    for _ in range(2):
        for estimator, retained_arrays in ((mlp, arrays), (reference, reference_arrays)):
            estimator.predict(X)
            retained_arrays[0].ravel()[1] += 1
            estimator.partial_fit(X, y)
        np.testing.assert_allclose(arrays[0], reference_arrays[0], atol=1e-10)
        assert_same_probabilities(mlp, reference)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_reading_and_predicting_during_training_do_not_change_the_result(solver, monkeypatch):
    reference = make_classifier(solver=solver, early_stopping=True).fit(X, y)
    mlp = make_classifier(solver=solver, early_stopping=True)
    retained_lists = []
    distinct_kernels = set()

    def read_and_predict():
        retained_lists.append(mlp.coefs_)
        distinct_kernels.add(retained_lists[-1][0].tobytes())
        mlp.predict(X)

    call_before(monkeypatch, ObjectiveFunction, "__call__", read_and_predict)
    call_before(monkeypatch, StochasticSolver, "on_epochs_end", read_and_predict)
    assert_same_probabilities(mlp.fit(X, y), reference)
    assert len(distinct_kernels) > 1


@pytest.mark.parametrize("was_accessed", [False, True])
def test_edit_during_a_prediction_is_kept(was_accessed, monkeypatch):
    mlp, reference = fit_classifier_pair()
    if was_accessed:
        mlp.coefs_[0][0, 0] = 1

    def edit():
        mlp.coefs_[0][0, 0] = 2

    with monkeypatch.context() as patch:
        call_before(patch, DeviceNetwork, "predict", edit)
        mlp.predict(X)
    assert mlp.coefs_[0][0, 0] == 2
    reference.coefs_[0][0, 0] = 2
    assert_same_probabilities(mlp, reference)


def count_uploads(mlp):
    """Return how many times one call of `predict` copies parameters to the device."""
    uploads = []
    with pytest.MonkeyPatch.context() as patch:
        call_before(patch, CpuParameterBuffer, "write", lambda: uploads.append(None))
        mlp.predict(X)
    return len(uploads)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("name", ["coefs_", "intercepts_"])
def test_predict_uploads_only_between_an_access_and_the_next_fit(name, solver):
    mlp = make_classifier(solver=solver).fit(X, y)
    assert count_uploads(mlp) == 0
    assert all(array.flags.c_contiguous for array in getattr(mlp, name))
    assert count_uploads(mlp) == 1
    assert count_uploads(copy.deepcopy(mlp)) == 0
    assert count_uploads(copy_by_pickle(mlp)) == 0
    assert count_uploads(mlp.fit(X, y)) == 0


def test_instance_dict_is_current_after_fit_and_partial_fit():
    def assert_same_arrays():
        for name in ("coefs_", "intercepts_"):
            for actual, expected in zip(vars(mlp)[name], getattr(reference, name), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-10)

    mlp, reference = fit_classifier_pair()
    assert_same_arrays()
    mlp.partial_fit(X, y)
    reference.partial_fit(X, y)
    assert_same_arrays()


def test_pruning_units():
    mlp, reference = fit_classifier_pair()
    for estimator in (mlp, reference):
        estimator.coefs_ = [estimator.coefs_[0][:, :3], estimator.coefs_[1][:3]]
        estimator.intercepts_[0] = estimator.intercepts_[0][:3]
    assert_same_probabilities(mlp, reference)
    assert mlp.partial_fit(X, y).coefs_[0].shape == (4, 3)


def test_warm_start_from_assigned_weights():
    source = make_classifier().fit(X, y)
    mlp = make_classifier(warm_start=True)
    mlp.coefs_ = source.coefs_
    mlp.intercepts_ = source.intercepts_
    assert_same_probabilities(mlp.fit(X, y), source.set_params(warm_start=True).fit(X, y))


def test_later_edit_of_an_assigned_array_affects_prediction():
    mlp = make_classifier().fit(X, y)
    kernel = np.ones((8, 3))
    mlp.coefs_[1] = kernel
    original_probabilities = mlp.predict_proba(X)
    kernel[:, 0] = 2
    assert not np.allclose(mlp.predict_proba(X), original_probabilities)


@pytest.mark.parametrize("shape", [(7, 3), (3,)])
def test_kernel_of_the_wrong_shape_is_rejected_but_can_be_pickled(shape):
    mlp = make_classifier().fit(X, y)
    mlp.coefs_[1] = np.ones(shape)
    with pytest.raises(tn.InputError, match="shapes"):
        mlp.predict(X)
    assert copy_by_pickle(mlp).coefs_[1].shape == shape


@pytest.mark.parametrize("name", ["coefs_", "intercepts_"])
def test_deleting_either_list_makes_the_estimator_unfitted(name):
    mlp = tn.MLPClassifier(max_iter=2).fit(X, y)
    delattr(mlp, name)
    for estimator in (mlp, copy_by_pickle(mlp)):
        with pytest.raises(NotFittedError):
            estimator.predict(X)
    assert len(mlp.partial_fit(X, y, classes=[0, 1, 2]).predict(X)) == len(X)


@pytest.mark.parametrize("make_copy", [copy.deepcopy, copy_by_pickle])
def test_copy_is_independent_and_keeps_the_optimizer_state(make_copy):
    mlp, reference = fit_classifier_pair()
    copied = make_copy(make_copy(mlp)).partial_fit(X, y)
    assert_same_probabilities(mlp, reference)
    assert_same_probabilities(copied, reference.partial_fit(X, y))


def test_float64_rows_see_a_float32_model_after_each_change():
    X32 = X.astype(np.float32)
    mlp = tn.MLPClassifier(8, max_iter=2, random_state=0).fit(X32, y)
    for change in (lambda: None, lambda: mlp.partial_fit(X32, y), lambda: mlp.coefs_[0].fill(0.1)):
        change()
        np.testing.assert_allclose(mlp.predict_proba(X), mlp.predict_proba(X32), atol=1e-5)
