"""Reading .npz files, including invalid and corrupted ones."""

import contextlib
import io
import zipfile

import numpy as np
import pytest

from tautnet import InputError
from tautnet.data.io.npz import NpzFile
from tautnet.data.labeled.arrays import infer_array_task

X = np.arange(12.0).reshape(2, 3, 2)


def read_features(path):
    return NpzFile(str(path)).read_features()


def test_reads_keras_names_sequence_lengths_and_byte_labels(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x_train=np.asfortranarray(X, ">i2"), lengths=[3, 1], y_test=[b"a", b"b"])
    file = NpzFile(str(tmp_path / "a.npz"))
    np.testing.assert_array_equal(file.read_features(), [X[0], [X[1, 0], [np.nan] * 2, [np.nan] * 2]])
    assert file.read("y", "test").tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.array([print, 1], object)}, "not numbers or text"),
        ({"images": X}, "Unknown array 'X'.*'images'"),
        ({"X": np.ones((0, 2))}, "one or more"),
        ({"X": np.ones(4)}, "needs rows of numbers"),
        ({"X": X, "lengths": [3, 4]}, r"lengths\[1\] is 4, but must be 1 to 3"),
        ({"X": X, "lengths": [3]}, "needs 2 row"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "a.npz")


@pytest.mark.parametrize(("shape", "message"), [((10**9, 1), "the limit is"), ((10**6, 10**6), "size that it states")])
def test_huge_shape_in_the_header_is_rejected_before_allocation(tmp_path, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_corrupted_byte_is_rejected_or_harmless(tmp_path, save):
    path = tmp_path / "a.npz"
    save(path, X=X)
    np.testing.assert_array_equal(read_features(path), X)
    original = path.read_bytes()
    for offset in range(len(original)):
        corrupted = bytearray(original)
        corrupted[offset] ^= 0x0C
        path.write_bytes(corrupted)
        with contextlib.suppress(InputError):
            np.testing.assert_array_equal(read_features(path), X)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_compression_other_than_deflate_is_rejected(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive, archive.open("X.npy", "w") as member:
        np.save(member, X)
    with pytest.raises(InputError, match="not compressed with deflate"):
        read_features(tmp_path / "a.npz")


@pytest.mark.parametrize("byte_order", "<>")
def test_invalid_code_point_is_rejected(tmp_path, byte_order):
    valid = np.array([97, 0x10FFFF], f"{byte_order}u4").view(f"{byte_order}U1")
    invalid = np.array([97, 0x110000], f"{byte_order}u4").view(f"{byte_order}U1")
    np.savez(tmp_path / "a.npz", valid=valid, invalid=invalid)
    assert NpzFile(str(tmp_path / "a.npz")).read("valid").tolist() == ["a", "\U0010ffff"]
    with pytest.raises(InputError, match="not Unicode"):
        NpzFile(str(tmp_path / "a.npz")).read("invalid")


def test_longdouble_is_converted_to_float64(tmp_path):
    np.savez(tmp_path / "a.npz", X=X.astype(np.longdouble))
    np.testing.assert_array_equal(read_features(tmp_path / "a.npz"), X, strict=True)


def write_with_header_shape(path, shape_text):
    """Write X to the archive `path`, with `shape_text` as the shape in its header."""
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape_text}}}".encode()
    content = np.lib.format.magic(1, 0) + len(header).to_bytes(2, "little") + header + X.tobytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("X.npy", content)


@pytest.mark.filterwarnings("error")
def test_python_2_header_is_read_without_a_warning(tmp_path):
    write_with_header_shape(tmp_path / "a.npz", "(2L, 3L, 2L)")
    np.testing.assert_array_equal(read_features(tmp_path / "a.npz"), X)


@pytest.mark.filterwarnings("error")
def test_deeply_nested_header_is_rejected(tmp_path):
    write_with_header_shape(tmp_path / "a.npz", "-" * 8000 + "1")
    with pytest.raises(InputError, match="not a valid"):
        read_features(tmp_path / "a.npz")


@pytest.mark.filterwarnings("error")
def test_signaling_nan_in_the_target_causes_no_warning():
    y = np.array([0, 0x7F800001], np.uint32).view(np.float32)
    assert infer_array_task(y, "y", per_step=False).task == "regression"
