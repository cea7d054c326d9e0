"""SplineGraph, spline_conv and its gradients."""

import contextlib
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, sizes, taken
from oracles import KINDS, wide
from support import (
    F16,
    F32,
    F64,
    arithmetic_type,
    assert_close,
    assert_same_bits,
    each_float,
    eps,
    leaves,
    on_any_thread_count,
    promoted,
    random,
    refused,
)

import tensorkit as tk

EVERYTHING = ("x", "weight", "root_weight", "bias", "pseudo")
each_aggr = pytest.mark.parametrize("aggr", ["mean", "add", "max"])


@dataclass(frozen=True)
class Layer:
    """The sizes of a random layer. `hub` is the share of the edges that go to or from node 0,
    and `on_knots` that of the pseudo-coordinates which are 0."""

    sources: int = 40
    targets: int | None = None
    edges: int = 200
    channels: tuple[int, int] = (5, 7)
    kernel_size: tuple[int, ...] = (3, 4)
    degree: int = 1
    hub: float = 0.0
    on_knots: float = 0.0
    is_sorted: bool = False
    aggr: str = "mean"
    dtype: np.dtype = F32

    def graph_arguments(self):
        rng, counts = np.random.default_rng(0), (self.sources, self.targets or self.sources)
        edge_index = np.stack([rng.integers(count, size=self.edges) for count in counts])
        edge_index[rng.random(edge_index.shape) < self.hub] = 0
        pseudo = rng.random((self.edges, len(self.kernel_size))).astype(self.dtype)
        pseudo[rng.random(pseudo.shape) < self.on_knots] = 0
        return {
            "edge_index": np.sort(edge_index) if self.is_sorted else edge_index,
            "pseudo": pseudo * self.dtype.type(0.99),
            "kernel_size": list(self.kernel_size),
            "is_open_spline": [dim != 1 for dim in range(len(self.kernel_size))],
            "degree": self.degree,
            "num_nodes": counts,
            "aggr": self.aggr,
        }

    def operands(self):
        """x, weight, root_weight, bias and the gradient of the result."""
        inputs, outputs = self.channels
        x = random((self.sources, inputs), self.dtype, 1)
        root_inputs = inputs + 2 if self.targets else inputs
        return (
            (x, random((self.targets, root_inputs), self.dtype, 2)) if self.targets else x,
            random((np.prod(self.kernel_size, dtype=int), inputs, outputs), self.dtype, 3, 0.3),
            random((root_inputs, outputs), self.dtype, 4, 0.3),
            random(outputs, self.dtype, 5),
            random((self.targets or self.sources, outputs), self.dtype, 6),
        )


def check_layer(arguments, x, weight, root, bias, grad, run=lambda call: call()):
    """Compares the result and every gradient with the formula, and returns them."""
    (sources, targets), aggr, count = arguments["edge_index"], arguments["aggr"], len(grad)
    x_source, x_target = x if isinstance(x, tuple) else (x, x)
    pseudo = arguments["pseudo"]
    arithmetic = arithmetic_type(pseudo.dtype)
    spline = arguments["kernel_size"], arguments["is_open_spline"], arguments["degree"], arithmetic
    basis, index = oracles.spline_basis(pseudo, *spline)
    terms = x_source, sources, weight, basis, index
    # The same sums with nothing cancelling give the size of the rounding errors.
    bounds = abs(x_source), sources, abs(weight), basis + 1 / basis.shape[1], index
    messages, message_sizes = oracles.messages(*terms), oracles.messages(*bounds)
    shares = oracles.shares(messages, targets, count, aggr)
    if aggr == "max":  # rounding may decide a near tie either way, so those get no gradient
        slack = 16 * eps(arithmetic) * message_sizes.max(initial=0)
        is_near_tie = oracles.shares(messages, targets, count, aggr, slack) != shares
        grad = np.where(oracles.aggregate(1.0 * is_near_tie, targets, count) > 0, 0, wide(grad))
        grad = grad.astype(weight.dtype)

    def both_passes():
        graph = tk.SplineGraph(**arguments)
        forward = tk.spline_conv(x, graph, weight, root, bias)
        return forward, tk.spline_conv_backward(grad, x, graph, weight, root, wrt=EVERYTHING)

    got, grads = results = run(both_passes)
    x_target, root, bias, grad = map(wide, (x_target, root, bias, grad))
    want = oracles.aggregate(messages, targets, count, aggr) + x_target @ root + bias
    scale = oracles.aggregate(message_sizes, targets, count, aggr) + abs(x_target) @ abs(root)
    assert_close(got, want, scale + abs(bias))

    def gradients(grad, terms, x_target, root):
        of_x, of_weight, of_basis = oracles.messages_backward(grad[targets] * shares, *terms)
        of_x = (of_x, grad @ root.T) if isinstance(x, tuple) else of_x + grad @ root.T
        return leaves([of_x, of_weight, x_target.T @ grad, grad.sum(0), of_basis])

    wanted = gradients(grad, terms, x_target, root)
    scales = gradients(abs(grad), bounds, abs(x_target), abs(root))
    wanted[-1] = oracles.spline_basis_backward(wanted[-1], pseudo, *spline)
    scales[-1] = scales[-1].max(1, keepdims=True) * np.array(spline[0]) * 2
    for gradient, want, scale in zip(leaves(grads), wanted, scales, strict=True):
        assert gradient.dtype == got.dtype == weight.dtype
        assert_close(gradient, want, scale)
    return results


LAYERS = {
    "no edges": Layer(edges=0),
    "one node": Layer(sources=1, edges=3),
    "no inputs": Layer(channels=(0, 3)),
    "no outputs": Layer(channels=(3, 0)),
    "one channel": Layer(channels=(1, 1)),
    "no dimensions": Layer(kernel_size=()),
    "mostly isolated": Layer(sources=1000, edges=30),
    **{f"{n} nodes": Layer(sources=n, edges=3 * n) for n in (63, 64, 65, 129, 256, 257)},
    "few targets": Layer(sources=300, targets=7, edges=900),
    "few sources": Layer(sources=7, targets=300, edges=900),
    "hub": Layer(edges=6000, hub=0.8, kernel_size=(2,)),
    "hub past a batch": Layer(edges=5000, hub=0.9, degree=3, channels=(3, 2)),
    "transform first": Layer(sources=300, edges=1200, channels=(150, 7), kernel_size=(2,)),
    "transform first, backward": Layer(targets=70, channels=(7, 150), kernel_size=(2,)),
    "transform first, hub": Layer(edges=3000, hub=0.8, channels=(40, 3), kernel_size=(2,)),
    "transform first, several vectors": Layer(channels=(90, 37), kernel_size=(2,)),
    "transform first, one channel": Layer(sources=130, edges=2000, channels=(1, 9)),
    "deep": Layer(channels=(400, 70), kernel_size=(3, 3)),
    "wide": Layer(channels=(70, 400), kernel_size=(3, 3)),
    "degree 2": Layer(degree=2, kernel_size=(4, 2, 3)),
    "256 splines": Layer(degree=3, kernel_size=(4, 3, 4, 3), channels=(3, 2)),
    "many weights": Layer(kernel_size=(40, 30), channels=(2, 3)),
    "mesh": Layer(sources=700, edges=4200, channels=(33, 17), kernel_size=(3, 3, 3)),
    "in order": Layer(sources=150, is_sorted=True),
    "slots": Layer(sources=130, edges=2000, channels=(31, 35), kernel_size=(2, 3)),
    "slots, by source": Layer(targets=70, edges=1500, channels=(41, 22), kernel_size=(2, 2)),
    "slots, several tiles": Layer(sources=70, edges=1500, channels=(40, 44), kernel_size=(5, 5)),
    "slots, on knots": Layer(sources=130, edges=3000, channels=(2, 9), on_knots=0.8),
    "pairs": Layer(sources=20, edges=60, channels=(270, 260), kernel_size=(2, 2)),
    "pairs, on knots": Layer(targets=9, edges=30, channels=(260, 270), on_knots=0.7),
    "pairs, several batches": Layer(
        sources=300, edges=4200, hub=0.3, channels=(56, 57), kernel_size=(2,)
    ),
    "unpadded weights": Layer(kernel_size=(150, 150), channels=(3, 2)),
    "mostly unused weights": Layer(kernel_size=(150, 150), channels=(5, 3)),
    "many nodes": Layer(sources=20_000, edges=30_000, channels=(2, 3), kernel_size=(3,)),
}


@each_aggr
@pytest.mark.parametrize("name", LAYERS)
def test_layers_of_every_form(isa, aggr, name):
    layer = replace(LAYERS[name], aggr=aggr)
    check_layer(layer.graph_arguments(), *layer.operands(), run=on_any_thread_count)


@each_aggr
@each_float
@pytest.mark.parametrize(
    "name", ["129 nodes", "few targets", "transform first", "degree 2", "slots", "pairs"]
)
def test_layers_in_every_type(isa, aggr, dtype, name):
    layer = replace(LAYERS[name], aggr=aggr, dtype=dtype)
    check_layer(layer.graph_arguments(), *layer.operands())


drawn_layers = st.builds(
    Layer,
    sources=sizes.filter(bool),
    targets=st.none() | sizes.filter(bool),
    edges=sizes,
    channels=st.tuples(sizes, sizes),
    kernel_size=st.lists(st.integers(3, 4), min_size=1, max_size=2).map(tuple),
    degree=st.integers(1, 3),
    aggr=st.sampled_from(["mean", "add", "max"]),
    dtype=float_types,
)


@given(st.data(), drawn_layers)
def test_drawn_layers_and_strides(isa, data, layer):
    arguments, operands = layer.graph_arguments(), layer.operands()
    check_layer(arguments, *operands)

    def both_passes(move):
        def moved(value):
            return tuple(map(move, value)) if isinstance(value, tuple) else move(value)

        arrays = {name: moved(arguments[name]) for name in ("edge_index", "pseudo")}
        graph = tk.SplineGraph(**{**arguments, **arrays})
        x, weight, root, bias, grad = map(moved, operands)
        out = data.draw(layouts)(operands[-1])
        assert tk.spline_conv(x, graph, weight, root, bias, "elu", out=out) is out
        return taken(out), tk.spline_conv_backward(grad, x, graph, weight, root, wrt=EVERYTHING)

    assert_same_bits(both_passes(lambda a: data.draw(layouts)(a)), both_passes(np.asarray))


@given(drawn_layers, st.lists(float_types, min_size=4, max_size=4))
def test_mixed_types_give_the_result_of_promoted_operands(isa, layer, types):
    layer = replace(layer, targets=None)
    graph = tk.SplineGraph(**layer.graph_arguments())
    x, weight, root, _, grad = layer.operands()
    mixed = [a.astype(F32).astype(t) for a, t in zip((grad, x, weight, root), types, strict=True)]

    def forward(x, weight, root):
        return tk.spline_conv(x, graph, weight, root)

    def backward(grad, x, weight, root):
        return tk.spline_conv_backward(grad, x, graph, weight, root, wrt=EVERYTHING)

    for function, arrays in [(forward, mixed[1:]), (backward, mixed)]:
        common = promoted(*(array.dtype for array in arrays))
        assert_same_bits(function(*arrays), function(*(a.astype(common) for a in arrays)))


@each_aggr
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_gradients_match_finite_differences(isa, aggr, degree):
    layer = Layer(sources=5, edges=12, channels=(2, 3), degree=degree, aggr=aggr, dtype=F64)
    arguments, (*operands, grad) = layer.graph_arguments(), layer.operands()
    arguments["kernel_size"] = [4, 3]  # an open size of 3 leaves degree 3 no cell to move in
    values = dict(zip(EVERYTHING, [*operands, arguments["pseudo"]], strict=True))

    def loss(pseudo, **rest):
        graph = tk.SplineGraph(**{**arguments, "pseudo": pseudo})
        return np.sum(tk.spline_conv(graph=graph, **rest) * grad)

    graph = tk.SplineGraph(**arguments)
    grads = tk.spline_conv_backward(grad, operands[0], graph, *operands[1:3], wrt=EVERYTHING)
    for name, value in values.items():
        want = oracles.finite_differences(lambda at, n=name: loss(**{**values, n: at}), value)
        np.testing.assert_allclose(getattr(grads, name), want, atol=1e-7, err_msg=name)


@each_aggr
@pytest.mark.parametrize("name", ["in order", "slots", "pairs, on knots"])
def test_wrt_picks_the_gradients(isa, aggr, name):
    layer = replace(LAYERS[name], aggr=aggr)
    graph, (x, weight, root, _, grad) = tk.SplineGraph(**layer.graph_arguments()), layer.operands()
    everything = tk.spline_conv_backward(grad, x, graph, weight, root, wrt=EVERYTHING)
    assert type(everything) is tk.SplineConvGrads
    assert everything._fields == EVERYTHING
    for name in EVERYTHING:
        grads = tk.spline_conv_backward(grad, x, graph, weight, root, wrt=[name])
        assert_same_bits(grads, getattr(everything, name))
    assert_same_bits(tk.spline_conv_backward(grad, x, graph, weight, root), everything[:4])
    assert tk.spline_conv_backward(grad, x, graph, weight, wrt=()) == (None,) * 5
    assert tk.spline_conv_backward(grad, x, graph, weight).root_weight is None


@each_aggr
def test_no_root_weight_or_bias_is_the_same_as_zeros(isa, aggr):
    layer = Layer(targets=9, aggr=aggr)
    graph, (x, weight, root, bias, grad) = (
        tk.SplineGraph(**layer.graph_arguments()),
        layer.operands(),
    )
    want = tk.spline_conv(x, graph, weight, 0 * root, 0 * bias)
    of_x = tk.spline_conv_backward(grad, x, graph, weight, 0 * root).x
    for pair in (x, (x[0], None)):
        np.testing.assert_array_equal(tk.spline_conv(pair, graph, weight), want)
        of_source, of_target = tk.spline_conv_backward(grad, pair, graph, weight).x
        np.testing.assert_array_equal(of_source, of_x[0])
        np.testing.assert_array_equal(of_target, None if pair[1] is None else of_x[1])


@pytest.mark.parametrize("kind", KINDS)
def test_the_fused_activation_is_the_same_code(isa, kind):
    graph, (x, *parameters, _) = tk.SplineGraph(**Layer().graph_arguments()), Layer().operands()
    want = tk.activation(tk.spline_conv(x, graph, *parameters), kind)
    assert_same_bits(tk.spline_conv(x, graph, *parameters, kind), want)


@each_float
def test_ties_under_max_share_the_gradient(isa, dtype):
    edges = [[0, 1, 2, 3, 3], [4] * 5]
    graph = tk.SplineGraph(edges, np.zeros(5, dtype), 2, num_nodes=5, aggr="max")
    x, weight = np.array([[-1], [-1], [-2], [-1], [9]], dtype), np.ones((2, 1, 1), dtype)
    assert wide(tk.spline_conv(x, graph, weight)).ravel().tolist() == [0, 0, 0, 0, -1]
    grads = tk.spline_conv_backward(np.full((5, 1), 4, dtype), x, graph, weight)
    assert wide(grads.x).ravel().tolist() == [1, 1, 0, 2, 0]


@each_aggr
@pytest.mark.parametrize("channels", [(5, 7), (150, 7)])
def test_nan_reaches_only_the_neighbours(isa, aggr, channels):
    layer = Layer(aggr=aggr, channels=channels, kernel_size=(2,))
    arguments, (x, weight, *_) = layer.graph_arguments(), layer.operands()
    x[3, 0] = np.nan
    sources, targets = arguments["edge_index"]
    is_nan = np.isnan(tk.spline_conv(x, tk.SplineGraph(**arguments), weight))
    assert (is_nan == np.isin(np.arange(len(x)), targets[sources == 3])[:, None]).all()


@pytest.mark.parametrize("name", ["slots", "slots, by source", "pairs"])
def test_nan_spreads_through_no_term_that_is_0(isa, name):
    layer = replace(LAYERS[name], on_knots=1.0)
    arguments, (x, weight, _, _, grad) = layer.graph_arguments(), layer.operands()
    arguments["edge_index"] = np.maximum(arguments["edge_index"], 1)
    graph = tk.SplineGraph(**arguments)
    weight[1:] = leaves(x)[0][0] = grad[0] = np.nan
    grads = tk.spline_conv_backward(grad, x, graph, weight, wrt=["x", "weight"])
    assert all(np.isfinite(a).all() for a in leaves([tk.spline_conv(x, graph, weight), grads]))


@pytest.mark.parametrize(
    "name", ["slots", "slots, on knots", "transform first, one channel", "mesh", "pairs"]
)
def test_a_graph_gives_the_same_bits_as_it_grows_under_several_threads(name):
    layer = LAYERS[name]
    x, weight, _, _, grad = layer.operands()

    def both_passes(graph):
        return tk.spline_conv(x, graph, weight), tk.spline_conv_backward(grad, x, graph, weight)

    first, shared = (tk.SplineGraph(**layer.graph_arguments()) for _ in range(2))
    want = both_passes(first)
    with ThreadPoolExecutor(4) as threads:
        for got in threads.map(both_passes, [shared] * 8):
            assert_same_bits(got, want)


def test_a_graphs_size_counts_what_each_pass_has_built():
    layer = Layer(sources=5000, edges=30_000, channels=(32, 32), kernel_size=(9, 9))
    graph, (x, weight, _, _, grad) = tk.SplineGraph(**layer.graph_arguments()), layer.operands()
    per_edge = [sys.getsizeof(graph) / layer.edges]
    tk.spline_conv(x, graph, weight)
    per_edge.append(sys.getsizeof(graph) / layer.edges)
    tk.spline_conv_backward(grad, x, graph, weight)
    per_edge.append(sys.getsizeof(graph) / layer.edges)
    # Two ends, two coordinates and a place in the order; then four terms for each side.
    assert 24 < per_edge[0] < 30
    assert all(32 < added < 70 for added in np.diff(per_edge))


SCRATCH_OF_A_HUGE_KERNEL = """
import re, sys, numpy as np, tensorkit as tk
def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
rng = np.random.default_rng(0)
weight = np.ones((10**6, *map(int, sys.argv[1:])), np.float32)
x, grad = (np.ones((1000, channels), np.float32) for channels in weight.shape[1:])
edges, pseudo = rng.integers(1000, size=(2, 1000)), rng.random((1000, 2), np.float32)
before = kilobytes("VmRSS")
for aggr in ("mean", "max"):
    graph = tk.SplineGraph(edges, pseudo, 1000, num_nodes=1000, aggr=aggr)
    tk.spline_conv(x, graph, weight)
    tk.spline_conv_backward(grad, x, graph, weight, wrt=["x", "weight", "pseudo"])
basis = tk.spline_basis(pseudo, [1000, 1000], [True, True], 1)
tk.spline_weighting_backward(tk.spline_weighting(x, weight, *basis), x, weight, *basis)
print((kilobytes("VmHWM") - before) * 1024 / weight.nbytes - 1)  # less the gradient itself
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("channels", [("16", "1"), ("1", "16"), ("5", "3")])
def test_narrow_weights_are_not_padded_to_many_times_their_size(channels):
    scratch = subprocess.check_output([sys.executable, "-c", SCRATCH_OF_A_HUGE_KERNEL, *channels])
    assert float(scratch) < 2


@pytest.mark.parametrize("channels", [(1, 1), (8, 1), (1, 8)])
def test_a_hubs_sums_stay_accurate(isa, channels):
    edges = 200_000
    graph = tk.SplineGraph(np.zeros((2, edges), int), np.zeros(edges), 2, num_nodes=1, aggr="add")
    x, grad = (np.full((1, count), 0.1, F32) for count in channels)
    weight = np.ones((2, *channels), F32)
    grads = tk.spline_conv_backward(grad, x, graph, weight)
    for got, want in [
        (tk.spline_conv(x, graph, weight), 0.1 * channels[0]),
        (grads.x, 0.1 * channels[1]),
        (grads.weight[0], 0.01),
    ]:
        np.testing.assert_allclose(got, edges * want, rtol=5e-5)


def test_equivalent_ways_to_give_a_graph():
    layer = Layer(targets=9, kernel_size=(3,), aggr="add")
    arguments, (x, weight, *_) = layer.graph_arguments(), layer.operands()
    edges, want = arguments["edge_index"], tk.spline_conv(x, tk.SplineGraph(**arguments), weight)
    for change in [
        *[{"edge_index": edges.astype(t)} for t in ("i1", "u1", "i2", ">i4", "i4", "u4", "u8")],
        {"edge_index": edges.tolist(), "pseudo": arguments["pseudo"].tolist()},
        {"edge_index": edges[::-1], "flow": "target_to_source"},
        {"pseudo": arguments["pseudo"][:, 0], "kernel_size": 3, "is_open_spline": True},
        {"kernel_size": np.int16(3), "is_open_spline": 1, "num_nodes": np.array([40, 9])},
        {"aggr": "SUM"},
    ]:
        graph = tk.SplineGraph(**{**arguments, **change})
        assert_same_bits(tk.spline_conv(x, graph, weight), want)


def test_a_graph_keeps_none_of_its_arguments():
    arguments, (x, weight, *_, grad) = Layer(aggr="max").graph_arguments(), Layer().operands()
    graph = tk.SplineGraph(**arguments)
    want = tk.spline_conv_backward(grad, x, graph, weight, wrt=EVERYTHING)
    arguments["edge_index"][:] = arguments["pseudo"][:] = -1
    assert_same_bits(tk.spline_conv_backward(grad, x, graph, weight, wrt=EVERYTHING), want)


@each_aggr
def test_a_graph_with_no_nodes(aggr):
    graph = tk.SplineGraph([[], []], [], 2, num_nodes=0, aggr=aggr)
    x, weight = np.ones((0, 3), F32), np.ones((2, 3, 3), F32)
    assert tk.spline_conv(x, graph, weight).shape == (0, 3)
    grads = tk.spline_conv_backward(x, x, graph, weight, weight[0])
    assert_same_bits(grads, [x, 0 * weight, 0 * weight[0], np.zeros(3, F32)])


def test_neither_graph_nor_bias_takes_part_in_promotion():
    graph = tk.SplineGraph(**Layer(dtype=F64).graph_arguments())
    x, weight, root, bias, _ = Layer(dtype=F16).operands()
    assert tk.spline_conv(x, graph, weight, root, wide(bias)).dtype == F16


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"edge_index": [[0, 1], [1, 3]]}, tk.BoundsError, r"^edge_index\[1\] .*\[0, 3\).*got 3"),
        ({"edge_index": [[2**32, 1], [1, 2]]}, tk.BoundsError, "got 4294967296"),
        ({"edge_index": [[2**70, 1], [1, 2]]}, tk.BoundsError, f"got {2**70}"),
        ({"edge_index": np.full((2, 2), 2**64 - 1, "u8")}, tk.BoundsError, f"got {2**64 - 1}"),
        ({"num_nodes": (3, 2)}, tk.BoundsError, "target nodes"),
        ({"num_nodes": (2, 3), "flow": "target_to_source"}, tk.BoundsError, "source nodes"),
        ({"edge_index": [[0.0, 1], [1, 2]]}, tk.DTypeError, "^edge_index"),
        ({"edge_index": np.zeros((2, 2), bool)}, tk.DTypeError, "^edge_index"),
        ({"edge_index": [0, 1]}, tk.ShapeError, "^edge_index"),
        ({"edge_index": [[0, 1]] * 3}, tk.ShapeError, r"^edge_index .*\(3, 2\)"),
        ({"pseudo": [0.5] * 3}, tk.ShapeError, "^pseudo .*2 edges"),
        ({"pseudo": 0.5}, tk.ShapeError, "^pseudo"),
        ({"pseudo": np.zeros((2, 1, 1))}, tk.ShapeError, "^pseudo"),
        ({"pseudo": np.zeros(2, int)}, tk.DTypeError, "^pseudo"),
        ({"pseudo": [0.5, 1.5]}, tk.ArgumentError, "1.5 at row 1, column 0"),
        ({"kernel_size": [2, 2]}, tk.ShapeError, "^kernel_size"),
        ({"kernel_size": 2.0}, tk.DTypeError, "^kernel_size"),
        ({"degree": 3}, tk.ArgumentError, "^kernel_size"),
        ({"degree": 0}, tk.ArgumentError, "^degree"),
        ({"num_nodes": -1}, tk.ShapeError, "^num_nodes"),
        ({"num_nodes": (3, 3, 3)}, tk.ShapeError, "^num_nodes"),
        ({"num_nodes": None}, tk.ArgumentError, "^num_nodes"),
        ({"aggr": "min"}, tk.ArgumentError, "^aggr .*mean, add, sum, max.*'min'"),
        ({"flow": "up"}, tk.ArgumentError, "^flow .*source_to_target"),
    ],
)
def test_graph_errors(change, error, message):
    good = {"edge_index": [[0, 1], [1, 2]], "pseudo": [0.5, 0.5], "kernel_size": 2, "num_nodes": 3}
    with refused(error, message):
        tk.SplineGraph(**{**good, **change})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"graph": [[0], [1]]}, tk.ArgumentError, "^graph .*list"),
        ({"graph": tk.SplineGraph(**Layer(targets=9).graph_arguments())}, tk.ShapeError, "pair"),
        ({"x": random((39, 5))}, tk.ShapeError, r"^x .*40.*\(39, 5\)"),
        ({"x": random(40)}, tk.ShapeError, "^x "),
        ({"x": (random((40, 5)), random((41, 5)))}, tk.ShapeError, r"^x\[1\]"),
        ({"x": (random((40, 5)), None)}, tk.ArgumentError, "^root_weight"),
        ({"weight": random((11, 5, 7))}, tk.ShapeError, r"^weight .*\(12, 5, 7\)"),
        ({"weight": random((12, 4, 7))}, tk.ShapeError, "^weight"),
        ({"weight": random((5, 7))}, tk.ShapeError, "^weight"),
        ({"root_weight": random((7, 5))}, tk.ShapeError, r"^root_weight .*\(5, 7\)"),
    ],
)
def test_errors_of_both_passes(change, error, message):
    x, weight, root, _, out = Layer().operands()
    good = {"x": x, "graph": tk.SplineGraph(**Layer().graph_arguments()), "weight": weight}
    with refused(error, message, out):
        tk.spline_conv(**{**good, "root_weight": root, **change}, out=out)
    with refused(error, message):
        tk.spline_conv_backward(out, **{**good, "root_weight": root, **change})


def test_errors_of_one_pass():
    graph, (x, weight, _, bias, out) = (
        tk.SplineGraph(**Layer().graph_arguments()),
        Layer().operands(),
    )
    with refused(tk.ShapeError, "^bias", out):
        tk.spline_conv(x, graph, weight, bias=bias[1:], out=out)
    with refused(tk.ArgumentError, "^activation", out):
        tk.spline_conv(x, graph, weight, activation="swish", out=out)
    with refused(tk.ShapeError, "^grad_preactivation"):
        tk.spline_conv_backward(out[1:], x, graph, weight)
    with refused(tk.ArgumentError, "^wrt .*root_weight.*'root'"):
        tk.spline_conv_backward(out, x, graph, weight, wrt=["x", "root"])


def test_a_refused_graph_lets_go_of_its_arrays_without_the_collector():
    edges = np.array([[0], [5]])
    alive = weakref.ref(edges)
    gc.disable()
    try:
        with contextlib.suppress(tk.BoundsError):
            tk.SplineGraph(edges, [0.5], 2, num_nodes=2)
            pytest.fail("node 5 of 2 was accepted")
        del edges
        assert alive() is None
    finally:
        gc.enable()
