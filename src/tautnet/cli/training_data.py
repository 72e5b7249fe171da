"""From the data options of `sweep` and `fit` to a dataset and its splits: a table, .npz arrays, or the digits."""

import math
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.cli.options import format_option, get_missing_values, get_read_options
from tautnet.common.errors import InputError
from tautnet.data.digits import CREDIT, load_digits
from tautnet.data.io.npz import NpzFile, is_npz
from tautnet.data.labeled.arrays import infer_array_task, is_one_hot, read_targets
from tautnet.data.labeled.datasets import make_dataset, make_holdout
from tautnet.data.labeled.target_column import MissingTarget, TargetSentinel
from tautnet.data.labeled.tasks import Task, TaskDecision
from tautnet.data.raw_dataset import RawDataset, is_table
from tautnet.ir.tensor import Shape
from tautnet.layers.layer import Layer
from tautnet.layers.network import Network
from tautnet.layers.parsing import parse_layers
from tautnet.model.default_networks import get_default_layers, select_input_shape
from tautnet.report.context import OrderType
from tautnet.search.search_data import SplitConfig
lazy from tautnet.data.io.open import open_source
lazy from tautnet.data.labeled.tables import LabeledTable, read_labelled, read_scored
lazy from tautnet.data.schema.columns import NumericColumn
lazy from tautnet.data.schema.names import find_names, match_names

DIGIT_SHAPES = ((64,), (8, 8, 1), (8, 8))
MAX_LISTED_COLUMNS = 12

type LayerStacks = Sequence[Sequence[Layer]]  # the hidden layers of each network


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    name: str  # without its directory, since reports are sent to other people
    dataset: RawDataset
    split_config: SplitConfig
    metric: str | None
    notes: tuple[str, ...] = ()  # on which rows of the file are used
    missing_target_count: int = 0
    order_type: OrderType | None = None
    credit: str = ""
    has_step_targets: bool = False  # whether y has a target for every step of a sequence
    default_layers: str = ""  # for images and sequences, if the user described no network

    @property
    def target_name(self) -> str:
        assert self.dataset.target_name is not None
        return self.dataset.target_name

    @property
    def task_decision(self) -> TaskDecision:
        assert self.dataset.task_decision is not None
        return self.dataset.task_decision

    @property
    def task(self) -> Task:
        return self.task_decision.task

    @property
    def input_shape(self) -> Shape:
        X = self.dataset.X
        return (len(X.names),) if is_table(X) else X.shape[1:]

    @property
    def output_count(self) -> int:
        """The number of classes, or of regression targets."""
        first_output_axis = 2 if self.has_step_targets else 1
        return len(self.dataset.classes) or math.prod(self.dataset.y.shape[first_output_axis:])


def read_training_data(
    args: Namespace, layer_specs: Sequence[str] = (), *, use_default_layers: bool = False
) -> TrainingData:
    """Read the data that `args` names. Arrays are given the shape that the networks of `layer_specs` take."""
    layer_stacks = [parse_layers(spec) for spec in layer_specs]  # reports a mistake before any file is read
    if args.data is None:
        return _load_digits(args, select_input_shape(DIGIT_SHAPES, layer_stacks))
    if args.data == args.test == "-":
        raise InputError("Standard input can give DATA or --test, but not both. Put one of them in a file.")
    if args.test is not None and os.path.realpath(args.test) == os.path.realpath(args.data):
        raise InputError(f"--test {args.test} is the training data. Give other rows, or leave it out.")
    if is_npz(args.data):
        return _read_arrays(args, layer_stacks, use_default_layers)
    return _read_table(args)


def _load_digits(args: Namespace, input_shape: Shape) -> TrainingData:
    for name in ("target", "drop", "categorical", "weight", "test", "group", "order_by", "positive", "missing"):
        if getattr(args, name):
            raise InputError(f"{format_option(name)} needs a table: tautnet {args.command} DATA --target COLUMN")
    if args.task == "regression":
        raise InputError("The digits are classes. For --task regression, give a table and its --target.")
    X, y = load_digits()
    task_decision = TaskDecision("classification", "each image shows one of the digits 0 to 9")
    dataset = RawDataset(
        X.reshape(-1, *input_shape), y, classes=range(10), task_decision=task_decision, target_name="digit"
    )
    return TrainingData(
        name="Handwritten digits",
        dataset=dataset,
        split_config=SplitConfig(test=args.test_share, folds=args.folds, scale=True),
        metric=args.metric or "accuracy",
        credit=CREDIT,
    )


def _read_table(args: Namespace) -> TrainingData:
    read_options = get_read_options(args)
    if args.target is None:
        source = open_source(args.data, read_options, ())
        column_names = _format_column_names(source.names)
        raise InputError(f"Name the column to predict, with --target COLUMN. {source.name} has {column_names}.")

    metadata_columns = {"weight": args.weight, "group": args.group, "order_by": args.order_by}
    # A value with commas may be one name or several, which only the header can decide.
    categorical = [name for name in args.categorical if "," not in name]
    data = read_labelled(
        args.data,
        args.target,
        read_options,
        task=args.task,
        categorical=categorical,
        positive=args.positive,
        **metadata_columns,
    )
    split_config = SplitConfig(
        test=args.test_share,
        folds=args.folds,
        groups=data.groups,
        order=data.order,
        drop=_find_feature_names(args.drop, data, args),
        categorical=_find_feature_names(args.categorical, data, args),
    )
    if args.test is not None:
        test_data = read_scored(
            args.test, data.target, data.classes, read_options, missing=data.missing_target_values, **metadata_columns
        )
        order = data.order
        if order is not None and test_data.order is not None:
            order = np.append(order, test_data.order)
        groups = data.concatenate_groups(test_data)
        split_config = replace(split_config, test=test_data.to_dataset(), groups=groups, order=order)
    return TrainingData(
        name=Path(data.table.name).name,
        dataset=data.to_dataset(),
        split_config=split_config,
        metric=args.metric,
        missing_target_count=data.missing_target_count,
        order_type=_get_order_type(data, args.order_by),
    )


def _get_order_type(data: LabeledTable, order_by: str | None) -> OrderType | None:
    """Return None without `order_by`, or if that column also has another role and is no input."""
    name = match_names([order_by], data.table.names).get(order_by) if order_by else None
    if name is None:
        return None
    column = data.table.get_column(name)
    return "date" if isinstance(column, NumericColumn) and column.kind == "date" else "number"


def _find_feature_names(requested_names: Sequence[str], data: LabeledTable, args: Namespace) -> list[str]:
    """Return the feature columns among `requested_names`. Naming the target, weights or groups is no error."""
    column_names = [*data.table.names, data.target, *filter(None, (args.weight, args.group))]
    return [name for name in find_names(requested_names, column_names, data.table.name) if name in data.table.names]


def _format_column_names(names: Sequence[str]) -> str:
    """Return a shortened list of `names` that keeps the last, which is often the target."""
    items = [repr(name) for name in names]
    if len(items) > MAX_LISTED_COLUMNS:
        items = [*items[: MAX_LISTED_COLUMNS - 1], f"{len(items) - MAX_LISTED_COLUMNS:,} more", items[-1]]
    return ", ".join(items)


def _read_arrays(args: Namespace, layer_stacks: LayerStacks, use_default_layers: bool) -> TrainingData:
    for name in ("drop", "categorical"):
        if getattr(args, name):
            raise InputError(f"{format_option(name)} needs a table, but {args.data} holds arrays. Leave it out.")
    file = NpzFile(args.data)
    target_name = args.target or "y"
    X = file.read_features()
    default_layers = ""
    if use_default_layers and X.ndim > 2:
        default_layers = get_default_layers(X, file.read(target_name))
        layer_stacks = [parse_layers(default_layers)]
    input_shape = select_input_shape([X.shape[1:], (*X.shape[1:], 1)], layer_stacks)
    has_step_targets = bool(layer_stacks) and len(Network(*layer_stacks[0]).infer_shapes(input_shape)[-1]) == 2
    y = read_targets(file, target_name, X, has_step_targets)
    task_decision = TaskDecision.from_request(args.task) if args.task else None
    if task_decision is None and (args.command == "sweep" or y.ndim > 1):  # `fit` infers a vector's task as tn.fit does
        task_decision = infer_array_task(y, target_name, has_step_targets)
    task = None if task_decision is None else task_decision.task

    def read_rows(source: NpzFile, part: str, X: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], object]:
        y = read_targets(source, target_name, X, has_step_targets, part)
        if task == "classification" and is_one_hot(y, has_step_targets):
            y = y.argmax(axis=-1)
        if X.ndim == len(input_shape):
            X = X[..., None]  # the channel axis
        return X, y, source.read(args.weight, part, len(X)) if args.weight else None

    dataset = make_dataset(
        *read_rows(file, "train", X),
        task=task,
        positive=args.positive,
        missing=get_missing_values(args),
        target_name=target_name,
    )
    dataset = replace(dataset, task_decision=task_decision or dataset.task_decision)
    if task == "classification" and not dataset.classes:  # there are several labels for each row
        dataset = replace(dataset, classes=np.unique(dataset.y).tolist())
    sources = [(file, "train", len(dataset))]
    test = args.test_share
    notes: tuple[str, ...] = ()
    if args.test is not None:
        test_file = NpzFile(args.test)
        test = make_holdout("test", read_rows(test_file, "train", test_file.read_features()), dataset)
        sources.append((test_file, "train", len(test)))
    elif test_name := file.find("X", "test"):
        test = make_holdout("test", read_rows(file, "test", file.read_features("test")), dataset)
        sources.append((file, "test", len(test)))
        notes = (f"The test rows are those of {test_name}.",)

    def read_all_rows(name: str | None) -> NDArray[Any] | None:
        if not name:
            return None
        return np.concatenate([source.read(name, part, row_count) for source, part, row_count in sources])

    order = read_all_rows(args.order_by)
    order_type: OrderType | None = None
    if order is not None:
        order_type = "date" if order.dtype.kind == "M" else "number"
    split_config = SplitConfig(test=test, folds=args.folds, groups=read_all_rows(args.group), order=order, scale=True)
    return TrainingData(
        name=Path(args.data).name,
        dataset=dataset,
        split_config=split_config,
        metric=args.metric,
        notes=notes,
        missing_target_count=sum(
            item.count for item in dataset.diagnostics if isinstance(item, MissingTarget | TargetSentinel)
        ),
        order_type=order_type,
        has_step_targets=has_step_targets,
        default_layers=default_layers,
    )
