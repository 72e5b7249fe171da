"""Train and tune regularized neural networks, fast. Each name is imported lazily, on first use."""

lazy from tautnet.common.diagnostics import DataWarning, Diagnostic
lazy from tautnet.common.errors import DivergenceError, InputError
lazy from tautnet.data.digits import load_digits
lazy from tautnet.estimators.auto import AutoClassifier, AutoRegressor
lazy from tautnet.estimators.classifier import MLPClassifier
lazy from tautnet.estimators.regressor import MLPRegressor
lazy from tautnet.export.api import to_keras, to_onnx
lazy from tautnet.ir.expression import cos, erf, exp, expm1, log, log1p, maximum, minimum, sin, sqrt, tanh, where
lazy from tautnet.layers.activations import Activation
lazy from tautnet.layers.batch_norm import BatchNorm
lazy from tautnet.layers.convolution import Conv1D, Conv2D
lazy from tautnet.layers.dense import Dense
lazy from tautnet.layers.dropout import Dropout
lazy from tautnet.layers.flatten import Flatten
lazy from tautnet.layers.network import Network
lazy from tautnet.layers.pooling import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
lazy from tautnet.layers.radial_basis import RBF
lazy from tautnet.layers.recurrent_cells import GRU, LSTM, RNN
lazy from tautnet.model.evaluation import Evaluation, evaluate
lazy from tautnet.model.model import Model, load
lazy from tautnet.model.train import train
lazy from tautnet.report.page import save_report
lazy from tautnet.search.automl.fit import fit
lazy from tautnet.search.automl.result import FitResult
lazy from tautnet.search.grid.result import SweepResult
lazy from tautnet.search.grid.sweep import sweep

__all__ = [
    "GRU",
    "LSTM",
    "RBF",
    "RNN",
    "Activation",
    "AutoClassifier",
    "AutoRegressor",
    "AveragePool",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "DataWarning",
    "Dense",
    "Diagnostic",
    "DivergenceError",
    "Dropout",
    "Evaluation",
    "FitResult",
    "Flatten",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "InputError",
    "MLPClassifier",
    "MLPRegressor",
    "MaxPool",
    "Model",
    "Network",
    "SweepResult",
    "cos",
    "erf",
    "evaluate",
    "exp",
    "expm1",
    "fit",
    "load",
    "load_digits",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "save_report",
    "sin",
    "sqrt",
    "sweep",
    "tanh",
    "to_keras",
    "to_onnx",
    "train",
    "where",
]
