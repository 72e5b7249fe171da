"""The fitted preprocessing of a model: from the user's X and y to a back end's dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import Dataset, SparseMatrix
from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import InputError
from tautnet.data.arrays import as_features, as_rows, is_native_array, is_sparse
from tautnet.data.raw_dataset import RawDataset, is_table, is_typed_table
from tautnet.data.sequences import get_sequence_mask
from tautnet.data.targets import Target
from tautnet.ir.tensor import Shape
from tautnet.layers.network import Network
lazy from tautnet.data.preprocessing.channel_scaler import ChannelScaler
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.data.preprocessing.encoding import Encoding
lazy from tautnet.data.preprocessing.table_encoder import PassthroughEncoder, TableEncoder
lazy from tautnet.layers.embedding import Embedding

type OptionalEncoding = Encoding | None  # an alias is evaluated lazily, so arrays do not import the table code


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The fitted transforms of X and y."""

    encoding: OptionalEncoding
    input_shape: Shape
    target: Target
    scaler: ChannelScaler | None = None  # for images and sequences, which have no encoding
    feature_names: tuple[str, ...] = ()  # without an encoding: the columns to take from a table

    @classmethod
    def fit(
        cls, dataset: RawDataset, target: Target, train_indices: NDArray[np.int64], scale: bool, **overrides: Any
    ) -> Preprocessor:
        """Fit on the rows `train_indices`. Tables are always encoded and scaled, and arrays only if `scale`.

        `overrides` are the keywords of `Encoding.learn`.
        """
        X = dataset.X
        if not scale and not is_table(X):
            return cls(None, X.shape[1:], target)
        if is_sparse(X):
            raise InputError("Scaling would make the sparse matrix dense.", remedy="Leave scale=False.")
        if target.is_regression:
            target = target.fit_scaling(_get_unpadded_y_true(dataset, target, train_indices))
        if not is_table(X) and X.ndim > 2:
            return cls(None, X.shape[1:], target, ChannelScaler.fit(X, train_indices))
        encoding = Encoding.learn(X.take(train_indices) if is_table(X) else X[train_indices], **overrides)
        return cls(encoding, (encoding.width,), target)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """What fitting dropped or replaced."""
        return [] if self.encoding is None else list(self.encoding.diagnostics)

    def check_inputs(self, X: object) -> list[Diagnostic]:
        """Return the diagnostics for the new rows `X`. Raise InputError if they cannot be transformed."""
        counts = Counts()
        self.transform(X, "float64" if self.encoding is None else "float32", counts)
        return counts.diagnostics

    def prepend_embedding(self, network: Network) -> Network:
        """Return `network` with an `Embedding` as its first layer, if some inputs are category codes."""
        if self.encoding is None or not self.encoding.cardinalities or isinstance(network.layers[0], Embedding):
            return network
        return Network(Embedding(self.encoding.cardinalities), *network.layers, loss=network.loss)

    def get_table_encoder(self) -> TableEncoder:
        """Return the encoder that converts a table's columns to this model's inputs."""
        if len(self.input_shape) > 1:
            raise InputError(
                "The model was trained on images or sequences, so it cannot read a table.",
                remedy="Give its rows as an array, or to the command as X in an .npz file.",
            )
        return self.encoding or PassthroughEncoder(self.input_shape[0], self.feature_names)

    def transform(
        self, X: object, dtype: str, counts: Counts | None = None, threads: int | None = None
    ) -> NDArray[Any] | SparseMatrix:
        """Return the network's inputs for `X`, and add the imputed and out-of-range cells to `counts`."""
        if self.encoding is not None:
            X, _ = self.encoding.encode(X, counts=counts, threads=threads)
        elif is_table(X) and (self.feature_names or is_typed_table(X)):  # other data frames convert like arrays
            X = self.get_table_encoder().encode_table(X, Counts() if counts is None else counts)
        if self.scaler is not None:
            rows = as_rows(X)
            if rows.ndim != 1 + len(self.input_shape) or rows.shape[-1] != self.input_shape[-1]:
                raise InputError(
                    f"X has the shape {rows.shape}, so rows of the shape {rows.shape[1:]}, but layer 1 was trained on "
                    f"rows of the shape {self.input_shape}.",
                    remedy="The first axis must index the rows, and the last the channels.",
                )
            X = self.scaler.transform(rows, dtype)
        return as_features(X, dtype)

    def accepts_unchanged(self, X: object) -> bool:
        """Return whether `transform` would only check that `X` is finite, and possibly cast it."""
        is_identity = self.encoding is None and self.scaler is None
        return is_identity and is_native_array(X) and X.shape[1:] == self.input_shape  # type: ignore[attr-defined]

    def make_dataset(
        self, dataset: RawDataset, dtype: str, y_true: NDArray[Any] | None = None, counts: Counts | None = None
    ) -> Dataset:
        """Transform `dataset`. Passing its `y_true` avoids validating the targets again."""
        if y_true is None:
            y_true = dataset.get_y_true(self.target)
        targets = self.target.encode(y_true, dtype)
        sample_weight = dataset.sample_weight
        if sample_weight is not None:
            sample_weight = (sample_weight / sample_weight.max()).astype(dtype)
        return Dataset(self.transform(dataset.X, dtype, counts), targets, sample_weight)


def _get_unpadded_y_true(dataset: RawDataset, target: Target, row_indices: NDArray[np.int64]) -> NDArray[Any]:
    """Return the targets of the rows `row_indices`, without those of padded steps, which are arbitrary."""
    y_true = target.validate(dataset.y)[row_indices]
    sequence_mask = get_sequence_mask(dataset.X)
    if sequence_mask is not None and y_true.shape[1:-1] == sequence_mask.shape[1:]:
        y_true = y_true[sequence_mask[row_indices]]
    return y_true
