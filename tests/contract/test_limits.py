"""Each limit in docs/limits.md: reached, and then refused before anything is allocated."""

import numpy as np
import pytest
from scenarios import memory_cap, run
from support import F32, MAX_RANK, assert_close, linux_only

import tensorkit as tk


def huge(*shape, dtype=F32):
    """Takes no memory, though any copy of it would."""
    return np.broadcast_to(np.ones((), dtype), shape)


def basis(kernel_size, degree=1, edges=2**30):
    dims = len(kernel_size)
    return tk.spline_basis(huge(edges, dims), kernel_size, huge(dims, dtype=bool), degree)


def graph(dims=1, kernel_size=2, num_nodes=2):
    edges = huge(2, 2**20, dtype=int)
    return tk.SplineGraph(edges, huge(2**20, dims), kernel_size, num_nodes=num_nodes)


def weighting(weights, splines):
    index = huge(2**20, splines, dtype=int)
    return tk.spline_weighting(huge(2**20, 4), huge(weights, 4, 4), huge(2**20, splines), index)


SPLINES, WEIGHTS = r"2\*\*20 splines", r"2\*\*31 - 1"
PAST_A_LIMIT = [
    (lambda: tk.broadcast_to(1, (2**30,) + (1,) * MAX_RANK), tk.ShapeError, str(MAX_RANK)),
    (lambda: tk.pack([huge(2**30, *[1] * (MAX_RANK - 1))]), tk.ShapeError, str(MAX_RANK)),
    (lambda: tk.broadcast_shapes(range(10**12)), tk.ShapeError, "64"),
    (lambda: tk.Dims([1] * 65), tk.ShapeError, "64"),
    (lambda: tk.Dims.from_shape((2,), rank=10**12), tk.ShapeError, "64"),
    (lambda: tk.broadcast_to(1.0, (2**30, 2**30)), tk.ArgumentError, "too big"),
    (lambda: tk.activation(huge(2**60), None, dtype=float), tk.ArgumentError, "too big"),
    (lambda: tk.Dims([2**63]), tk.ArgumentError, r"2\*\*63 - 1"),
    (lambda: tk.PackEnumerator([2**62], [2, 2**62], 0), tk.ArgumentError, r"2\*\*63 - 1"),
    (lambda: basis([5], degree=4), tk.ArgumentError, "1, 2 or 3"),
    (lambda: basis([1] * 21), tk.ArgumentError, SPLINES),
    (lambda: basis([2] * 13, degree=2), tk.ArgumentError, SPLINES),
    (lambda: basis([3] * 11, degree=3), tk.ArgumentError, SPLINES),
    (lambda: basis(huge(2**30, dtype=int)), tk.ArgumentError, SPLINES),
    (lambda: graph(dims=21), tk.ArgumentError, SPLINES),
    (lambda: graph(dims=2**30), tk.ArgumentError, SPLINES),
    (lambda: weighting(2, 2**20 + 1), tk.ArgumentError, SPLINES),
    (lambda: basis([2**16, 2**15]), tk.ArgumentError, WEIGHTS),
    (lambda: basis(np.full(4, 2**16)), tk.ArgumentError, WEIGHTS),
    (lambda: graph(kernel_size=2**31), tk.ArgumentError, WEIGHTS),
    (lambda: weighting(2**31, 2), tk.ArgumentError, WEIGHTS),
    (lambda: graph(num_nodes=2**31), tk.ArgumentError, r"^num_nodes .*2\*\*31 - 1"),
    (lambda: graph(num_nodes=(2, 2**31)), tk.ArgumentError, "^num_nodes"),
    (lambda: tk.set_num_threads(1025), tk.ArgumentError, "1024"),
    # Within the limits, but not within memory.
    (lambda: tk.broadcast_to(1.0, (2**20, 2**20)), MemoryError, None),
    (lambda: tk.prepack(huge(2**60, 1)), MemoryError, None),
    (lambda: graph(num_nodes=2**31 - 1), MemoryError, None),
    (lambda: basis([5]), MemoryError, None),
]


def refuse_everything_under_a_cap():
    for action, error, message in PAST_A_LIMIT:
        with pytest.raises(error, match=message), memory_cap(4 << 20):
            action()


@linux_only
def test_past_a_limit_the_refusal_needs_no_memory():
    run(refuse_everything_under_a_cap)


@pytest.mark.parametrize(("dims", "degree"), [(20, 1), (12, 2), (10, 3)])
def test_the_most_splines(isa, dims, degree):
    pseudo, spline = np.full((1, dims), 0.3, F32), ([2] * dims, [False] * dims, degree)
    values, index = tk.spline_basis(pseudo, *spline)
    assert values.shape == (1, (degree + 1) ** dims)
    assert (index.min(), index.max()) == (0, 2**dims - 1)
    assert_close(np.array(values.sum(dtype=float), F32), 1, ulps=32)
    layer = tk.SplineGraph([[0], [0]], pseudo, *spline, num_nodes=1)
    np.testing.assert_allclose(tk.spline_conv([[3]], layer, huge(2**dims, 1, 1)), 3, rtol=2e-3)


def test_the_most_weights_and_axes():
    assert basis([2**31 - 1], edges=1)[1].max() < 2**31 - 1
    assert tk.Dims.from_shape((2,), rank=64).rank == len(tk.broadcast_shapes([1] * 64)) == 64


def test_the_most_threads():
    tk.set_num_threads(1024)
    assert tk.get_num_threads() == 1024
