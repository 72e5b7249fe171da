"""Files that earlier releases wrote still load, and give the same predictions."""

from pathlib import Path

import numpy as np
import pytest
from model_kinds import KINDS
from serialization_helpers import read_fixture_predictions

import tautnet as tn
from tautnet.layers.registry import LAYER_REGISTRY
from tautnet.model.serialization.schema import FORMAT_VERSION

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*/*.safetensors"))


@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_fixture_gives_its_recorded_predictions(path):
    model = tn.load(path)
    X, expected_by_method = read_fixture_predictions(path)
    for method, expected in expected_by_method.items():
        actual = getattr(model, method)(X)
        assert actual.dtype.kind == expected.dtype.kind
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual, expected)


def test_every_kind_and_layer_has_a_fixture():
    paths = list((FIXTURE_DIRECTORY / f"version{FORMAT_VERSION}").glob("*.safetensors"))
    assert {path.stem for path in paths} == KINDS.keys()
    networks = [member.spec.network for path in paths for member in tn.load(path).members]
    assert {type(layer) for network in networks for layer in network.layers} == LAYER_REGISTRY.keys()
