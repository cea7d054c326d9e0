"""Keeps the graphs that were used lately, and finds them again by their content.

A tensor's identity or version cannot tell whether it has changed, since a NumPy view writes behind
torch's back. So each candidate is compared, bit for bit, with the copy that its graph holds.
"""

import sys
from typing import Any, NamedTuple

from ..._args.types import Array
from ..._spline.graph import SplineGraph

MAX_GRAPHS = 16
MAX_BYTES = 256 << 20


class _Entry(NamedTuple):
    settings: tuple[Any, ...]
    graph: SplineGraph


# Latest first. It is replaced whole, so there is no lock for a fork to find held. Two threads at
# once can lose an entry, which costs only time.
_entries: tuple[_Entry, ...] = ()


def _sketch(array: Array) -> tuple[Any, ...]:
    """Rules out most graphs at once. It holds every value of a kernel, which has at most 20."""
    return array.shape, array.dtype, array.flat[:: max(array.size // 32, 1)].tobytes()


def graph_for(
    edge_index: Array,
    pseudo: Array,
    kernel_size: Array,
    is_open_spline: Array,
    degree: int,
    num_nodes: tuple[int, int],
    aggr: str,
    flow: str,
) -> SplineGraph:
    global _entries
    arrays = edge_index, pseudo, kernel_size, is_open_spline
    settings = (*map(_sketch, arrays), type(degree), degree, num_nodes, aggr, flow)
    for entry in _entries:
        if entry.settings == settings and entry.graph._has_edges(edge_index, pseudo, flow):
            break
    else:
        graph = SplineGraph(*arrays, degree, num_nodes=num_nodes, aggr=aggr, flow=flow)
        entry = _Entry(settings, graph)
    _entries = (entry, *(other for other in _entries if other is not entry))[:MAX_GRAPHS]
    return entry.graph


def trim() -> None:
    """Call this after each pass, since a graph grows when it is used in a new way."""
    global _entries
    kept, room = [], MAX_BYTES
    for entry in _entries:
        size = sys.getsizeof(entry.graph)
        if size <= room:
            kept.append(entry)
            room -= size
    _entries = tuple(kept)
