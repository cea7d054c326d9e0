from .._args.types import Array

def spline_basis(
    pseudo: Array,
    sizes: Array,
    is_open: Array,
    degree: int,
    basis: Array,
    weight_index: Array,
    /,
) -> bool: ...
def spline_basis_backward(
    grad_basis: Array,
    pseudo: Array,
    sizes: Array,
    is_open: Array,
    degree: int,
    forward_was_f64: bool,
    grad_pseudo: Array,
    /,
) -> bool: ...
def spline_weighting(
    x: Array, weight: Array, basis: Array, weight_index: Array, out: Array, /
) -> bool: ...
def spline_weighting_backward(
    grad_out: Array,
    x: Array,
    weight: Array,
    basis: Array,
    weight_index: Array,
    grad_x: Array | None,
    grad_weight: Array | None,
    grad_basis: Array | None,
    /,
) -> bool: ...

class Graph:
    def copy_edges(self, edge_index: Array, pseudo: Array) -> None: ...
    def has_edges(self, sources: Array, targets: Array, pseudo: Array) -> bool: ...
    def nbytes(self) -> int: ...

def build_graph(
    sources: Array,
    targets: Array,
    num_sources: int,
    num_targets: int,
    pseudo: Array,
    sizes: Array,
    is_open: Array,
    degree: int,
    aggregation: int,
) -> Graph | None: ...
def spline_conv(
    graph: Graph, operands: tuple[Array | None, ...], function: tuple[int, float], out: Array, /
) -> None: ...
def spline_conv_backward(
    graph: Graph,
    operands: tuple[Array | None, ...],
    grad_out: Array,
    gradients: tuple[Array | None, ...],
    /,
) -> None: ...
