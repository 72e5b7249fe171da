"""Access to the JSON inside a model file, and beside a fixture."""

import json

import numpy as np
import polars as pl
from safetensors import safe_open

from tautnet.model.serialization.codec import dump_record, parse_record
from tautnet.model.serialization.convert_encoding import deserialize_encoding, serialize_encoding
from tautnet.model.serialization.migrations import migrate_description
from tautnet.model.serialization.schema import EncodingRecord


def read_description_and_arrays(path):
    """Return a file's description, migrated to the version that `write_container` writes, and its parameters."""
    with safe_open(path, framework="numpy") as file:
        arrays = {name: array for name, array in file.get_tensors().items() if name != "checksum"}
        content = json.loads(file.metadata()["tautnet"])
    migrate_description(content["model"], content["version"])
    return content["model"], arrays


def dump_encoding(encoding):
    """Return `encoding` as it is after a round trip through JSON text."""
    return json.loads(json.dumps(dump_record(serialize_encoding(encoding)), allow_nan=False))


def parse_encoding(data):
    return deserialize_encoding(parse_record(data, EncodingRecord, "encoding"))


def read_fixture_predictions(model_path):
    """Return the rows that were saved beside a fixture, and the expected result of each prediction method."""
    record = json.loads(model_path.with_suffix(".json").read_text(encoding="utf-8"))
    rows = record["rows"]
    X = pl.DataFrame(rows) if isinstance(rows, dict) else np.array(rows)
    return X, {method: np.array(values) for method, values in record["answers"].items()}
