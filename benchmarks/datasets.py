"""Writes each dataset to files once, so that every library loads the same bytes and none pays for generating them.

It runs in a process of its own, which keeps the measuring process small.
"""

import pickle
import runpy
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
lazy import polars as pl
lazy from scipy import sparse
lazy from sklearn.datasets import load_digits, load_iris, make_classification
lazy from sklearn.model_selection import train_test_split
lazy from sklearn.preprocessing import normalize

from benchmarks.runners.common import SAMPLE_ROW_COUNT, Dataset
from benchmarks.workloads import EMBEDDING_CATEGORY_COUNT, DataSpec

SPARSE_DENSITY = 0.01
DOCUMENT_LENGTH = 100


def split_tail(spec: DataSpec, X: np.ndarray, y: np.ndarray) -> Dataset:
    """Return the first `spec.row_count` rows for training, and the others for testing."""
    count = spec.row_count
    return Dataset(X[:count], y[:count], X[count:], y[count:])


def split_randomly(spec: DataSpec, X: np.ndarray, y: np.ndarray, test_size: float) -> Dataset:
    X, X_test, y, y_test = train_test_split(X.astype(spec.dtype), y, test_size=test_size, random_state=0)
    return Dataset(X, y, X_test, y_test)


def make_patterns(spec: DataSpec) -> Dataset:
    """Return classes that are each a pattern under noise, so that a score shows whether a runner trained."""
    rng = np.random.default_rng(0)
    row_count = spec.row_count + spec.test_row_count
    y = rng.permutation(row_count) % spec.class_count
    X = rng.standard_normal((row_count, *spec.shape), spec.dtype)
    X += 0.5 * rng.standard_normal((spec.class_count, *spec.shape), spec.dtype)[y]
    if spec.source == "patterns_categorical":
        X[:, -1] = rng.integers(EMBEDDING_CATEGORY_COUNT, size=row_count)
    if spec.source == "patterns_sparse":
        X *= rng.random(X.shape, np.float32) < SPARSE_DENSITY
        X = sparse.csr_array(X)
    return split_tail(spec, X, y)


def make_digits(spec: DataSpec) -> Dataset:
    pixels, y = load_digits(return_X_y=True)
    data = split_randomly(spec, pixels / 16, y, test_size=0.2)
    return data._replace(X=data.X[: spec.row_count], y=data.y[: spec.row_count])


def make_digit_images(spec: DataSpec) -> Dataset:
    pixels, y = load_digits(return_X_y=True)
    return split_tail(spec, pixels.astype(spec.dtype).reshape(-1, *spec.shape), y)


def make_iris(spec: DataSpec) -> Dataset:
    X, y = load_iris(return_X_y=True)
    return Dataset(X.astype(spec.dtype), y, X.astype(spec.dtype), y)


def make_clusters(spec: DataSpec) -> Dataset:
    row_count = spec.row_count + spec.test_row_count
    X, y = make_classification(
        row_count, spec.shape[0], n_informative=spec.informative_count, n_classes=spec.class_count, random_state=0
    )
    return split_randomly(spec, X, y, test_size=spec.test_row_count)


def make_tfidf(spec: DataSpec) -> Dataset:
    """Return documents whose words follow Zipf's law. The score is on the training rows."""
    rng = np.random.default_rng(0)
    [vocabulary_size] = spec.shape
    words = (vocabulary_size ** rng.random(spec.row_count * DOCUMENT_LENGTH)).astype(np.int32)
    row_offsets = np.arange(spec.row_count + 1) * DOCUMENT_LENGTH
    counts = sparse.csr_array((np.ones(len(words)), words, row_offsets), (spec.row_count, vocabulary_size))
    counts.sum_duplicates()
    counts.data *= np.log(spec.row_count / np.bincount(counts.indices)[counts.indices]) + 1
    X = normalize(counts).astype(spec.dtype)
    y = (X @ rng.normal(size=(vocabulary_size, spec.class_count))).argmax(axis=1)
    return Dataset(X, y, X, y)


def make_signal(spec: DataSpec) -> Dataset:
    """Return a target that depends on the first eight inputs."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((spec.row_count + spec.test_row_count, *spec.shape), np.float32)
    signal = X.reshape(len(X), -1)[:, :8]
    if spec.class_count:
        y = (signal @ rng.standard_normal((8, spec.class_count), np.float32)).argmax(axis=1)
    else:
        y = np.sin(signal).sum(axis=1)
    return split_tail(spec, X, y)


def make_franke(spec: DataSpec) -> Dataset:
    franke = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "radial_basis.py"))["franke"]
    X = np.random.default_rng(0).uniform(size=(spec.row_count, 2))
    return split_tail(spec, X, franke(X))


def write_patterns_csv(spec: DataSpec, directory: Path) -> None:
    """Write table.csv, and its first rows as sample.csv, on which the model for prediction is trained."""
    data = make_patterns(spec)
    frame = pl.DataFrame(data.X, orient="row").with_columns(target=data.y)
    frame.write_csv(directory / "table.csv", float_precision=4)
    frame.head(SAMPLE_ROW_COUNT).write_csv(directory / "sample.csv", float_precision=4)
    np.save(directory / "y.npy", data.y)


def make_mixed_frame(row_count: int) -> pl.DataFrame:
    """Return 18 measurements (two with missing values), 6 counts, 6 columns of 2 to 7 categories, and a target."""
    rng = np.random.default_rng(0)
    columns = {}
    for index in range(18):
        columns[f"measure_{index}"] = rng.normal(10 ** (index % 4), 10 ** (index % 3), row_count).round(4)
    for index in range(2):
        columns[f"measure_{index}"][rng.random(row_count) < 0.05] = np.nan
    for index in range(6):
        columns[f"count_{index}"] = rng.poisson(3**index, row_count)
    categories = pl.Series(["north", "south", "east", "west", "centre", "islands", "abroad"])
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        **{f"kind_{index}": categories.gather(rng.integers(2 + index, size=row_count)) for index in range(6)},
        target=categories.gather(rng.integers(2, size=row_count)),
    )


def write_mixed_csv(spec: DataSpec, directory: Path) -> None:
    dialect = {"separator": ";", "decimal_comma": True} if spec.name == "european" else {}
    make_mixed_frame(spec.row_count).write_csv(directory / "table.csv", **dialect)
    make_mixed_frame(2_000).write_csv(directory / "sample.csv", **dialect)


def write_arrays(make: Callable[[DataSpec], Dataset]) -> Callable[[DataSpec, Path], None]:
    """Return a generator that saves the result of `make`."""

    def write(spec: DataSpec, directory: Path) -> None:
        for name, array in make(spec)._asdict().items():
            if isinstance(array, np.ndarray):
                np.save(directory / f"{name}.npy", array)
            else:
                sparse.save_npz(directory / f"{name}.npz", array, compressed=False)

    return write


GENERATORS: dict[str, Callable[[DataSpec, Path], None]] = {
    "patterns": write_arrays(make_patterns),
    "patterns_categorical": write_arrays(make_patterns),
    "patterns_sparse": write_arrays(make_patterns),
    "patterns_csv": write_patterns_csv,
    "mixed_csv": write_mixed_csv,
    "digits": write_arrays(make_digits),
    "digit_images": write_arrays(make_digit_images),
    "iris": write_arrays(make_iris),
    "classification": write_arrays(make_clusters),
    "tfidf": write_arrays(make_tfidf),
    "signal": write_arrays(make_signal),
    "franke": write_arrays(make_franke),
    "none": lambda spec, directory: None,
}


def write_dataset(spec: DataSpec, directory: Path) -> None:
    """Create `directory` with the files of `spec`. It appears only once it is complete."""
    temporary_directory = directory.with_suffix(".partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    GENERATORS[spec.source](spec, temporary_directory)
    temporary_directory.rename(directory)


if __name__ == "__main__":
    for spec, directory in pickle.load(sys.stdin.buffer).items():
        write_dataset(spec, directory)
