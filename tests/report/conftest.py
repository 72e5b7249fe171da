"""One small search of every kind that the report must describe, and a browser."""

import functools
import shutil

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from playwright.sync_api import sync_playwright

import tautnet as tn
from tautnet.report.context import ReportContext
from tautnet.report.page import render_html
from tautnet.search.grid.result import SweepInterrupted

SPECIAL_STRINGS = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    r"$\frac{a$ and $b^2$",
    "{{ 7 * 7 }} &amp; </svg>",
    "bell\a escape\x1b[31m flip\u202e \uffff",
    "价格 (每平方米) السعر",
    "W" * 400,
]
DEFAULT_CONTEXT = ReportContext(data="rows.csv", target="outcome")
SWEEP_DEFAULTS = {"lr": [0.003, 0.03], "l2": [0, 1e-3, 0.1], "epochs": 12, "folds": 1, "threads": 1}


def build_mlp(output_count, loss="cross_entropy"):
    return tn.Network(tn.Dense(16, "relu"), tn.Dense(output_count), loss=loss)


def run_sweep(network, X, y, **kwargs):
    return tn.sweep(network, X, y, **(SWEEP_DEFAULTS | kwargs))


def sample_normal(*shape):
    """Return standard normal values, seeded by `shape`."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


# Each of the following functions returns a result and its ReportContext.


def sweep_binary():
    X = sample_normal(900, 3)
    towns = np.array(["Ayr", "Bath", "Cork"])[np.arange(900) * 7 % 11 % 3]
    frame = pl.DataFrame({"id": range(900), "age": X[:, 0], "size": X[:, 1], "noise": X[:, 2], "town": towns})
    y = np.where(X[:, 0] * X[:, 1] + (towns == "Ayr") > 0.3, "stays", "leaves")
    context = ReportContext(
        data="rows.csv",
        credit="A survey",
        target="outcome",
        task="classification",
        reason="it holds labels",
        command="tautnet sweep",
    )
    return run_sweep(build_mlp(2), frame, y, epochs=30), context


def sweep_multiclass(class_count, row_count, **kwargs):
    y = np.arange(row_count) % class_count
    X = sample_normal(class_count, 8)[y] + 0.5 * sample_normal(row_count, 8)
    labels = np.char.add("class ", y.astype(str))
    return run_sweep(build_mlp(class_count), X, labels, **kwargs), DEFAULT_CONTEXT


def sweep_special_strings():
    X = sample_normal(500, len(SPECIAL_STRINGS))
    labels = np.array(SPECIAL_STRINGS)[X.argmax(axis=1)]
    result = run_sweep(build_mlp(len(SPECIAL_STRINGS)), pl.DataFrame(X, schema=SPECIAL_STRINGS), labels)
    text = " ".join(SPECIAL_STRINGS)
    context = ReportContext(
        data=text,
        credit=text,
        target=text,
        task="classification",
        reason=text,
        notes=tuple(SPECIAL_STRINGS),
        command=text,
    )
    return result, context


def sweep_regression(**kwargs):
    X = sample_normal(700, 4)
    y = 2e6 + 3e5 * (X[:, 0] + X[:, 1] ** 2 + 0.2 * sample_normal(700))
    return run_sweep(build_mlp(1, "squared"), X, y, scale=True, **kwargs), DEFAULT_CONTEXT


def sweep_until_interrupted():
    def interrupt_after_four_trials(stage_name, completed_count, total_count):
        if completed_count == 4:
            raise KeyboardInterrupt

    with pytest.raises(SweepInterrupted) as exception_info:
        sweep_regression(progress=interrupt_after_four_trials)
    return exception_info.value.result, DEFAULT_CONTEXT


def sweep_images():
    X = sample_normal(500, 8, 8, 1)
    network = tn.Network(tn.Conv2D(2, 3, "relu"), tn.Flatten(), tn.Dense(2), loss="cross_entropy")
    return run_sweep(network, X, X[:, 2, 5, 0] > 0, lr=[0.03], l2=[0, 1e-3]), ReportContext()


def sweep_sequences():
    X = [sequence[: 3 + index % 4] for index, sequence in enumerate(sample_normal(200, 6, 2))]
    y = [(sequence[:, 1] > 0).astype(int) for sequence in X]
    network = tn.Network(tn.RNN(6, sequences=True), tn.Dense(2), loss="cross_entropy")
    return run_sweep(network, X, y, lr=[0.03], l2=0), ReportContext()


def sweep_sparse_multilabel():
    X = sample_normal(400, 30) * (sample_normal(1, 400, 30)[0] > 0.5)
    return run_sweep(build_mlp(3, "binary_cross_entropy"), scipy.sparse.csr_array(X), X[:, :3] > 0), ReportContext()


def fit_regression():
    X = sample_normal(400, 3)
    return tn.fit(X, 50 + 9 * X[:, 0] * X[:, 1] + sample_normal(400), threads=1), DEFAULT_CONTEXT


def fit_with_leakage():
    X = sample_normal(300, 3)
    y = np.where(X[:, 0] > 0, "paid", "unpaid")
    frame = pl.DataFrame({"a": X[:, 1], "b": X[:, 2], "receipt": np.where(y == "paid", "sent", "none")})
    return tn.fit(frame, y, test=0.3, threads=1), DEFAULT_CONTEXT


def fit_linear():
    X = sample_normal(200, 3)
    return tn.fit(X, X @ [3, 2, 1] + 0.1 * sample_normal(200), threads=1), DEFAULT_CONTEXT


def fit_noise():
    return tn.fit(sample_normal(60, 3), sample_normal(60), threads=1), DEFAULT_CONTEXT


CASES = {
    "fit_regression": fit_regression,
    "fit_with_leakage": fit_with_leakage,
    "fit_linear": fit_linear,
    "fit_noise": fit_noise,
    "binary": sweep_binary,
    "26_classes": lambda: sweep_multiclass(26, 1_300),
    "1000_classes": lambda: sweep_multiclass(1_000, 6_000, epochs=2, lr=[0.03], l2=[0, 1e-3]),
    "special_strings": sweep_special_strings,
    "regression": sweep_regression,
    "one_axis": lambda: sweep_regression(lr=[0.001, 0.01, 0.1, 1e6], l2=0, optimizer="sgd"),
    "one_setting": lambda: sweep_regression(lr=0.01, l2=0, early_stopping=True),
    "large_grid": lambda: sweep_regression(lr=np.geomspace(1e-4, 1, 14), l2=np.geomspace(1e-7, 1, 14), epochs=1),
    "three_axes": lambda: sweep_regression(optimizer=["adam", "rmsprop"], metric="r2"),
    "no_test_rows": lambda: sweep_regression(test=None),
    "interrupted": sweep_until_interrupted,
    "few_rows": lambda: sweep_multiclass(2, 8),
    "images": sweep_images,
    "sequences": sweep_sequences,
    "sparse_multilabel": sweep_sparse_multilabel,
}


@functools.cache
def _run_case(case_name):
    return CASES[case_name]()


@functools.cache
def _render_case(case_name):
    return render_html(*_run_case(case_name))


@pytest.fixture(params=CASES)
def each_case_name(request):
    return request.param


@pytest.fixture
def get_result():
    return lambda case_name: _run_case(case_name)[0]


@pytest.fixture
def get_html():
    return _render_case


@pytest.fixture
def special_strings():
    return SPECIAL_STRINGS


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium")
    if executable_path is None:
        pytest.skip("The report's browser tests need chromium on the PATH.")
    offline_args = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=offline_args)
