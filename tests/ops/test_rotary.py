"""rotary."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import broadcastable_to, float_types, layouts, shapes, taken
from oracles import wide
from support import (
    F16,
    F64,
    arithmetic_type,
    assert_close,
    assert_same_bits,
    each_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk

each_order = pytest.mark.parametrize("interleaved", [False, True])


def members(pairs, interleaved):
    if interleaved:
        return np.s_[..., 0 : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2]
    return np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]


def assert_is_turned(got, x, cos, sin, interleaved):
    first, second = members(cos.shape[-1], interleaved)
    a, b, cos, sin = map(wide, (x[first], x[second], cos, sin))
    want, scale = wide(x).copy(), np.zeros(x.shape)
    want[first], want[second] = a * cos - b * sin, a * sin + b * cos
    scale[first], scale[second] = abs(a * cos) + abs(b * sin), abs(a * sin) + abs(b * cos)
    assert_close(got, want, scale, arithmetic_type(x.dtype, got.dtype), ulps=2)


@each_float
@each_order
def test_each_number_of_pairs(isa, dtype, interleaved):
    for pairs in (*range(19), 31, 32, 33, 64, 2047, 2049, 20_000):
        for rest in (0, 3):
            x = random((5, 3, 2 * pairs + rest), dtype)
            cos, sin = random((2, 5, 1, pairs), seed=1)

            def turned(x=x, cos=cos, sin=sin, out=None):
                return tk.rotary(x, cos, sin, interleaved=interleaved, out=out)

            got = on_any_thread_count(turned)
            assert_is_turned(got, x, cos, sin, interleaved)
            assert_same_bits(turned(x[-1, -1], cos[-1, 0], sin[-1, 0]), got[-1, -1])
            assert_same_bits(turned(out=x), got)


@given(st.data(), shapes(min_rank=1), st.booleans())
def test_drawn_arrays(isa, data, shape, interleaved):
    pairs = data.draw(st.just(shape[-1] // 2) | st.integers(0, shape[-1] // 2))
    x = random(shape, data.draw(float_types))
    cos, sin = (
        random((*data.draw(broadcastable_to(shape[:-1])), pairs), data.draw(float_types), seed)
        for seed in (1, 2)
    )
    got = tk.rotary(x, cos, sin, interleaved=interleaved, dtype=data.draw(float_types))
    assert_is_turned(got, x, cos, sin, interleaved)
    moved = [data.draw(layouts)(array) for array in (x, cos, sin)]
    out = data.draw(layouts)(np.zeros_like(got))
    assert_same_bits(taken(tk.rotary(*moved, interleaved=interleaved, out=out)), got)


def test_both_orders_give_a_pair_the_same_bits(isa):
    x, (cos, sin) = random((3, 2, 37)), random((2, 37), seed=1)
    halves = tk.rotary(x.reshape(3, 74), cos, sin).reshape(3, 2, 37)
    neighbours = tk.rotary(x.swapaxes(1, 2).reshape(3, 74), cos, sin, interleaved=True)
    assert_same_bits(neighbours.reshape(3, 37, 2).swapaxes(1, 2), halves)


def test_the_angles_are_not_promoted_or_rounded_to_a_half_type():
    x = np.array([1024, 1024], F16)
    for cos, sin in [([1 + 2**-12], [1]), np.array([[1 + 2**-12], [1]], F64)]:
        assert_same_bits(tk.rotary(x, cos, sin), np.array([0.25, 2048], F16))


@pytest.mark.parametrize("name", ["cos", "sin"])
def test_out_may_overlap_the_angles(name):
    x, out = random((5, 8)), random((5, 8), seed=1)
    angles = {"cos": random(4), "sin": random(4), name: out[0, :4]}
    want = tk.rotary(x, **angles)
    assert_same_bits(tk.rotary(x, **angles, out=out), want)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.array(1.0)}, tk.ShapeError, r"^x .*\(\)"),
        ({"cos": random(3), "sin": random(3)}, tk.ShapeError, r"^cos .*at most 2.*\(3,\)"),
        ({"sin": random(1)}, tk.ShapeError, r"^cos and sin .*\(2,\) and \(1,\)"),
        ({"sin": np.array(1.0)}, tk.ShapeError, r"^sin .*\(\)"),
        ({"cos": random((2, 2))}, tk.ShapeError, r"^cos must broadcast to \(3, 2\).*\(2, 2\)"),
        ({"sin": random((1, 3, 2))}, tk.ShapeError, "^sin must broadcast"),
        ({"cos": None}, tk.DTypeError, "^cos "),
        ({"sin": np.arange(2)}, tk.DTypeError, "^sin "),
        ({"interleaved": "yes"}, tk.ArgumentError, "^interleaved"),
    ],
)
def test_errors(change, error, message):
    out = random((3, 5), seed=1)
    with refused(error, message, out):
        tk.rotary(**{"x": random((3, 5)), "cos": random(2), "sin": random(2), "out": out, **change})
