"""top_k, against a stable sort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import float_types, layouts, shapes
from support import (
    F32,
    assert_is_fresh,
    assert_same_bits,
    each_float,
    each_wide_float,
    on_any_thread_count,
    random,
    random_bytes,
)

import tensorkit as tk

each_direction = pytest.mark.parametrize("largest", [True, False])

ROWS = {
    "random": lambda x: x,
    "ties": np.round,
    "rising": np.sort,
    "falling": lambda x: -np.sort(x),
    "constant": np.zeros_like,
    "signed zeros": lambda x: x * 0,
    "masked": lambda x: np.where(x > 2, x, -np.inf),
    "mostly NaN": lambda x: np.where(abs(x) > 2, x, np.copysign(np.nan, x)),
}


def best_by_sorting(x, k, axis=-1, largest=True):
    with np.errstate(invalid="ignore"):
        values, sign = x.astype(np.float64), -1 if largest else 1
    keys = (sign * np.where(np.isnan(values), 0, values), sign * np.isnan(values))
    indices = np.take(np.lexsort(keys, axis=axis), np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


@each_wide_float
@each_direction
@pytest.mark.parametrize("kind", ROWS)
def test_each_kind_of_row_at_each_size(isa, dtype, largest, kind):
    for shape in [(37, 1), (37, 3), (37, 17), (19, 65), (3, 576), (18, 1100), (2, 9000)]:
        x = ROWS[kind](random(shape, dtype))
        values, indices = best_by_sorting(x, shape[1], largest=largest)
        for k in {min(k, shape[1]) for k in (1, 2, 10, 33, 100, 200, 1000, shape[1])}:
            want = values[:, :k], indices[:, :k]
            assert_same_bits(tk.top_k(x, k, largest=largest), want)
            by_columns = tk.top_k(x.T.copy(), k, 0, largest=largest)
            assert_same_bits([part.T for part in by_columns], want)


@each_float
@pytest.mark.parametrize("kind", ["random", "ties", "rising", "mostly NaN"])
def test_threads_share_long_rows(isa, dtype, kind):
    x = ROWS[kind](random((2, 400_001))).astype(dtype)
    values, indices = best_by_sorting(x, 300)
    for k in (1, 300):
        got = on_any_thread_count(lambda k=k: tk.top_k(x, k))
        assert_same_bits(got, (values[:, :k], indices[:, :k]))


@given(st.data(), shapes(min_rank=1), float_types, st.booleans())
def test_drawn_arrays_of_any_bits(isa, data, shape, dtype, largest):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    x, k = random_bytes(shape, dtype), data.draw(st.integers(0, shape[axis]))
    got = tk.top_k(data.draw(layouts)(x), k, axis, largest=largest)
    assert_same_bits(got, best_by_sorting(x, k, axis, largest))
    for part in got:
        assert_is_fresh(part)


@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_of_either_sign_ranks_above_infinity(isa, nan):
    assert tk.top_k(np.array([1, nan, 5, 5], F32), 3)[1].tolist() == [1, 2, 3]
    x = np.array([nan, np.inf, -np.inf, -nan], F32)
    assert tk.top_k(x, 4)[1].tolist() == [0, 3, 1, 2]
    assert tk.top_k(x, 4, largest=False)[1].tolist() == [2, 1, 0, 3]


def test_nothing_is_asked_of_a_huge_array():
    x = np.broadcast_to(np.float32(1), (3, 2**40))
    assert [part.shape for part in tk.top_k(x, 0)] == [(3, 0), (3, 0)]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": 4}, tk.ArgumentError, r"^k .*\[0, 3\].*got 4"),
        ({"k": -1}, tk.ArgumentError, "^k .*got -1"),
        ({"k": 2**70}, tk.ArgumentError, "^k "),
        ({"k": 3, "axis": 0}, tk.ArgumentError, r"^k .*\[0, 2\]"),
        ({"k": 1.0}, tk.ArgumentError, "^k .*integer"),
        ({"axis": 2}, tk.ShapeError, "^axis .*got 2"),
        ({"axis": 2**70}, tk.ShapeError, "^axis "),
        ({"x": np.array(1, F32)}, tk.ShapeError, "axis"),
        ({"x": np.arange(3)}, tk.DTypeError, "^x "),
        ({"largest": "no"}, tk.ArgumentError, "^largest"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        tk.top_k(**{"x": random((2, 3)), "k": 1, **change})
