"""Model files with a mutated description, and with a checksum and arrays that are consistent with it."""

import contextlib
import copy
import math
import os
from pathlib import Path

import numpy as np
import polars as pl
from fuzzing import allow_refusal, fuzzed, record_success
from serialization_helpers import read_description_and_arrays, read_fixture_predictions

import tautnet as tn
from tautnet.cli.main import main
from tautnet.model.serialization.codec import parse_record
from tautnet.model.serialization.container import write_container
from tautnet.model.serialization.convert import deserialize_model, get_array_shapes
from tautnet.model.serialization.errors import ModelFormatError
from tautnet.model.serialization.schema import ModelRecord

FIXTURE_PATHS = sorted((Path(__file__).parents[1] / "storage" / "fixtures").glob("*/*.safetensors"))
EDGE_VALUES_BY_TYPE = {
    bool: [True, False],
    int: [0, -1, 1, 2, 3, 17, 1000, 10**5, 10**9, 2**31, 2**63, 10**400],
    float: [0.0, -1.0, 1.0, 0.5, 5e-324, 1e-300, 1e-45, 1e39, 9e299, -9e299, 1.7e308, -1.7e308, "nan", "inf", "-inf"],
    str: ["", " ", "\0", "\ud800", "\x1b[2J", "z" * 5000, "same", "step", "float16", "float64", "object", "string"],
}
ALL_EDGE_VALUES = [None, [], [0], [[]], [[[], 1]], {}, {"class": []}]
ALL_EDGE_VALUES += [value for values in EDGE_VALUES_BY_TYPE.values() for value in values]
MUTATION_WEIGHTS = {"same_type": 5, "observed": 4, "any_type": 1, "delete": 1, "duplicate": 1}


def iter_entries(container, parent_field=""):
    """Yield the container, key and field name of each nested value. Only the first elements of a list are visited."""
    if isinstance(container, dict):
        items = container.items()
    elif isinstance(container, list):
        items = enumerate(container[:6])
    else:
        return
    for key, value in items:
        field = key if isinstance(key, str) else f"{parent_field}[]"
        yield container, key, field
        yield from iter_entries(value, field)


def collect_observed_values():
    """Return each field's values in all the fixtures. These are the most likely to pass validation."""
    values_by_field = {}
    for path in FIXTURE_PATHS:
        description, _ = read_description_and_arrays(path)
        for container, key, field in iter_entries(description):
            values_by_field.setdefault(field, []).append(container[key])
    return values_by_field


OBSERVED_VALUES = collect_observed_values()


def mutate_description(random, description):
    section = random.choice([description, *(description.get(name) for name in ("coding", "networks", "finish"))])
    container, key, field = random.choice(list(iter_entries(section)) or list(iter_entries(description)))
    [mutation] = random.choices(list(MUTATION_WEIGHTS), MUTATION_WEIGHTS.values())
    match mutation:
        case "delete":
            del container[key]
            return
        case "duplicate" if isinstance(container, list):
            container.insert(key, copy.deepcopy(container[key]))
            return
        case "same_type":
            candidates = EDGE_VALUES_BY_TYPE.get(type(container[key]), OBSERVED_VALUES.get(field))
        case "observed":
            candidates = OBSERVED_VALUES.get(field)
        case _:
            candidates = ALL_EDGE_VALUES
    container[key] = copy.deepcopy(random.choice(candidates or ALL_EDGE_VALUES))


def make_matching_arrays(description, original_arrays):
    """Return arrays of the shapes that `description` needs, or `original_arrays` if it is invalid or too large."""
    with contextlib.suppress(tn.InputError, ModelFormatError):
        spec = deserialize_model(parse_record(description, ModelRecord, "model"))
        shapes = get_array_shapes(spec) if min(spec.preprocessor.input_shape, default=0) > 0 else {}
        if sum(map(math.prod, shapes.values())) < 10**6:
            return {name: np.full(shape, 0.1, spec.training_config.dtype) for name, shape in shapes.items()}
    return original_arrays


def write_labeled_rows(directory, X, model):
    if isinstance(X, pl.DataFrame):
        path = directory / "rows.csv"
        X.with_columns(y=pl.lit("0" if model.classes is None else "10")).write_csv(path)
    else:
        path = directory / "rows.npz"
        np.savez(path, X=X, y=np.zeros(len(X)))
    return path


def run_command(command, *arguments):
    exit_code = main([command, *map(str, arguments), "--threads", "1"])
    assert exit_code in (0, 2)
    if exit_code == 0:
        record_success(f"{command}_command")


MIN_SUCCESS = {
    "load": 0.15,
    "predict": 0.15,
    "to_keras": 0.08,
    "predict_command": 0.12,
    "evaluate_command": 0.05,
    "to_onnx": 0.12,
}


@fuzzed(200, min_success=MIN_SUCCESS)
def test_any_file_that_loads_predicts_and_exports(tmp_path, monkeypatch, random):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    fixture_path = random.choice(FIXTURE_PATHS)
    description, arrays = read_description_and_arrays(fixture_path)
    for _ in range(random.choice([1, 1, 2, 3])):
        mutate_description(random, description)
    model_path = tmp_path / "model.safetensors"
    write_container(model_path, description, make_matching_arrays(description, arrays))
    X, _ = read_fixture_predictions(fixture_path)

    with allow_refusal():
        model = tn.load(model_path)
        assert str(model)
        record_success("load")
        with allow_refusal():
            assert len(model.predict(X, threads=1)) == len(X)
            record_success("predict")
            model.predict_interval(X, threads=1)
        with allow_refusal():
            tn.to_keras(model, tmp_path / "model.npz")
            record_success("to_keras")

        data_path = write_labeled_rows(tmp_path, X, model)
        run_command("predict", model_path, data_path, "--out", os.devnull)
        run_command("evaluate", model_path, data_path, "--target", "y")
        if len(model.members) == 1 or random.random() < 0.1:  # an ensemble is slow to export
            tn.to_onnx(model, tmp_path / "model.onnx")
            record_success("to_onnx")
