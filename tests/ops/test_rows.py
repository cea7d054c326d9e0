"""softmax and layer_norm."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, shapes, taken
from oracles import wide
from support import (
    F16,
    F32,
    F64,
    arithmetic_type,
    assert_close,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

# Around a vector, a short row and a piece of a long one; then enough rows for several threads.
SHAPES = [
    *[(11, n) for n in (*range(1, 19), 31, 32, 33, 63, 64, 65, 511, 512, 513)],
    *[(3, n) for n in (8191, 8193, 65_535, 65_536, 65_537)],
    (1, 200_003),
    (300, 384),
    (20_001, 3),
]


def assert_is_softmax(got, x, axis=-1):
    want = oracles.softmax(x, axis)
    # Rounding x - max is magnified by its size.
    scale = want * (1 + abs(np.log(np.maximum(want, 1e-300))) / 8)
    assert_close(got, want, scale, arithmetic_type(x.dtype, got.dtype), ulps=16)


def assert_is_layer_norm(got, x, weight=None, bias=0.0, eps=1e-5):
    arithmetic = arithmetic_type(x.dtype, got.dtype, F32 if weight is None else weight.dtype)
    unit, weight = oracles.normalized(x, eps), 1.0 if weight is None else wide(weight)
    scale = (abs(unit) + 1) * abs(weight) + abs(wide(bias))
    assert_close(got, unit * weight + wide(bias), scale, arithmetic, ulps=16)


@each_float
def test_softmax_at_each_row_length(isa, dtype):
    for shape in SHAPES:
        x = random(shape, dtype, scale=3)
        got = on_any_thread_count(lambda x=x: tk.softmax(x))
        assert_is_softmax(got, x)
        assert_same_bits(tk.softmax(x.T.copy(), axis=0).T, got)
        assert_same_bits(tk.softmax(x[-1]), got[-1])
        assert_same_bits(tk.softmax(x, out=x), got)


@each_float
def test_layer_norm_at_each_row_length(isa, dtype):
    for shape in SHAPES:
        x, weight, bias = random(shape, dtype), *random((2, shape[1]), dtype, 1)
        got = on_any_thread_count(lambda operands=(x, weight, bias): tk.layer_norm(*operands))
        assert_is_layer_norm(got, x, weight, bias)
        assert_same_bits(tk.layer_norm(x.copy("F"), weight, bias), got)
        assert_same_bits(tk.layer_norm(x[-1], weight, bias), got[-1])
        assert_same_bits(tk.layer_norm(x, weight, bias, out=x), got)


@given(st.data(), shapes(min_rank=1))
def test_softmax_on_drawn_arrays(isa, data, shape):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x = random(shape, data.draw(float_types), scale=5)
    got = tk.softmax(x, axis, dtype=data.draw(float_types))
    assert_is_softmax(got, x, axis)
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.softmax(data.draw(layouts)(x), axis, out=out)), got)


@given(st.data(), shapes(min_rank=1), st.sets(st.sampled_from(["weight", "bias"])))
def test_layer_norm_on_drawn_arrays(isa, data, shape, names):
    x, eps = random(shape, data.draw(float_types)), data.draw(st.sampled_from([1e-5, 1e-12, 0.5]))
    affine = {n: random(shape[-1], data.draw(float_types), len(n)) for n in sorted(names)}
    got = tk.layer_norm(x, **affine, eps=eps, dtype=data.draw(float_types))
    if x.size:
        assert_is_layer_norm(got, x, **affine, eps=eps)
    moved = {name: data.draw(layouts)(array) for name, array in {"x": x, **affine}.items()}
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.layer_norm(**moved, eps=eps, out=out)), got)


@each_float
@pytest.mark.parametrize("length", [3, 40, 600, 140_000])
def test_softmax_of_masked_and_poisoned_rows(isa, dtype, length):
    x = random((6, length), dtype)
    x[0, :-1] = x[1, 1:] = x[2] = -np.inf
    x[3, -1], x[4, 0] = np.nan, np.inf
    got = tk.softmax(x)
    assert_close(got[:3], [np.arange(length) == at for at in (length - 1, 0, -1)], ulps=0)
    assert np.isnan(wide(got[3:5])).all()
    assert_is_softmax(got[5], x[5])


@each_wide_float
def test_softmax_of_the_largest_numbers(isa, dtype):
    x = np.array([[1, -1, 1], [-1, -1, -np.inf]], dtype) * np.finfo(dtype).max
    assert tk.softmax(x).tolist() == [[0.5, 0, 0.5], [0.5, 0.5, 0]]


@each_wide_float
@pytest.mark.parametrize("length", [7, 384, 5000, 60_000, 140_000])
def test_layer_norm_when_the_mean_dwarfs_the_spread(isa, dtype, length):
    """The mean may be rounded to float64, but nothing may cancel in the type itself."""
    means = np.array([[1000], [-1000], [1e4], [0]], dtype)
    x = random((4, length), dtype) + means
    want = oracles.normalized(x)
    scale = abs(want) + 1 + (abs(means) / 8 if dtype == F64 else 0)
    assert_close(tk.layer_norm(x), want, scale, ulps=16)


@each_float
def test_layer_norm_of_constant_and_poisoned_rows(isa, dtype):
    x, bias = np.full((3, 37), 0.1, dtype), random(37, dtype)
    x[1, -1] = np.nan
    got = tk.layer_norm(x, bias=bias)
    assert_close(got, [wide(bias), np.full(37, np.nan), wide(bias)], scale=1.0)


def test_half_sums_stay_in_float32(isa):
    assert (tk.softmax(np.zeros(4096, F16)) == 2.0**-12).all()
    assert (abs(tk.layer_norm(np.tile([6e4, -6e4], 2048).astype(F16))) == 1).all()


def test_weight_is_promoted_and_bias_is_not():
    x = random((2, 3))
    assert tk.layer_norm(x, np.ones(3, F64)).dtype == F64
    assert tk.layer_norm(x, [1, 1, 1], np.ones(3, F64)).dtype == F32


@pytest.mark.parametrize(
    ("function", "change", "error", "message"),
    [
        (tk.softmax, {"axis": 2}, tk.ShapeError, "^axis .*got 2"),
        (tk.softmax, {"axis": -3}, tk.ShapeError, "^axis .*got -3"),
        (tk.softmax, {"axis": 1.0}, tk.ArgumentError, "^axis .*integer"),
        (tk.softmax, {"axis": None}, tk.ArgumentError, "^axis .*None"),
        (tk.softmax, {"x": 1.0}, tk.ShapeError, "axis"),
        (tk.layer_norm, {"x": 1.0}, tk.ShapeError, r"^x .*\(\)"),
        (tk.layer_norm, {"weight": random(2)}, tk.ShapeError, r"^weight .*\(3,\).*\(2,\)"),
        (tk.layer_norm, {"bias": random((2, 3))}, tk.ShapeError, "^bias"),
        (tk.layer_norm, {"eps": -1e-5}, tk.ArgumentError, "^eps"),
        (tk.layer_norm, {"eps": np.nan}, tk.ArgumentError, "^eps"),
        (tk.layer_norm, {"eps": "1e-5"}, tk.ArgumentError, "^eps"),
    ],
)
def test_errors(function, change, error, message):
    out = random((2, 3), seed=1)
    with refused(error, message, out):
        function(**{"x": random((2, 3)), "out": out, **change})
