"""A graph, prepared for spline convolution."""

import math
from typing import Any, Self, final

import numpy as np

from .._args.arrays import FLOAT32, as_array, float_array, is_python_value
from .._args.foreign import threads_of
from .._args.indices import integer_array, packed_indices, require_indices
from .._args.scalars import choice
from .._args.shapes import sizes
from .._args.types import Array, ArrayLike, DType
from .._native import _tensorkit
from .._stored import Reduced, reduced
from ..errors import ArgumentError, ShapeError
from .checks import (
    MAX_INDEX,
    Spline,
    checked_spline,
    pseudo_error,
    require_few_splines,
)

_AGGREGATIONS = {"mean": 0, "add": 1, "sum": 1, "max": 2}  # tk_aggregation
_SOURCE_ROWS = {"source_to_target": 0, "target_to_source": 1}


def _for_each_dimension(name: str, value: Any, dims: int) -> Any:
    array = as_array(name, value)
    if array.ndim > 0:
        return value
    return [value] * dims if is_python_value(value) else np.broadcast_to(array, (dims,))


def _node_counts(num_nodes: Any) -> tuple[int, int]:
    counts = sizes("num_nodes", num_nodes)
    if len(counts) != (2 if np.iterable(num_nodes) else 1):
        raise ShapeError(f"num_nodes must be a number or (sources, targets), got {num_nodes!r}")
    if max(counts) > MAX_INDEX:
        raise ArgumentError(f"num_nodes must be at most 2**31 - 1, got {num_nodes!r}")
    return counts[0], counts[-1]


@final
class SplineGraph:
    """A graph with its B-spline basis, prepared once for any number of convolutions.

    It is immutable, keeps none of its arguments, and may be shared between threads and pickled.
    Each pass builds what it needs of the graph on first use, and `sys.getsizeof` counts that too.

    Parameters
    ----------
    edge_index
        2 x E integers; row 0 holds the sources. Any order, duplicates and self-loops are fine.
    pseudo
        E x D, or E for one dimension, in any float type. float64 keeps its precision.
    kernel_size, is_open_spline, degree
        As for `spline_basis`. One value serves every dimension.
    num_nodes
        A number, or `(sources, targets)` for a bipartite graph.
    aggr
        `"mean"`, `"add"` (or `"sum"`) or `"max"`.
    flow
        `"target_to_source"` swaps the rows of `edge_index`.

    Examples
    --------
    >>> tk.SplineGraph([[0, 1], [1, 2]], [0.0, 0.5], kernel_size=3, num_nodes=3)
    SplineGraph(num_nodes=(3, 3), edges=2, kernel_size=[3], degree=1, aggr='mean')
    """

    __slots__ = (
        "__weakref__",
        "_aggr",
        "_graph",
        "_num_nodes",
        "_num_weights",
        "_pseudo_shape",
        "_pseudo_type",
        "_spline",
    )
    _aggr: str
    _graph: _tensorkit.Graph
    _num_nodes: tuple[int, int]
    _num_weights: int
    _pseudo_shape: tuple[int, ...]  # as it was given, which is the shape of its gradient
    _pseudo_type: DType
    _spline: Spline

    def __new__(
        cls,
        edge_index: ArrayLike,
        pseudo: ArrayLike,
        kernel_size: ArrayLike,
        is_open_spline: ArrayLike = True,
        degree: int = 1,
        *,
        num_nodes: int | tuple[int, int],
        aggr: str = "mean",
        flow: str = "source_to_target",
    ) -> Self:
        given = float_array("pseudo", pseudo, FLOAT32)
        points = given[:, None] if given.ndim == 1 else given
        dims = points.shape[-1] if points.ndim == 2 else 1
        require_few_splines(dims, 1)  # before a scalar is repeated for each dimension
        points, spline = checked_spline(
            points,
            _for_each_dimension("kernel_size", kernel_size, dims),
            _for_each_dimension("is_open_spline", is_open_spline, dims),
            degree,
            allows_float64=True,
        )
        edges = integer_array("edge_index", edge_index)
        if edges.ndim != 2 or len(edges) != 2:
            raise ShapeError(f"edge_index must have shape (2, edges), got shape {edges.shape}")
        if len(points) != edges.shape[1]:
            raise ShapeError(
                f"pseudo must have a row for each of the {edges.shape[1]} edges of edge_index,"
                f" got shape {given.shape}"
            )
        counts = _node_counts(num_nodes)
        aggregation = choice("aggr", aggr, _AGGREGATIONS)
        source_row = choice("flow", flow, _SOURCE_ROWS)
        rows = (source_row, 1 - source_row)

        sources, targets = (packed_indices(edges[row]) for row in rows)
        with threads_of(edge_index, pseudo):
            graph = _tensorkit.build_graph(
                sources, targets, counts[0], counts[1], points, *spline, aggregation
            )
        if graph is None:
            for row, count, what in zip(
                rows, counts, ("source nodes", "target nodes"), strict=True
            ):
                require_indices(f"edge_index[{row}]", edges[row], count, what)
            raise pseudo_error(points, spline)

        self = super().__new__(cls)
        self._graph, self._spline, self._aggr, self._num_nodes = graph, spline, aggr.lower(), counts
        self._num_weights = math.prod(spline.sizes.tolist())
        self._pseudo_shape, self._pseudo_type = given.shape, given.dtype
        return self

    def _has_edges(self, edge_index: Array, pseudo: Array, flow: str) -> bool:
        """Takes arrays of the very shapes and types that the graph was made from."""
        source_row = _SOURCE_ROWS[flow.lower()]
        sources, targets = (packed_indices(edge_index[row]) for row in (source_row, 1 - source_row))
        return self._graph.has_edges(sources, targets, np.ascontiguousarray(pseudo))

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self._graph.nbytes()

    def __repr__(self) -> str:
        return (
            f"SplineGraph(num_nodes={self._num_nodes}, edges={self._pseudo_shape[0]},"
            f" kernel_size={self._spline.sizes.tolist()}, degree={self._spline.degree},"
            f" aggr={self._aggr!r})"
        )

    def __reduce__(self) -> Reduced:
        edge_index = np.empty((2, self._pseudo_shape[0]), np.int32)
        pseudo = np.empty(self._pseudo_shape, self._pseudo_type)
        self._graph.copy_edges(edge_index, pseudo)
        return reduced(
            "SplineGraph",
            edge_index=edge_index,
            pseudo=pseudo,
            kernel_size=self._spline.sizes.tolist(),
            is_open_spline=self._spline.is_open.tolist(),
            degree=self._spline.degree,
            num_nodes=self._num_nodes,
            aggr=self._aggr,
        )
