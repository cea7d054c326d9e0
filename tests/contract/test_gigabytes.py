"""Sizes past 32 bits. These need about 7 GB of memory: run them with `pytest -m slow`."""

import mmap

import numpy as np
import oracles
import pytest
from calls import each_call
from scenarios import memory_figure, run
from support import F16, F32, assert_close, assert_same_bits, linux_only

import tensorkit as tk

pytestmark = pytest.mark.slow
PERIOD = 251  # a prime, so that an index which wraps finds another value
PATTERN = np.arange(PERIOD, dtype=np.uint8)
REPEATS = 2**31 // PERIOD + 1000


def assert_repeats(array, pattern):
    """Every row is `pattern`, without a temporary array of the whole."""
    for start in range(0, len(array), 2**16):
        assert (array[start : start + 2**16] == pattern).all(), start


def test_broadcast_to(isa):
    assert_repeats(tk.broadcast_to(PATTERN, (REPEATS, PERIOD)), PATTERN)
    assert_repeats(tk.broadcast_to(PATTERN[:, None], (PERIOD, REPEATS)).T, PATTERN)


@pytest.mark.parametrize("axis", [0, -1])
def test_pack_and_unpack(isa, axis):
    first = np.tile(PATTERN, (REPEATS // 2 + 1, 1))
    whole = tk.pack([first, ~first], axis)
    assert whole.size > 2**31
    del first
    for parts in (np.moveaxis(whole, axis, 0), tk.unpack(whole, axis)):
        assert_repeats(parts[0], PATTERN)
        assert_repeats(parts[1], ~PATTERN)


def test_transpose(isa):
    got = tk.transpose(np.tile(PATTERN, (REPEATS, 1)))
    assert_repeats(got.T, PATTERN)
    assert_repeats(tk.transpose(got), PATTERN)


def test_arithmetic(isa):
    row = PATTERN.astype(F16)
    out = tk.gemm(np.ones((REPEATS, 1), F16), row[None])
    tk.elementwise(out, row, "add", out=out)
    tk.activation(out, "relu", alpha=0.5, out=out)
    assert_repeats(out.view(np.uint16), row.view(np.uint16))


@linux_only
@each_call()
def test_strides_past_32_bits(isa, call):
    """Only the pages that hold elements are ever touched."""

    def spread(values):
        stride = 2**32 + 64 if len(values) < 4 else 2**29 + 64
        memory = mmap.mmap(-1, stride * len(values), mmap.MAP_PRIVATE)
        array = np.ndarray(values.shape, F32, memory, strides=(stride, *values.strides[1:]))
        array[...] = values
        return array

    function, operands = call.at_size(3), call.operands(3)
    want = function(**operands)
    if call.takes("out") and want.dtype == F32:
        operands["out"] = np.zeros_like(want)
    assert_same_bits(function(**{name: spread(a) for name, a in operands.items()}), want)


def convolve_a_pixel_grid(aggr):
    side, rng = 1000, np.random.default_rng(0)
    nodes = np.arange(side**2, dtype=np.int32).reshape(side, side)
    steps = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
    edge_index = np.hstack(
        [[np.roll(nodes, step, (0, 1)).ravel(), nodes.ravel()] for step in steps]
    )
    offsets = (np.array(steps, F32) * 0.45 + 0.5).astype(F32)
    x, weight = rng.random((side**2, 32), F32), rng.random((25, 32, 32), F32)

    graph = tk.SplineGraph(edge_index, offsets.repeat(side**2, 0), 5, num_nodes=side**2, aggr=aggr)
    out = tk.spline_conv(x, graph, weight)
    grads = tk.spline_conv_backward(out, x, graph, weight)
    print(memory_figure("VmHWM"))

    spline = oracles.spline_basis(offsets, [5, 5], [True, True], 1)
    for node in (0, 500_500, side**2 - 1):
        messages = oracles.messages(
            x[edge_index[0, node :: side**2]], np.arange(8), weight, *spline
        )
        assert_close(out[node], oracles.aggregate(messages, np.zeros(8, int), 1, aggr)[0])
    # The layer is homogeneous in x and in weight, so each gradient's product with it is |out|^2.
    products = [np.sum(a * b, dtype=float) for a, b in [(grads.x, x), (grads.weight, weight)]]
    np.testing.assert_allclose(products, np.sum(out * out, dtype=float), rtol=1e-3)


@linux_only
@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_megapixel_grid_needs_no_memory_for_each_edges_channels(aggr):
    assert int(run(convolve_a_pixel_grid, aggr)) < 2 * 10**9
