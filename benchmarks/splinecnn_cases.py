"""The SplineCNN layers that people train, through torch, against plain PyTorch."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import graphs
import report
import torch
from harness import Array, Call, Case, best_medians, normal
from torch import Tensor
from torch.nn import functional

import tensorkit as tk
from tensorkit.torch import SplineConv


class Plain:
    """An open, degree 1 convolution in PyTorch alone. What a graph fixes is computed once."""

    def __init__(self, edges: Tensor, pseudo: Tensor, size: int, nodes: int, aggr: str) -> None:
        self.sources, self.targets = edges
        self.nodes, self.count, self.aggr = nodes, size ** pseudo.shape[1], aggr
        places = pseudo.t().contiguous() * (size - 1)
        cells = places.floor().clamp_(max=size - 2)
        basis, corners = torch.ones(1, len(pseudo)), torch.zeros(1, dtype=torch.int64)
        if aggr == "mean":
            basis /= torch.bincount(self.targets)[self.targets]
        for dim, t in enumerate(places - cells):
            basis = torch.cat([basis * (1 - t), basis * t])
            corners = torch.cat([corners, corners + size**dim])
        first = (size ** torch.arange(len(cells), dtype=torch.float32) @ cells).long()
        self.basis, self.index = basis.t().contiguous(), first[:, None] + corners

    @cached_property
    def terms(self) -> tuple[Tensor, ...]:
        """The source, target, weight and basis of each term that is not 0."""
        ends = (end[:, None].expand_as(self.index) for end in (self.sources, self.targets))
        terms = tuple(t.reshape(-1) for t in (*ends, self.index, self.basis))
        if 2 * terms[3].count_nonzero() > len(terms[3]):
            return terms
        used = terms[3].nonzero()[:, 0]
        return tuple(t[used] for t in terms)

    @cached_property
    def rows(self) -> Tensor:
        return torch.add(self.sources[:, None], self.index, alpha=self.nodes)

    @cached_property
    def slots(self) -> Tensor:
        return torch.add(self.terms[2], self.terms[1], alpha=self.count)

    def product_first(self, x: Tensor, weight: Tensor) -> Tensor:
        products = torch.bmm(x.expand(self.count, -1, -1), weight).flatten(0, 1)
        messages = functional.embedding_bag(
            self.rows, products, per_sample_weights=self.basis, mode="sum"
        )
        out = x.new_zeros(self.nodes, weight.shape[2])
        if self.aggr != "max":
            return out.index_add_(0, self.targets, messages)
        targets = self.targets[:, None].expand_as(messages)
        return out.scatter_reduce(0, targets, messages, "amax", include_self=False)

    @cached_property
    def matrix(self) -> Tensor:
        places = torch.stack([self.slots, self.terms[0]])
        shape = (self.nodes * self.count, self.nodes)
        matrix = torch.sparse_coo_tensor(places, self.terms[3], shape, check_invariants=False)
        with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
            return matrix.coalesce().to_sparse_csr()

    def sparse_first(self, x: Tensor, weight: Tensor) -> Tensor:
        return (self.matrix @ x).view(self.nodes, -1) @ weight.flatten(0, 1)

    def sums_first(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.shape[1] == 1:  # index_add_ is many times faster on a vector than on a column
            terms = x[:, 0].index_select(0, self.terms[0]) * self.terms[3]
        elif len(self.slots) == self.basis.numel():
            rows = x.index_select(0, self.sources)
            terms = (rows[:, None] * self.basis[:, :, None]).flatten(0, 1)
        else:
            terms = x.index_select(0, self.terms[0]) * self.terms[3][:, None]
        sums = x.new_zeros(self.nodes * self.count, *terms.shape[1:])
        return sums.index_add_(0, self.slots, terms).view(self.nodes, -1) @ weight.flatten(0, 1)


@dataclass
class Layer:
    """A layer with a root weight and a bias. Training takes the gradients of them all, and of x."""

    title: str
    graph: tuple[Array, Array]
    size: int
    channels: tuple[int, int]
    aggr: str = "mean"
    trains: bool = True
    new_graphs: bool = False

    def __post_init__(self) -> None:
        self.edges, self.pseudo = map(torch.from_numpy, self.graph)
        self.nodes, dims = int(self.edges.max()) + 1, self.pseudo.shape[1]
        self.name = f"{self.title}, {self.size**dims} weights, {'→'.join(map(str, self.channels))}"
        torch.manual_seed(0)
        self.module = SplineConv(*self.channels, dims, self.size, aggr=self.aggr)
        self.x = torch.from_numpy(normal(self.nodes, self.channels[0])).requires_grad_()
        self.grad = torch.from_numpy(normal(self.nodes, self.channels[1]))
        if self.aggr == "max":
            self.grad[self._near_ties()] = 0

    def _near_ties(self) -> Tensor:
        """Where rounding could pick another maximum, and so make two right gradients differ."""
        spline = self.module.kernel_size.numpy(), self.module.is_open_spline.numpy(), 1
        rows, weight = self.x.detach()[self.edges[0]].numpy(), self.module.weight.detach().numpy()
        basis = tk.spline_basis(self.graph[1], *spline)
        messages = torch.from_numpy(tk.spline_weighting(rows, weight, *basis))
        targets = self.edges[1, :, None].expand_as(messages)
        zeros = torch.zeros_like(self.grad)
        maxima = zeros.scatter_reduce(0, targets, messages, "amax", include_self=False)
        close = messages > maxima[self.edges[1]] - 1e-5
        return zeros.index_add(0, self.edges[1], close.float()) > 1

    def step(self, forward: Callable[[Tensor], Tensor]) -> Call:
        """`forward` takes the pseudo-coordinates. In a new graph, the first of them has moved."""
        pseudo, turns = self.pseudo.clone(), itertools.count()

        def run() -> Any:
            if self.new_graphs:
                pseudo[0, 0] = next(turns) % 1000 / 1000 + 1e-4
            with torch.set_grad_enabled(self.trains):
                y = forward(pseudo)
            if not self.trains:
                return y
            leaves = [self.x, *self.module.parameters()]
            return y.detach(), *torch.autograd.grad(y, leaves, self.grad)

        return run

    def ours(self) -> Call:
        return self.step(partial(self.module, self.x, self.edges))

    def plain(self, method: Callable[[Plain, Tensor, Tensor], Tensor]) -> Call:
        prepare = partial(Plain, self.edges, size=self.size, nodes=self.nodes, aggr=self.aggr)
        kept, module = None if self.new_graphs else prepare(self.pseudo), self.module

        def forward(pseudo: Tensor) -> Tensor:
            sums = method(kept or prepare(pseudo), self.x, module.weight)
            return sums + functional.linear(self.x, module.lin.weight, module.bias)

        return self.step(forward)

    def case(self) -> Case:
        peers = {"PyTorch, bmm first": self.plain(Plain.product_first)}
        if self.aggr != "max":
            peers["PyTorch, index_add_ first"] = self.plain(Plain.sums_first)
        if self.aggr != "max" and not self.new_graphs:
            peers["PyTorch, CSR first"] = self.plain(Plain.sparse_first)
        return Case(self.name, self.ours(), peers)


def _events(nodes: int = 25_000) -> tuple[Array, Array]:
    return graphs.neighbours(nodes, 16, dims=3, window=500)


def layers() -> Iterator[Layer]:
    keypoints = graphs.neighbours(320, 5, dims=2, window=20)
    yield Layer("graph matching", keypoints, 5, (1024, 1024), "max", new_graphs=True)
    for size in (2, 8):
        yield Layer("event camera", _events(), size, (16, 32), trains=False, new_graphs=True)
    for channels in ((1, 32), (32, 64)):
        yield Layer("MNIST grid", graphs.images(64, 28), 5, channels)
    yield Layer("FAUST mesh", graphs.mesh(), 5, (64, 64), "add")


def against_plain_torch() -> Iterator[Case]:
    return (layer.case() for layer in layers())


def against_conv2d() -> Iterator[Case]:
    """Conv2d gets its faster layout, channels last, which is also that of the nodes."""
    edges, pseudo = map(torch.from_numpy, graphs.images(64, 28))
    layer = SplineConv(32, 64, dim=2, kernel_size=5, aggr="add", root_weight=False)
    x = torch.from_numpy(normal(64 * 28 * 28, 32)).requires_grad_()
    grad = torch.from_numpy(normal(len(x), 64))

    def step(forward: Callable[[], Tensor]) -> Any:
        with torch.enable_grad():
            y = forward()
        return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], grad)

    def conv2d() -> Tensor:
        pictures = x.view(64, 28, 28, 32).permute(0, 3, 1, 2)
        kernel = layer.weight.view(5, 5, 32, 64).permute(3, 2, 0, 1)
        y = functional.conv2d(pictures, kernel, layer.bias, padding=2)
        return y.permute(0, 2, 3, 1).reshape(-1, 64)

    ours = partial(step, partial(layer, x, edges, pseudo))
    yield Case("MNIST grid, 25 weights, 32→64", ours, {"Conv2d": partial(step, conv2d)})


def _building_row(size: int, rounds: int) -> tuple[str, ...]:
    edges, pseudo = _events()
    x, weight = normal(25_000, 16), normal(size**3, 16, 32)
    build = partial(tk.SplineGraph, edges, pseudo, size, num_nodes=len(x))
    calls: dict[str, Call] = {
        "new": lambda: tk.spline_conv(x, build(), weight),
        "kept": partial(tk.spline_conv, x, build(), weight),
    }
    new, kept = best_medians(calls, rounds).values()
    cost = f"{(new - kept) / len(pseudo) * 1e9:.0f} ns", f"{1 - kept / new:.0%}"
    return f"{size**3} weights", report.duration(new), report.duration(kept), *cost


def graph_building(rounds: int) -> str:
    """A graph prepares most of itself when first used, so building is what a second call saves."""
    threads = tk.get_num_threads()
    tk.set_num_threads(1)
    rows = [_building_row(size, rounds) for size in (2, 8)]
    tk.set_num_threads(threads)
    header = ("event camera, one thread", "new graph", "kept graph", "building, an edge", "share")
    return report.table(header, rows)
