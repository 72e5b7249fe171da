"""The stored names are fixed, and independent of the library's Python names."""

import copy
import dataclasses
import datetime
import json
import typing
from pathlib import Path

import numpy as np
import pytest
from serialization_helpers import read_description_and_arrays

import tautnet as tn
from tautnet.ir.expression import OPERATIONS
from tautnet.layers.registry import LAYER_REGISTRY
from tautnet.layers.spec import NetworkSpec
from tautnet.model.serialization import model_file, schema
from tautnet.model.serialization.convert_layers import serialize_layer
from tautnet.model.serialization.convert_values import serialize_array
from tautnet.model.serialization.errors import ModelFormatError
from tautnet.model.serialization.migrations import MIGRATIONS, migrate_description
from tautnet.training.config import TrainingConfig

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
CURRENT_FIXTURES = sorted((FIXTURE_DIRECTORY / f"version{schema.FORMAT_VERSION}").glob("*.safetensors"))


# These hold an integer in a float field, such as a class weight of 2, which loads as 2.0.
FIXTURES_WITH_INTEGER_FLOATS = {"blend_of_amounts", "blend_of_classes", "table_classifier"}


@pytest.mark.parametrize("path", CURRENT_FIXTURES, ids=lambda path: path.stem)
def test_resaving_a_fixture_gives_the_same_file(path, tmp_path):
    resaved_path = tmp_path / "model.safetensors"
    tn.load(path).save(resaved_path)
    if path.stem not in FIXTURES_WITH_INTEGER_FLOATS:
        assert resaved_path.read_bytes() == path.read_bytes()
    description, arrays = read_description_and_arrays(resaved_path)
    expected_description, expected_arrays = read_description_and_arrays(path)
    assert to_ordered_pairs(description) == to_ordered_pairs(expected_description)
    np.testing.assert_equal(arrays, expected_arrays)


def to_ordered_pairs(description):
    return json.loads(json.dumps(description), object_pairs_hook=list)


def test_array_names_do_not_depend_on_parameter_names(tmp_path, monkeypatch):
    get_parameters = tn.Dense.parameters

    def get_renamed_parameters(layer, shape):
        return [parameter.with_prefix("renamed") for parameter in get_parameters(layer, shape)]

    monkeypatch.setattr(tn.Dense, "parameters", get_renamed_parameters)
    # Bypass the cache, which may hold the original names and must not keep the new ones.
    monkeypatch.setattr(model_file, "get_network_spec", NetworkSpec)
    model = tn.load(FIXTURE_DIRECTORY / "version2" / "multi_label.safetensors")
    assert "0.renamed.kernel" in model.members[0].arrays
    model.save(tmp_path / "model.safetensors")
    _, arrays = read_description_and_arrays(tmp_path / "model.safetensors")
    assert sorted(arrays) == ["0.0.0.kernel", "0.0.1.bias", "0.1.0.kernel", "0.1.1.bias"]


def test_registry_and_schema_have_the_same_layer_tags():
    record_types = typing.get_args(schema.LayerRecord.__value__)
    schema_tags = [record_type.__struct_config__.tag for record_type in record_types]
    assert sorted(schema_tags) == sorted(entry.tag for entry in LAYER_REGISTRY.values())
    for path in CURRENT_FIXTURES:
        for member in tn.load(path).members:
            for layer in member.spec.network.layers:
                assert serialize_layer(layer).__struct_config__.tag == LAYER_REGISTRY[type(layer)].tag


def test_schema_has_every_training_option():
    assert len(schema.TrainingConfigRecord.__struct_fields__) == len(dataclasses.fields(TrainingConfig))


def test_schema_has_every_expression_operation():
    assert schema.OPERAND_COUNTS == OPERATIONS


def test_class_weight_labels_keep_their_type(tmp_path):
    network = tn.Network(tn.Dense(2), loss="cross_entropy")
    model = tn.train(network, [[0], [1]], [3, 7], class_weight={np.int64(3): np.float32(2), 7: 1}, epochs=1)
    model.save(tmp_path / "model.safetensors")
    assert tn.load(tmp_path / "model.safetensors").config.class_weight == {3: 2.0, 7: 1.0}


def test_date_labels_are_rejected_and_not_stored_as_strings():
    with pytest.raises(ModelFormatError, match="labels holds a value of another type"):
        serialize_array(np.array([datetime.date(2020, 1, 1)]), "labels")


def test_every_earlier_version_has_a_migration():
    assert sorted(MIGRATIONS) == list(range(1, schema.FORMAT_VERSION))


def test_migration_from_version_1_adds_tails_to_numeric_columns_only():
    columns = [{"rule": "number"}, {"rule": "category"}, None]
    migrate_description({"coding": {"encoding": {"columns": columns}}}, version=1)
    assert columns == [{"rule": "number", "tails": [1.0, 1.0]}, {"rule": "category"}, None]


@pytest.mark.parametrize(("day", "expected_day"), [("1899-12-31", "1970-01-01"), ("1900-06-01", "1900-06-01")])
def test_migration_from_version_2_moves_only_workbook_times_to_the_epoch(day, expected_day):
    def make_column(date):
        midnight = float(np.datetime64(date, "s").astype(int))
        seconds = {"center": 43200, "floor": -600, "ceiling": 87000, "fill": 40000}
        return {"rule": "number", "is_date": True} | {key: midnight + value for key, value in seconds.items()}

    columns = [make_column(day)]
    migrate_description({"coding": {"encoding": {"columns": columns}}}, version=2)
    assert columns == [make_column(expected_day)]


def test_current_version_is_not_migrated():
    columns = [{"rule": "number"}]
    migrate_description({"coding": {"encoding": {"columns": columns}}}, version=schema.FORMAT_VERSION)
    assert columns == [{"rule": "number"}]


@pytest.mark.parametrize(
    "description", [None, [], {"coding": 1}, {"coding": {"encoding": None}}, {"coding": {"encoding": {"columns": 1}}}]
)
def test_migration_leaves_a_malformed_description_unchanged(description):
    original = copy.deepcopy(description)
    migrate_description(description, version=1)
    assert description == original
