"""The JSON description in a model file, and the names of its arrays.

Every tag, field name, field order, default and parameter name here is part of the format: changing one needs a new
`FORMAT_VERSION` and a migration. A field that has a default may be absent from a file. The schema's modules import
only each other, so no name elsewhere can reach a file.
"""

from typing import Any, Literal

from msgspec import field

from tautnet.model.serialization.encoding_schema import EncodingRecord
from tautnet.model.serialization.records import Record

FORMAT_VERSION = 3

# The operations of a custom activation's expressions, with their operand counts.
OPERAND_COUNTS = {
    **dict.fromkeys(("negative", "absolute", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "less", "less_equal", "equal", "noise"), 2),
    "where": 3,
}

type ExtendedFloat = float | Literal["nan", "inf", "-inf"]  # JSON has no non-finite numbers
type Shape = tuple[int, ...]
type Label = str | int | float | bool | None


class ArrayRecord(Record):
    """A small array, such as labels or scales, with its values in C order."""

    dtype: str
    shape: Shape
    values: list[Any]


# Layers


class CustomActivationRecord(Record):
    """Two lists of instructions: ["input", index], ["constant", value] or [operation, *earlier instruction indices]."""

    value: list[Any]
    slope: list[Any]


type ActivationRecord = str | CustomActivationRecord


class BaseLayerRecord(Record, tag_field="class", tag="Layer"):
    def get_parameter_names(self) -> tuple[str, ...]:
        """Return the last component of each parameter's array name, in the order of the layer's parameters."""
        return ()


class DenseRecord(BaseLayerRecord, tag="Dense"):
    units: int
    activation: ActivationRecord

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("kernel", "bias")


class DropoutRecord(BaseLayerRecord, tag="Dropout"):
    rate: float


class EmbeddingRecord(BaseLayerRecord, tag="Embedding"):
    levels: tuple[int, ...]  # the cardinality of each categorical input
    size: int = 8

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("embeddings",) * len(self.levels)


class ConvolutionRecord(BaseLayerRecord):
    filters: int
    size: int | Shape
    activation: ActivationRecord
    stride: int | Shape
    padding: str

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("kernel", "bias")


class Conv1DRecord(ConvolutionRecord, tag="Conv1D"):
    pass


class Conv2DRecord(ConvolutionRecord, tag="Conv2D"):
    pass


class PoolRecord(BaseLayerRecord):
    size: int | Shape
    stride: int | Shape
    padding: str


class MaxPoolRecord(PoolRecord, tag="MaxPool"):
    pass


class AveragePoolRecord(PoolRecord, tag="AveragePool"):
    pass


class GlobalMaxPoolRecord(BaseLayerRecord, tag="GlobalMaxPool"):
    pass


class GlobalAveragePoolRecord(BaseLayerRecord, tag="GlobalAveragePool"):
    pass


class FlattenRecord(BaseLayerRecord, tag="Flatten"):
    pass


class BatchNormRecord(BaseLayerRecord, tag="BatchNorm"):
    activation: ActivationRecord
    momentum: float
    epsilon: float

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("gamma", "beta", "moving_mean", "moving_variance")


class RecurrentRecord(BaseLayerRecord):
    units: int
    sequences: bool = False

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("kernel", "recurrent_kernel", "bias")


class RNNRecord(RecurrentRecord, tag="RNN"):
    activation: ActivationRecord = "tanh"


class GRURecord(RecurrentRecord, tag="GRU"):
    pass


class LSTMRecord(RecurrentRecord, tag="LSTM"):
    pass


class RBFRecord(BaseLayerRecord, tag="RBF"):
    units: int

    def get_parameter_names(self) -> tuple[str, ...]:
        return ("centres", "log_widths")


class PiecewiseLinearEmbeddingRecord(BaseLayerRecord, tag="Curves"):
    numbers: int = 0  # the count of numeric inputs
    size: int = 3
    pieces: int = 16  # the bin count
    pace: float = 1.0  # the learning rate multiplier

    def get_parameter_names(self) -> tuple[str, ...]:
        if self.numbers == 0:
            return ("scale", "centre")
        return ("scale", "centre", "rise", "knot", "steepness", "level")


class InverseSymlogRecord(BaseLayerRecord, tag="Stretch"):
    knee: float  # the linear threshold


type LayerRecord = (
    DenseRecord
    | DropoutRecord
    | EmbeddingRecord
    | Conv1DRecord
    | Conv2DRecord
    | MaxPoolRecord
    | AveragePoolRecord
    | GlobalMaxPoolRecord
    | GlobalAveragePoolRecord
    | FlattenRecord
    | BatchNormRecord
    | RNNRecord
    | GRURecord
    | LSTMRecord
    | RBFRecord
    | PiecewiseLinearEmbeddingRecord
    | InverseSymlogRecord
)


class NetworkRecord(Record, tag_field="class", tag="Network"):
    layers: tuple[LayerRecord, ...]
    loss: str


# Preprocessing


class ChannelScalingRecord(Record, tag_field="class", tag="ChannelScaling"):
    centre: ArrayRecord
    spread: ArrayRecord


class ClassificationTargetRecord(Record, tag_field="class", tag="Classes"):
    labels: ArrayRecord
    shape: Shape
    positive: Literal[0, 1] = 1  # the index of the positive one of two classes


class MultilabelTargetRecord(Record, tag_field="class", tag="Flags"):
    shape: Shape


class RegressionTargetRecord(Record, tag_field="class", tag="Amounts"):
    shape: Shape
    flat: bool
    counts: bool = False
    centre: ArrayRecord | None = None
    spread: ArrayRecord | None = None


type TargetRecord = ClassificationTargetRecord | MultilabelTargetRecord | RegressionTargetRecord


class PreprocessorRecord(Record, tag_field="class", tag="Coding"):
    encoding: EncodingRecord | None
    input_shape: Shape
    target: TargetRecord
    scaling: ChannelScalingRecord | None = None
    columns: tuple[str, ...] = ()


# Training and postprocessing


class TrainingConfigRecord(Record, tag_field="class", tag="Options"):
    optimizer: str = "adam"
    lr: float | None = None
    schedule: str = "constant"
    horizon: int | None = None
    epochs: int = 100
    batch_size: int | None = None
    shuffle: bool = True
    l2: float = 0.0
    l1: float = 0.0
    weight_decay: float | None = None
    dropout: float = 0.0
    early_stopping: bool = False
    patience: int = 10
    clip_norm: float | None = None
    momentum: float = 0.9
    beta1: float = 0.9
    beta2: float | None = None
    epsilon: float = 1e-8
    class_weight: list[tuple[Label, ExtendedFloat]] | str | None = None  # pairs, so that labels keep their type
    init: str | tuple[()] = "glorot"  # empty if the initial weights were arrays
    seed: int = 0
    dtype: str = "float32"


class HistoryRecord(Record, tag_field="class", tag="History"):
    training: tuple[ExtendedFloat, ...] = ()
    validation: tuple[ExtendedFloat, ...] = ()
    best_epoch: int | None = None


class IntervalsRecord(Record, tag_field="class", tag="Intervals"):
    places: ArrayRecord  # the knots
    widths: ArrayRecord
    errors: ArrayRecord  # the quantiles of the residuals
    bounds: tuple[ExtendedFloat, ExtendedFloat] | None = None
    extrapolation: ArrayRecord | None = None


class PostprocessorRecord(Record, tag_field="class", tag="Finish"):
    logits: bool = False
    bounds: tuple[ExtendedFloat, ExtendedFloat] | None = None
    intervals: IntervalsRecord | None = None


class MetadataRecord(Record):
    target: str | None = None
    group: str | None = None
    data: str | None = None
    constant_baseline: ArrayRecord | None = None
    median_baseline: ArrayRecord | None = None
    missing_target_values: tuple[float | str, ...] = ()


class ModelRecord(Record, tag_field="class", tag="Description", kw_only=True):
    coding: PreprocessorRecord
    networks: tuple[NetworkRecord, ...]
    shares: tuple[ExtendedFloat, ...]  # the ensemble weights
    options: TrainingConfigRecord
    history: HistoryRecord
    finish: PostprocessorRecord = field(default_factory=PostprocessorRecord)
    metadata: MetadataRecord | None = None  # formats 1 and 2 have it in `about`
    about: Any  # the user's JSON object


def format_array_name(network_index: int, layer_index: int, parameter_index: int, parameter_name: str) -> str:
    return f"{network_index}.{layer_index}.{parameter_index}.{parameter_name}"
