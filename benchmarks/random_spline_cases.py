"""Draws a call of each spline function, against the same in plain NumPy or PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import Array, Call, Case
from random_draw import Draw
from splinecnn_cases import Plain
from torch import Tensor

import tensorkit as tk


def _pullback(forward: Callable[..., Tensor], grad: Array, *arrays: Array) -> Call:
    """The backward pass alone: the forward one runs once, here."""
    leaves = [torch.from_numpy(array).requires_grad_() for array in arrays]
    with torch.enable_grad():
        result = forward(*leaves)
    return partial(torch.autograd.grad, result, leaves, torch.from_numpy(grad), retain_graph=True)


def _pseudo(draw: Draw, edges: int) -> tuple[Array, int]:
    """With a kernel size, for open splines of degree 1."""
    draw.dtype, draw.words = np.float32, []
    pseudo = draw.array((edges, draw.choice(1, 2, 3)))
    pseudo[...] = draw.random.uniform(0.01, 0.99, pseudo.shape)
    return pseudo, draw.note("size", draw.choice(2, 3, 5))


def _kernel(pseudo: Array, size: int) -> tuple[Array, Array, int]:
    return np.full(pseudo.shape[1], size), np.full(pseudo.shape[1], True), 1


def _linear_basis(size: int, pseudo: Tensor) -> tuple[Tensor, Tensor]:
    no_edges = torch.empty(2, 0, dtype=torch.int64)
    plain = Plain(no_edges, pseudo, size, 0, "add")
    return plain.basis, plain.index


def spline_basis(draw: Draw) -> Case:
    pseudo, size = _pseudo(draw, draw.size(200_000, 10))
    peer = partial(_linear_basis, size)
    return draw.alike(tk.spline_basis, None, peer, pseudo, then=_kernel(pseudo, size))


def spline_basis_backward(draw: Draw) -> Case:
    pseudo, size = _pseudo(draw, draw.size(200_000, 10))
    grad = draw.array((len(pseudo), 2 ** pseudo.shape[1]))
    peer = _pullback(lambda points: _linear_basis(size, points)[0], grad, pseudo)
    return draw.case(
        partial(tk.spline_basis_backward, grad, pseudo, *_kernel(pseudo, size)), None, peer
    )


def _weighting_operands(draw: Draw) -> list[Array]:
    edges, splines, count = draw.size(2000), draw.choice(2, 4, 8, 9), draw.size(125)
    width, out_width = draw.size(32), draw.size(32)
    shapes = (edges, width), (count, width, out_width), (edges, splines)
    index = draw.random.integers(count, size=(edges, splines))
    return [*map(draw.array, shapes), index]


def _weighted(einsum: Any, x: Any, weight: Any, basis: Any, index: Any) -> Any:
    return einsum("es,eso->eo", basis, (x[:, None, None] @ weight[index])[:, :, 0])


def spline_weighting(draw: Draw) -> Case:
    peers = partial(_weighted, np.einsum), partial(_weighted, torch.einsum)
    return draw.alike(tk.spline_weighting, *peers, *_weighting_operands(draw))


def spline_weighting_backward(draw: Draw) -> Case:
    x, weight, basis, index = _weighting_operands(draw)
    grad = draw.array((len(x), weight.shape[2]))
    forward = partial(_weighted, torch.einsum, index=torch.from_numpy(index))
    ours = partial(tk.spline_weighting_backward, grad, x, weight, basis, index)
    return draw.case(ours, None, _pullback(forward, grad, x, weight, basis))


def _layer(draw: Draw) -> tuple[Array, tk.SplineGraph, Array, dict[str, Callable[..., Tensor]]]:
    """x, the graph, the weights, and the peers as functions of x and the weights."""
    nodes = draw.size(3000, 10)
    edges = draw.random.integers(nodes, size=(2, nodes * draw.size(16)))
    pseudo, size = _pseudo(draw, edges.shape[1])
    aggr = draw.note("aggr", draw.choice("mean", "add"))
    x = draw.array((nodes, draw.size(64)))
    weight = draw.array((size ** pseudo.shape[1], x.shape[1], draw.size(64)))
    plain = Plain(torch.from_numpy(edges), torch.from_numpy(pseudo), size, nodes, aggr)
    methods = plain.product_first, plain.sums_first, plain.sparse_first
    peers: dict[str, Callable[..., Tensor]] = {f"torch, {f.__name__}": f for f in methods}
    return x, tk.SplineGraph(edges, pseudo, size, num_nodes=nodes, aggr=aggr), weight, peers


def spline_conv(draw: Draw) -> Case:
    x, graph, weight, methods = _layer(draw)
    tensors = torch.from_numpy(x), torch.from_numpy(weight)
    peers: dict[str, Call] = {name: partial(f, *tensors) for name, f in methods.items()}
    ours = partial(tk.spline_conv, x, graph, weight)
    return draw.against(ours, peers)


def spline_conv_backward(draw: Draw) -> Case:
    x, graph, weight, methods = _layer(draw)
    grad = draw.array((len(x), weight.shape[2]))

    def ours() -> Any:
        grads = tk.spline_conv_backward(grad, x, graph, weight, wrt=["x", "weight"])
        return grads.x, grads.weight

    peers = {name: _pullback(f, grad, x, weight) for name, f in methods.items()}
    return draw.against(ours, peers)


DRAWS: list[Callable[[Draw], Case]] = [
    spline_basis,
    spline_basis_backward,
    spline_weighting,
    spline_weighting_backward,
    spline_conv,
    spline_conv_backward,
]
