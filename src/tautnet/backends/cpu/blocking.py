"""How many rows a program works on at once. It depends on the network alone, so no result depends on the threads."""

import math
from typing import NamedTuple

from tautnet.backends.cpu.parameters import ParameterLayout
from tautnet.ir.graph import Signature

MIN_BLOCK_ROWS = 64
MAX_BLOCK_ROWS = 256
MICROBATCH_ROWS = 32
MAX_MICROBATCHES = 8
MIN_MICROBATCH_MACS_PER_ROW = 30_000
BLOCK_ACTIVATIONS = 1 << 18  # as many as stay in the L2 cache
MAX_BLOCK_MACS = 1 << 32  # about 0.1 s, since Ctrl-C waits for the end of a block


class Blocking(NamedTuple):
    block_rows: int
    max_microbatches: int  # blocks whose gradients threads compute side by side


def choose_blocking(signature: Signature, parameter_layout: ParameterLayout) -> Blocking:
    parameter_count = sum(map(math.prod, signature.parameter_shapes.values()))

    # A convolutional or recurrent network reuses each weight, so its gradients are small beside the work for them.
    if signature.macs_per_row > max(4 * parameter_count, MIN_MICROBATCH_MACS_PER_ROW):
        affordable_count = MAX_BLOCK_MACS // (MICROBATCH_ROWS * signature.macs_per_row)
        return Blocking(MICROBATCH_ROWS, min(max(affordable_count // 2 * 2, 1), MAX_MICROBATCHES))

    # Wide layers need many rows to amortize reading their weights.
    cached_rows = max(BLOCK_ACTIVATIONS, 2 * parameter_count) // signature.activations_per_row
    row_count = min(cached_rows, MAX_BLOCK_MACS // (parameter_count + 1), MAX_BLOCK_ROWS)
    block_rows = max(row_count // MIN_BLOCK_ROWS, 1) * MIN_BLOCK_ROWS
    # A small network's kernel calls are too short to partition, so only a large batch can occupy several threads.
    is_small = parameter_layout.slot_bytes < MIN_MICROBATCH_MACS_PER_ROW * parameter_layout.target.itemsize
    return Blocking(block_rows, MAX_MICROBATCHES if is_small else 1)
