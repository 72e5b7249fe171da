"""The built-in layer types: those that a model file can store, and those that `--layers` accepts."""

from typing import NamedTuple

from tautnet.layers.batch_norm import BatchNorm
from tautnet.layers.convolution import Conv1D, Conv2D
from tautnet.layers.dense import Dense
from tautnet.layers.dropout import Dropout
from tautnet.layers.embedding import Embedding
from tautnet.layers.flatten import Flatten
from tautnet.layers.inverse_symlog import InverseSymlog
from tautnet.layers.layer import Layer
from tautnet.layers.piecewise_linear import PiecewiseLinearEmbedding
from tautnet.layers.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
from tautnet.layers.radial_basis import RBF
from tautnet.layers.recurrent_cells import GRU, LSTM, RNN


class LayerEntry(NamedTuple):
    tag: str  # the layer's "class" in a model file, which never changes
    parsable: bool = True  # whether `--layers` accepts the tag, in lower case


# Keyed by exact type: a subclass can override anything, so it does not count as built in.
LAYER_REGISTRY: dict[type[Layer], LayerEntry] = {
    Dense: LayerEntry("Dense"),
    Dropout: LayerEntry("Dropout"),
    Conv1D: LayerEntry("Conv1D"),
    Conv2D: LayerEntry("Conv2D"),
    MaxPool: LayerEntry("MaxPool"),
    AveragePool: LayerEntry("AveragePool"),
    GlobalMaxPool: LayerEntry("GlobalMaxPool"),
    GlobalAveragePool: LayerEntry("GlobalAveragePool"),
    Flatten: LayerEntry("Flatten"),
    BatchNorm: LayerEntry("BatchNorm"),
    RNN: LayerEntry("RNN"),
    GRU: LayerEntry("GRU"),
    LSTM: LayerEntry("LSTM"),
    RBF: LayerEntry("RBF"),
    Embedding: LayerEntry("Embedding", parsable=False),
    PiecewiseLinearEmbedding: LayerEntry("Curves", parsable=False),
    InverseSymlog: LayerEntry("Stretch", parsable=False),
}

PARSABLE_LAYERS: dict[str, type[Layer]] = {
    entry.tag.lower(): layer_type for layer_type, entry in LAYER_REGISTRY.items() if entry.parsable
}
