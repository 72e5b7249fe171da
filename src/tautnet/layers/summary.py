"""A network's summary: a table of its layers, their output shapes and their parameter counts."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from tautnet.common.errors import InputError
from tautnet.ir.tensor import Shape
from tautnet.layers.layer import Layer

# Two input shapes of each rank. A size that is equal for both does not depend on the input, and the others print as ?.
_PROBE_SHAPES = [((1009,), (4001,)), ((1009, 3), (4001, 5)), ((1009, 1013, 3), (4001, 4003, 5))]


class _Row(NamedTuple):
    name: str
    output_shape: str
    parameter_count: str


def format_summary(layers: Sequence[Layer], input_shape: Shape | None) -> str:
    """Return the table for input rows of `input_shape`. If that is None, sizes that depend on it print as ?."""
    if input_shape is not None:
        return _format_table(_build_rows(layers, [input_shape]))
    for probe_shapes in _PROBE_SHAPES:
        with contextlib.suppress(InputError):
            table = _format_table(_build_rows(layers, probe_shapes))
            return f"{table}\n? depends on the data: see summary(shape), or print a trained model."
    return "\n".join([*map(str, layers), "The shapes of these layers are incompatible: summary(shape) says why."])


def _build_rows(layers: Sequence[Layer], input_shapes: Sequence[Shape]) -> list[_Row]:
    rows = [_Row("layer", "output shape", "parameters"), _Row("input", _format_shape(input_shapes), "")]
    shapes = input_shapes
    totals = [0] * len(input_shapes)
    for layer in layers:
        output_shapes = [layer.output_shape(shape) for shape in shapes]
        counts = [_count_parameters(layer, shape) for shape in shapes]
        rows.append(_Row(str(layer), _format_shape(output_shapes), _format_size(counts, ",")))
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
        shapes = output_shapes
    rows.append(_Row("total", "", _format_size(totals, ",")))
    return rows


def _count_parameters(layer: Layer, input_shape: Shape) -> int:
    return sum(math.prod(parameter.shape) for parameter in layer.parameters(input_shape))


def _format_size(sizes: Sequence[int], format_spec: str = "d") -> str:
    """Return the size that all of `sizes` equal, or ? if they differ."""
    return format(sizes[0], format_spec) if len(set(sizes)) == 1 else "?"


def _format_shape(shapes: Sequence[Shape]) -> str:
    sizes = [_format_size(axis_sizes) for axis_sizes in zip(*shapes, strict=True)]
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


def _format_table(rows: Sequence[_Row]) -> str:
    name_width, shape_width, count_width = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        f"{row.name:{name_width}}  {row.output_shape:{shape_width}}  {row.parameter_count:>{count_width}}"
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in lines)
