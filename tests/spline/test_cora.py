"""The spline functions on a real graph, against the formula and torch-spline-conv."""

import numpy as np
import oracles
import pytest
from support import F32, assert_close, random

import tensorkit as tk

each_degree = pytest.mark.parametrize("degree", [1, 2, 3])


@pytest.fixture(scope="module")
def pseudo(cora):
    """The in-degree of each edge's target, and of its source, over the largest."""
    in_degrees = np.bincount(cora["edge_index"][1])
    return (in_degrees[cora["edge_index"][::-1].T] / in_degrees.max()).astype(F32)


@pytest.fixture(scope="module")
def peer():
    """Calls torch-spline-conv with NumPy arrays."""
    package, torch = pytest.importorskip("torch_spline_conv"), pytest.importorskip("torch")

    def call(name, *arguments):
        tensors = (torch.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments)
        return getattr(package, name)(*tensors)

    return call


@each_degree
@pytest.mark.parametrize("is_open", [[True], [False], [True, False]])
def test_the_basis_follows_the_formula(isa, pseudo, degree, is_open):
    arguments = pseudo[:, : len(is_open)], [degree + 1] * len(is_open), is_open, degree
    basis, index = tk.spline_basis(*arguments)
    want = oracles.spline_basis(*arguments)
    assert len(basis) == 10_556
    assert_close(basis, want[0], scale=1.0, ulps=4)
    np.testing.assert_array_equal(index, want[1])


@pytest.mark.parametrize("aggr", ["mean", "add", "max"])
def test_the_first_layer_follows_the_formula(isa, cora, pseudo, aggr):
    x, weight, root = cora["x"].astype(F32), random((2, 1433, 16)), random((1433, 16), seed=1)
    graph = tk.SplineGraph(cora["edge_index"], pseudo[:, 0], 2, num_nodes=len(x), aggr=aggr)
    sources, targets = cora["edge_index"]
    messages = oracles.messages(
        x, sources, weight, *oracles.spline_basis(pseudo[:, :1], [2], [1], 1)
    )
    want = oracles.aggregate(messages, targets, len(x), aggr) + oracles.wide(x) @ root
    assert_close(tk.spline_conv(x, graph, weight, root), want, scale=abs(want).max())


@each_degree
def test_the_basis_matches_torch_spline_conv(isa, peer, pseudo, degree):
    arguments = pseudo, np.array([5, 4]), np.array([1, 0], np.uint8), degree
    basis, index = tk.spline_basis(*arguments)
    want = peer("spline_basis", *arguments)
    assert_close(basis, want[0].numpy(), scale=1.0)
    np.testing.assert_array_equal(index, want[1].numpy())


def test_the_second_layer_matches_torch_spline_conv(isa, peer, cora, pseudo):
    x, weight, root, bias = map(random, [(2708, 16), (2, 16, 7), (16, 7), 7])
    edges, spline = cora["edge_index"], (np.array([2]), np.array([1], np.uint8), 1)
    graph = tk.SplineGraph(edges, pseudo[:, :1], *spline, num_nodes=2708, flow="target_to_source")
    want = peer("spline_conv", x, edges, pseudo[:, :1].copy(), weight, *spline, True, root, bias)
    assert_close(tk.spline_conv(x, graph, weight, root, bias), want.numpy(), want.numpy().max())
