"""The two clusterings with which SplineCNN models pool, for PyTorch Geometric without pyg-lib."""

import importlib
import math
from collections.abc import Callable

import torch
import torch_geometric.typing
from torch import Tensor

from ...errors import ArgumentError, BoundsError, ShapeError


def _paired(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    """Visits the nodes in a random order. Each free one takes its heaviest free neighbour.

    Node i's edges are those from rowptr[i] to rowptr[i + 1]. A pair's cluster is its lower node.
    """
    count = len(rowptr) - 1
    _require_nodes(col, count)
    if rowptr[0] != 0 or rowptr[-1] != len(col):
        raise BoundsError(f"edge_index must hold nodes in [0, {count}), but a source is outside")
    if weight is None:
        weight = torch.rand(len(col))
    _require_weights(weight, len(col))
    # Each choice depends on all before it. Memory views give Python's numbers with no copy.
    starts, targets = (t.cpu().contiguous().numpy().data for t in (rowptr, col))
    weights = weight.detach().to("cpu", torch.float64).contiguous().numpy().data
    clusters, is_free = list(range(count)), [True] * count
    for node in torch.randperm(count).tolist():
        if not is_free[node]:
            continue
        is_free[node] = False
        partner, heaviest = node, 0
        for edge in range(starts[node], starts[node + 1]):
            if is_free[targets[edge]] and weights[edge] >= heaviest:
                partner, heaviest = targets[edge], weights[edge]
        is_free[partner] = False
        clusters[node] = clusters[partner] = min(node, partner)
    return torch.tensor(clusters, dtype=torch.long, device=col.device)


def _require_nodes(nodes: Tensor, count: int) -> None:
    if len(outside := nodes[(nodes < 0) | (nodes >= count)]):
        raise BoundsError(f"edge_index must hold nodes in [0, {count}), got {int(outside[0])}")


def _require_weights(weight: Tensor, edges: int) -> None:
    if weight.shape != (edges,):
        raise ShapeError(
            f"weight must have shape ({edges},), a value for each edge, got {tuple(weight.shape)}"
        )


def _paired_from_list(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    if num_nodes is None:
        num_nodes = int(max(row.max(), col.max())) + 1 if len(row) else 0
    _require_nodes(row, num_nodes)
    if weight is not None:
        _require_weights(weight, len(row))
    sources, order = row.sort(stable=True)
    rowptr = torch.searchsorted(sources, torch.arange(num_nodes + 1, device=row.device))
    return _paired(rowptr, col[order], None if weight is None else weight[order])


def _voxels(pos: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None) -> Tensor:
    """Numbers the boxes of a grid from `start` to `end`, with the first axis counting fastest."""
    if not (size > 0).all():
        raise ArgumentError(f"size must be positive, got {size[:-1].tolist()}")
    if not len(pos):
        return pos.new_empty(0, dtype=torch.long)
    for name, values in ("pos", pos), ("start", start), ("end", end):
        if values is not None and not values.isfinite().all():
            raise ArgumentError(f"{name} must be finite, but holds NaN or infinity")
    start = pos.amin(0) if start is None else start
    end = pos.amax(0) if end is None else end
    counts = ((end - start) / size).trunc().double().add(1).tolist()
    if min(counts) < 1:
        raise ArgumentError(
            f"end must not lie before start, got {end[:-1].tolist()} and {start[:-1].tolist()}"
        )
    if math.prod(counts) >= 2**63:
        raise ArgumentError(f"size is too small: {math.prod(counts):.3g} boxes cannot be numbered")
    strides = [math.prod(map(int, counts[:axis])) for axis in range(len(counts))]
    return (((pos - start) / size).long() * torch.tensor(strides, device=pos.device)).sum(1)


# PyG 2.8 asks a flag, and calls an operator of pyg-lib.
_OPERATORS: dict[str, tuple[str, str, Callable[..., Tensor]]] = {
    "WITH_GRACLUS": ("graclus_cluster", "Tensor rowptr, Tensor col, Tensor? weight", _paired),
    "WITH_GRID_CLUSTER": (
        "grid_cluster",
        "Tensor pos, Tensor size, Tensor? start, Tensor? end",
        _voxels,
    ),
}
# Older versions call a function of torch-cluster, by a name in each of these modules.
_FUNCTIONS = {
    "graclus": ("graclus_cluster", _paired_from_list),
    "voxel_grid": ("grid_cluster", _voxels),
}


def install() -> None:
    """Fills in only what is missing."""
    for flag, (name, parameters, function) in _OPERATORS.items():
        if getattr(torch_geometric.typing, flag, None) is False:
            if not hasattr(torch.ops.pyg, name):
                torch.library.define(f"pyg::{name}", f"({parameters}) -> Tensor")
                torch.library.impl(f"pyg::{name}", "default", function)
            setattr(torch_geometric.typing, flag, True)
    for module_name, (name, replacement) in _FUNCTIONS.items():
        module = importlib.import_module(f"torch_geometric.nn.pool.{module_name}")
        if getattr(module, name, False) is None:
            setattr(module, name, replacement)
