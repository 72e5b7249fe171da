"""Device-neutral transformations of a graph's nodes."""

from collections.abc import Sequence

from tautnet.ir.graph import Node, Output
from tautnet.ir.tensor import Storage


def eliminate_dead_code(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Keep the nodes that an output or a write to bound storage depends on."""
    live_storage: set[Storage] = set()
    live_nodes = []
    for node in reversed(nodes):
        written = [tensor.storage for tensor in node.outputs]
        if isinstance(node, Output) or any(storage.binding or storage in live_storage for storage in written):
            live_storage.update(written, [tensor.storage for tensor in node.inputs])
            live_nodes.append(node)
    return tuple(reversed(live_nodes))
