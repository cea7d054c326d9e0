"""The spline basis, and spline convolution against SciPy and torch-spline-conv.

The last is built from source, so only the families that race it import it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import graphs
import numpy as np
import scipy.sparse
import torch
from harness import Array, Call, Case, normal

import tensorkit as tk

TSC = "torch-spline-conv"


def basis() -> Iterator[Case]:
    import torch_spline_conv

    for dims, degree, edges in (
        (1, 1, 10**4),
        (1, 1, 10**6),
        (1, 3, 10**5),
        (2, 1, 10**5),
        (2, 2, 10**6),
        (2, 3, 10**4),
        (3, 1, 10**6),
        (3, 2, 10**4),
        (3, 3, 10**5),
    ):
        pseudo = np.random.default_rng(0).random((edges, dims), np.float32)
        arrays = (pseudo, np.full(dims, 5), np.ones(dims, np.uint8))
        yield Case(
            f"D = {dims}, degree {degree}, {edges:,} edges",
            partial(tk.spline_basis, *arrays, degree),
            {TSC: partial(torch_spline_conv.spline_basis, *map(torch.from_numpy, arrays), degree)},
            tolerance=1e-5,
            bytes_moved=pseudo.nbytes + 8 * edges * (degree + 1) ** dims,
        )


class Layer:
    """An open, degree 1 layer with a root weight and a bias."""

    def __init__(
        self, name: str, edges: Array, pseudo: Array, x: Array, size: int, width: int, aggr: str
    ) -> None:
        self.name = f"{name} {x.shape[1]}→{width}, {aggr}"
        self.edges, self.pseudo, self.x, self.aggr = edges, pseudo, x, aggr
        self.sizes, self.opens = np.full(pseudo.shape[1], size), np.ones(pseudo.shape[1], np.uint8)
        self.weight = normal(int(self.sizes.prod()), x.shape[1], width)
        self.root, self.bias = normal(x.shape[1], width), normal(width)

    def prepared(self) -> Call:
        graph = tk.SplineGraph(
            self.edges, self.pseudo, self.sizes, num_nodes=len(self.x), aggr=self.aggr
        )
        return partial(tk.spline_conv, self.x, graph, self.weight, self.root, self.bias)

    def in_torch(self, spline_conv: Callable[..., Any], backward: bool) -> Call:
        """`spline_conv` aggregates into row 0. Backward is for x, both weights and the bias."""
        x, weight, root, bias = leaves = [
            torch.from_numpy(array).requires_grad_(backward)
            for array in (self.x, self.weight, self.root, self.bias)
        ]
        edges, pseudo, sizes, opens = map(
            torch.from_numpy, (self.edges[::-1].copy(), self.pseudo, self.sizes, self.opens)
        )
        grad = torch.from_numpy(np.cos(self.x @ self.root))

        def run() -> Any:
            with torch.set_grad_enabled(backward):
                y = spline_conv(
                    x, edges, pseudo, weight, sizes, opens, 1, self.aggr == "mean", root, bias
                )
            return torch.autograd.grad(y, leaves, grad) if backward else y

        return run

    def in_scipy(self) -> dict[str, Call]:
        """Both orders of the sparse and the dense product, with all that is constant prepared."""
        x, (count, depth, width), nodes = self.x, self.weight.shape, len(self.x)
        values, index = tk.spline_basis(self.pseudo, self.sizes, self.opens, 1)
        sources, targets = np.broadcast_arrays(*self.edges[:, :, None], index)[:2]
        if self.aggr == "mean":
            values = values / np.bincount(self.edges[1])[targets].astype(np.float32)

        def sparse(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
            places = rows.ravel().astype(np.int32), columns.ravel().astype(np.int32)
            matrix = scipy.sparse.csr_array((values.ravel(), places), shape)
            matrix.eliminate_zeros()
            return matrix

        gather = sparse(targets * count + index, sources, (nodes * count, nodes))
        scatter = sparse(targets, sources * count + index, (nodes, nodes * count))
        tall, wide = self.weight.reshape(-1, width), np.hstack(list(self.weight))

        def finish(y: Array) -> Array:
            y += x @ self.root
            y += self.bias
            return y

        return {
            "SciPy, sparse first": lambda: finish((gather @ x).reshape(-1, count * depth) @ tall),
            "SciPy, dense first": lambda: finish(scatter @ (x @ wide).reshape(-1, width)),
        }


def _layers(cora: Path | None) -> Iterator[Layer]:
    for aggr in ("mean", "add"):
        yield Layer("mesh", *graphs.mesh(), normal(6890, 64), 5, 64, aggr)
        yield Layer("100x100 grid", *graphs.pixel_grid(100), normal(10_000, 32), 5, 64, aggr)
        if cora:
            edges, pseudo, words = graphs.cora(cora)
            yield Layer("Cora", edges, pseudo, words, 2, 16, aggr)
            yield Layer("Cora", edges, pseudo, normal(len(words), 16), 2, 7, aggr)


def against_scipy(cora: Path | None) -> Iterator[Case]:
    for layer in _layers(cora):
        yield Case(layer.name, layer.prepared(), layer.in_scipy())


def against_torch(cora: Path | None) -> Iterator[Case]:
    import torch_spline_conv

    for layer in _layers(cora):
        peer = layer.in_torch(torch_spline_conv.spline_conv, backward=False)
        yield Case(layer.name, layer.prepared(), {TSC: peer})


def training(cora: Path | None) -> Iterator[Case]:
    import torch_spline_conv

    from tensorkit.torch import spline_conv

    for layer in _layers(cora):
        peer = layer.in_torch(torch_spline_conv.spline_conv, backward=True)
        yield Case(layer.name, layer.in_torch(spline_conv, backward=True), {TSC: peer})
