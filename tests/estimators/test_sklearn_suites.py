"""scikit-learn's own checks, and the tests of its MLP, run from where they are installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn import neural_network
from sklearn.utils.estimator_checks import parametrize_with_checks

import tautnet as tn

EXPECTED_FAILURES = {
    "test_gradient": "calls a private method",
    "test_mlp_diverging_loss": "expects a diverged fit to return a model",
}

RUN_WITH_PATCHED_CLASSES = """
import sys, pytest, sklearn.neural_network as module, tautnet as tn
module.MLPClassifier = tn.MLPClassifier
module.MLPRegressor = tn.MLPRegressor
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([tn.MLPClassifier(max_iter=100), tn.MLPRegressor(max_iter=100)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_sklearn_mlp_test_suite(tmp_path):
    test_path = Path(neural_network.__file__).parent / "tests" / "test_mlp.py"
    pytest_options = ["-q", "-rf", "--tb=short", "-p", "no:cacheprovider"]
    command = [sys.executable, "-c", RUN_WITH_PATCHED_CLASSES, test_path, *pytest_options]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    # That these two fail also shows that the classes under test are tautnet's.
    assert set(re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", output, re.MULTILINE)) == set(EXPECTED_FAILURES), output
    assert int(re.search(r"(\d+) passed", output)[1]) > 50
