"""A corrupt, foreign, inconsistent or newer file raises a clear error."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fuzzing import fuzzed, record_success
from safetensors.numpy import save_file
from serialization_helpers import read_description_and_arrays

import tautnet as tn
from tautnet.model.serialization.container import write_container

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "version1"
KINDS = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("*.safetensors"))
VALID_CONTENT = (FIXTURE_DIRECTORY / "multi_label.safetensors").read_bytes()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # hundreds of files are written
    return tmp_path / "model.safetensors"


def read_fixture(kind):
    return read_description_and_arrays(FIXTURE_DIRECTORY / f"{kind}.safetensors")


def set_value(description, key_path, value):
    *parent_keys, last_key = key_path
    container = description
    for key in parent_keys:
        container = container[key]
    container[last_key] = value


def iter_key_paths(value, prefix=()):
    """Yield the keys that lead to each nested value. Only the first elements of a list are visited."""
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list):
        items = enumerate(value[:4])
    else:
        return
    for key, item in items:
        yield (*prefix, key)
        yield from iter_key_paths(item, (*prefix, key))


def test_flipped_bit_is_detected_at_every_offset(path):
    for offset in range(len(VALID_CONTENT)):
        content = bytearray(VALID_CONTENT)
        content[offset] ^= 1 << (offset % 8)
        path.write_bytes(content)
        with pytest.raises(tn.InputError, match=r"model\.safetensors"):
            tn.load(path)


@pytest.mark.parametrize(
    "content",
    [VALID_CONTENT[:20], VALID_CONTENT[:-1], VALID_CONTENT + b"\0", b"\xff" * 8 + VALID_CONTENT[8:]],
    ids=["truncated_header", "truncated_data", "trailing_byte", "huge_header_length"],
)
def test_wrong_length_is_rejected(content, path):
    path.write_bytes(content)
    with pytest.raises(tn.InputError, match="is damaged: it is truncated"):
        tn.load(path)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n3,4\n", pickle.dumps({"weights": [1]})])
def test_other_file_format_is_rejected(content, path):
    path.write_bytes(content)
    with pytest.raises(tn.InputError, match="is not a tautnet model"):
        tn.load(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "safetensors file, but not a tautnet model"),
        ({"tautnet": '{"version": 99, "other": []}'}, "format version 99.*Upgrade tautnet"),
        ({"tautnet": '{"version": "1"}'}, "no format version"),
        ({"tautnet": "[" * 1_000_000}, "not JSON"),
    ],
    ids=["foreign", "newer", "unversioned", "deeply_nested"],
)
def test_other_safetensors_file_is_rejected(metadata, message, path):
    save_file({"w": np.zeros(3)}, path, metadata)
    with pytest.raises(tn.InputError, match=message):
        tn.load(path)


def test_invalid_path_is_rejected(tmp_path):
    cases = [(tmp_path / "missing", "cannot be read"), (tmp_path, "is not a file"), (3, "needs the path")]
    for path, message in cases:
        with pytest.raises(tn.InputError, match=message):
            tn.load(path)


LAYER = ("networks", 0, "layers", 0)
ACTIVATION = (*LAYER, "activation")
LABELS = ("coding", "target", "labels")


@pytest.mark.parametrize(
    ("kind", "key_path", "value", "message"),
    [
        ("multi_label", (*LAYER, "units"), 7, "wrong type or shape"),
        ("multi_label", (*LAYER, "units"), 10_000_000, "wrong type or shape"),
        ("multi_label", (*LAYER, "units"), 10**9, "limit is 100,000,000"),
        ("multi_label", (*LAYER, "units"), True, "units cannot be True"),
        ("multi_label", (*LAYER, "class"), "os.system", "unknown layer 'os.system'"),
        ("multi_label", (*LAYER, "color"), 1, "'color' .* is missing or unexpected"),
        ("multi_label", ACTIVATION, "\x1b[2J", r"activation '\\x1b\[2J' is unknown"),
        ("multi_label", (*LAYER, "\x1b[2J"), 1, r"field '\\x1b\[2J' of model.networks\[0\].layers\[0\] is"),
        ("multi_label", (*LAYER, "\ud800"), 1, "not valid Unicode"),
        ("multi_label", (*LAYER, "class"), "\ud800", "not valid Unicode"),
        ("multi_label", (*LAYER, "units"), 0, r"layers\[0\] is invalid .units must be"),
        ("multi_label", ("networks", 0, "loss"), "hinge", "loss cannot be 'hinge'"),
        ("multi_label", ("about",), [], "`about` is not a dict"),
        ("multi_label", ("networks", 0, "loss"), "squared", "target does not match"),
        ("multi_label", ("networks",), [], "layers"),
        ("multi_label", ("coding", "input_shape"), [10**30], "input shape"),
        ("multi_label", ("options", "dtype"), "float64", "wrong type or shape"),
        ("multi_label", ("options", "lr"), -1, "lr must be"),
        ("multi_label", ("shares",), ["nan"], "shares"),
        ("table_classifier", ("coding", "input_shape"), [3], "encoding does not match"),
        ("table_classifier", (*LABELS, "values"), ["a", "a", "b"], "target does not match"),
        ("table_classifier", (*LABELS, "values"), ["a", "b", "\ud800"], "label is not text"),
        ("table_classifier", (*LABELS, "dtype"), "U999999999", "unknown type"),
        ("table_classifier", (*LABELS, "shape"), [10**12], "do not fit"),
        ("table_regressor", ("coding", "target", "spread", "values"), [0.0], "target does not match"),
        ("custom_activation", (*ACTIVATION, "value", 1), ["eval", 0], "instruction 1 of a custom activation"),
        ("custom_activation", (*ACTIVATION, "value", 1), ["sin", 1], "instruction 1 of a custom activation"),
        ("custom_activation", (*ACTIVATION, "value", 1), ["add", 0], "instruction 1 of a custom activation"),
        ("custom_activation", (*ACTIVATION, "value", 0), ["input", 1], "instruction 0 of a custom activation"),
        ("custom_activation", (*ACTIVATION, "slope"), [["input", 0]] * 501, "1 to 500 instructions"),
    ],
)
def test_inconsistent_file_is_rejected_before_allocation(kind, key_path, value, message, path):
    tn.load(FIXTURE_DIRECTORY / f"{kind}.safetensors")  # so that imports are not counted
    description, arrays = read_fixture(kind)
    set_value(description, key_path, value)
    write_container(path, description, arrays)
    tracemalloc.start()
    try:
        with pytest.raises(tn.InputError, match=f"is damaged: .*{message}"):
            tn.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2_000_000


def test_missing_unexpected_or_non_finite_arrays_are_rejected(path):
    description, arrays = read_fixture("multi_label")
    cases = [
        (dict(list(arrays.items())[1:]), "missing or unexpected"),
        (arrays | {"extra": np.zeros(1)}, "'extra' is missing or unexpected"),
        ({name: array * np.nan for name, array in arrays.items()}, "not finite"),
    ]
    for invalid_arrays, message in cases:
        write_container(path, description, invalid_arrays)
        with pytest.raises(tn.InputError, match=message):
            tn.load(path)


EDGE_SCALARS = [None, True, 0, -1, 1, 3, 10**12, 10**400, 0.5, 1e308, "", "nan", "relu"]
EDGE_CONTAINERS = [[], [0], [[]], [[[], 1]], {}, {"class": []}]


@fuzzed(600, min_success={"loaded": 0.04})
def test_any_single_change_loads_or_is_rejected(path, random):
    description, arrays = read_fixture(random.choice(KINDS))
    key_path = random.choice(list(iter_key_paths(description)))
    set_value(description, key_path, random.choice(EDGE_SCALARS + EDGE_CONTAINERS))
    write_container(path, description, arrays)
    try:
        model = tn.load(path)
    except tn.InputError:
        return
    loaded_size = sum(array.size for member in model.members for array in member.arrays.values())
    assert loaded_size == sum(array.size for array in arrays.values())
    record_success("loaded")
