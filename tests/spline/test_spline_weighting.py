"""spline_weighting and its gradients."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, sizes
from support import (
    F32,
    F64,
    assert_close,
    assert_same_bits,
    on_any_thread_count,
    promoted,
    random,
    refused,
)

import tensorkit as tk


def operands(edges, splines, weights, inputs, outputs, types=(F32,) * 4):
    """grad_out, x, weight, basis and weight_index. An edge may use one weight more than once."""
    shapes = (edges, outputs), (edges, inputs), (weights, inputs, outputs), (edges, splines)
    arrays = map(random, shapes, types, range(4))
    return *arrays, np.random.default_rng(0).integers(weights, size=(edges, splines))


def both_passes(grad, *forward):
    return tk.spline_weighting(*forward), *tk.spline_weighting_backward(grad, *forward)


def assert_follows_the_formula(results, *arrays):
    def formula(grad, x, *rest):
        terms = x, np.arange(len(x)), *rest
        return oracles.messages(*terms), *oracles.messages_backward(grad, *terms)

    for got, want, scale in zip(results, formula(*arrays), formula(*map(abs, arrays)), strict=True):
        assert_close(got, want, scale)


@pytest.mark.parametrize(
    "shape",
    [
        *[(edges, 4, 9, 5, 3) for edges in (119, 121, 1023, 1024, 1025)],
        (3000, 8, 27, 17, 33),
        (20_000, 2, 1, 2, 2),
        (70, 2, 3, 400, 70),
        (70, 2, 3, 70, 400),
        (300, 256, 1100, 2, 3),
        (2, 70_000, 5, 2, 2),
    ],
    ids=str,
)
def test_sizes_around_each_batch(isa, shape):
    arrays = operands(*shape)
    assert_follows_the_formula(on_any_thread_count(lambda: both_passes(*arrays)), *arrays)


@given(
    st.data(),
    st.tuples(sizes, st.integers(0, 9), st.integers(1, 9), sizes, sizes),
    st.lists(float_types, min_size=4, max_size=4),
    st.sampled_from(["i8", "i4", "u1", "i2", "u8"]),
)
def test_drawn_shapes_strides_and_types(isa, data, shape, types, index_type):
    *floats, index = operands(*shape, types)
    results = both_passes(*floats, index)
    assert [got.dtype for got in results] == [promoted(*types[1:])] + [promoted(*types)] * 3
    assert_follows_the_formula(results, *floats, index)
    moved = [data.draw(layouts)(array) for array in (*floats, index.astype(index_type))]
    assert_same_bits(both_passes(*moved), results)


def test_gradients_match_finite_differences(isa):
    grad, *floats, index = operands(5, 3, 4, 2, 3, [F64] * 4)
    for i, got in enumerate(tk.spline_weighting_backward(grad, *floats, index)):

        def loss(value, i=i):
            return np.sum(tk.spline_weighting(*floats[:i], value, *floats[i + 1 :], index) * grad)

        np.testing.assert_allclose(got, oracles.finite_differences(loss, floats[i]), atol=1e-7)


@pytest.mark.parametrize(
    ("value", "dtype"), [(-1, "i4"), (4, "i4"), (-1, "i1"), (2**32, "i8"), (2**64 - 1, "u8")]
)
def test_a_bad_index_is_named(isa, value, dtype):
    grad, *floats, index = operands(5000, 2, 4, 3, 3)
    index = index.astype(dtype)
    index[-1, 1] = value
    message = rf"^weight_index .*\[0, 4\).*got {value} at \[4999, 1\]"
    with refused(tk.BoundsError, message):
        tk.spline_weighting(*floats, index)
    with refused(tk.BoundsError, message):
        tk.spline_weighting_backward(grad, *floats, index)


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (0, random((5, 2)), tk.ShapeError, "^grad_out"),
        (1, random(5), tk.ShapeError, "^x "),
        (1, random((6, 2)), tk.ShapeError, "^basis .*row of x"),
        (2, random((4, 3, 3)), tk.ShapeError, "^weight .*2 channels"),
        (2, random((2, 3)), tk.ShapeError, "^weight "),
        (2, random((0, 2, 3)), tk.BoundsError, "^weight_index"),
        (3, random(5), tk.ShapeError, "^basis"),
        (4, np.zeros((5, 2), int), tk.ShapeError, "^weight_index"),
        (4, np.zeros((5, 3)), tk.DTypeError, "^weight_index .*integer"),
    ],
)
def test_errors(position, value, error, message):
    arrays = list(operands(5, 3, 4, 2, 3))
    arrays[position] = value
    with refused(error, message):
        both_passes(*arrays)
