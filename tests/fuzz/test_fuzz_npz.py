"""Fuzzes the .npz reader with unusual arrays, corrupted headers and corrupted archives."""

import io
import zipfile

import numpy as np
from fuzzing import allow_refusal, corrupt_bytes, fuzzed, record_success

from tautnet.data.io.npz import NpzFile
from tautnet.data.labeled.arrays import infer_array_task, read_targets

DTYPES = ["f2", "f4", ">f8", "g", "i1", ">i4", "u1", "u8", "?", "U3", ">U1", "S2", "M8[s]", "m8[D]", "c8"]
VALUE_SETS = [[0, 1], [1, 2, 3], [0.5, -2.5], [0, 1, np.nan], [1, np.inf, -np.inf], [1e308, -1e308, 5e-324]]
HEADER_FRAGMENTS = [*rb"( ) , ' - 0 99999999999 L True U0 a2 \q".split(), b"[" * 300, b"-" * 4000]
SUPPORTED_COMPRESSIONS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]
UNSUPPORTED_COMPRESSIONS = [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD]


def generate_array(random, shape):
    if random.random() < 0.15:
        shape = tuple(random.choices([0, 1, 2, 12], k=random.randrange(5)))
    values = np.resize(random.choices(random.choice(VALUE_SETS), k=50), shape)
    dtype = random.choice(DTYPES) if random.random() < 0.5 else float
    with np.errstate(all="ignore"):
        return values.astype(dtype, order=random.choice("CF"))


def generate_npy(random, shape):
    """Return the content of an .npy file, and the array that it holds: None if the content was corrupted."""
    array = generate_array(random, shape)
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version=random.choice([(1, 0), (2, 0), (3, 0)]))
    content = file.getvalue()
    header_length = len(content) - array.nbytes
    header = content[:header_length]
    match random.choices(["header", "data", "anywhere", "nowhere"], [1, 1, 1, 5])[0]:
        case "header":
            text = corrupt_bytes(random, header[header.index(b"{") :].strip(), HEADER_FRAGMENTS)
            new_header = np.lib.format.magic(1, 0) + len(text).to_bytes(2, "little") + text
            return new_header + content[header_length:], None
        case "data":
            return header + random.randbytes(array.nbytes), None
        case "anywhere":
            return corrupt_bytes(random, content), None
    return content, array


def generate_npz(random):
    """Return the content of an .npz file, and by name the arrays that `generate_npy` returned."""
    shapes = {
        "X": random.choice([(12, 3), (12, 3, 2), (12, 3, 3, 1)]),
        "y": random.choice([(12,), (12, 1), (12, 3)]),
    }
    if random.random() < 1 / 3:
        shapes["lengths"] = (12,)
    arrays = {}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, shape in shapes.items():
            member, arrays[name] = generate_npy(random, shape)
            compression = random.choice(SUPPORTED_COMPRESSIONS * 20 + UNSUPPORTED_COMPRESSIONS)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), member, compression)
    content = file.getvalue()
    if random.random() < 0.25:
        content = corrupt_bytes(random, content)
    return content, arrays


@fuzzed(400, min_success={"features": 0.15, "compared": 0.1, "targets": 0.06})
def test_npz_file_is_read_exactly_or_rejected(tmp_path, random):
    content, arrays = generate_npz(random)
    path = tmp_path / "rows.npz"
    path.write_bytes(content)
    with allow_refusal():
        file = NpzFile(str(path))
        X = file.read_features()
        record_success("features")
        # Corruption of the archive fails the checksum, so what is read must be what was written.
        if arrays["X"] is not None and "lengths" not in arrays:
            np.testing.assert_array_equal(X, arrays["X"])
            record_success("compared")

        per_step = X.ndim == 3 and random.random() < 0.5
        y = read_targets(file, "y", X, per_step)
        infer_array_task(y, "y", per_step)
        assert len(y.tolist()) == len(X)
        record_success("targets")
