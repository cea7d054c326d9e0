"""Lists the edges of each form of graph that PyTorch Geometric has."""

from typing import Any

import torch
from torch import Tensor

from ...errors import ArgumentError


def _stored_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and columns of a sparse matrix's entries, in the order in which it keeps them."""
    if matrix.layout == torch.sparse_csr:
        rows = torch.repeat_interleave(matrix.crow_indices().diff())
        return rows, matrix.col_indices()
    if matrix.layout == torch.sparse_csc:
        return matrix.row_indices(), torch.repeat_interleave(matrix.ccol_indices().diff())
    if matrix.layout == torch.sparse_coo:
        return matrix._indices()[0], matrix._indices()[1]
    raise ArgumentError(f"a sparse edge_index must be COO, CSR or CSC, got {matrix.layout}")


def listed_edges(graph: Any, edge_attr: Any, size: Any, flow: str) -> tuple[Any, Any, Any]:
    """`edge_index`, `edge_attr` and `size`, from each form of graph that PyTorch Geometric has."""
    if isinstance(graph, Tensor) and graph.layout == torch.strided:
        if hasattr(graph, "sparse_size"):  # torch_geometric.EdgeIndex
            size = graph.sparse_size()[:: 1 if flow == "source_to_target" else -1]
        return graph, edge_attr, size
    if isinstance(graph, Tensor):
        if edge_attr is None:
            graph = graph.coalesce() if graph.layout == torch.sparse_coo else graph
            edge_attr = graph.values()
        targets, sources = _stored_entries(graph)
    elif hasattr(graph, "coo"):  # torch_sparse.SparseTensor
        targets, sources, values = graph.coo()
        edge_attr = values if edge_attr is None else edge_attr
    else:
        raise ArgumentError(f"edge_index must be a tensor, got {type(graph).__name__}")
    if flow != "source_to_target":
        raise ArgumentError(f"a sparse edge_index cannot have flow={flow!r}: transpose it instead")
    return torch.stack([sources, targets]), edge_attr, (graph.size(1), graph.size(0))
