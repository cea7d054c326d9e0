"""A shape for each method of a product. Layouts and threads change the method, not the bits."""

import numpy as np
import oracles
import pytest
from layouts import LAYOUTS, clean
from support import (
    F16,
    F32,
    F64,
    assert_close,
    assert_same_bits,
    each_wide_float,
    on_any_thread_count,
    random,
)

import tensorkit as tk

# Batch axes, m, n and k.
SHAPES = {
    "lone dot": ((), 1, 1, 300_001),
    "a row, cut along k": ((), 1, 40, 30_000),
    "a column, cut along k": ((), 35, 1, 30_000),
    "dots": ((), 75, 3, 1100),
    "many dots": ((), 1100, 11, 1030),
    "dots, cut along k": ((2,), 3, 2, 100_003),
    "tiles, cut along k in rounds": ((), 64, 63, 15_000),
    "slices": ((), 2, 2309, 401),
    "slices of several strips": ((), 13, 700, 130),
    "transposed slices": ((), 301, 16, 500),
    "in place, but for a tail": ((), 33, 35, 37),
    "across rows": ((), 5001, 2, 5),
    "across a batch": ((1001,), 2, 3, 4),
    "across the longer batch axis": ((333, 3), 8, 7, 9),
    "across, as dot products": ((7001,), 1, 1, 32),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def operands(shape, dtype):
    batch, m, n, k = shape
    return random((*batch, m, k), dtype, 1), random((*batch, k, n), dtype, 2)


def column_major(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


@each_shape
@each_wide_float
def test_the_same_bits_in_any_layout_and_on_any_threads(isa, shape, dtype):
    a, b = operands(shape, dtype)
    want = on_any_thread_count(lambda: tk.gemm(a, b))
    assert_close(want, a.astype(F64) @ b.astype(F64), np.abs(a) @ np.abs(b))
    assert_same_bits(tk.gemm(column_major(a), b), want)
    assert_same_bits(tk.gemm(a, column_major(b)), want)
    out = column_major(np.zeros_like(want))
    tk.gemm(LAYOUTS["sliced"](a), LAYOUTS["padded"](b), out=out)
    assert_same_bits(clean(out), want)


@each_shape
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_the_whole_epilogue(shape, dtype):
    a, b = operands(shape, dtype)
    bias, before = random(shape[2], seed=3), random((*a.shape[:-1], shape[2]), dtype, 4)
    got = on_any_thread_count(
        lambda: tk.gemm(a, b, bias, "leaky_relu", alpha=0.125, beta=-2.0, out=before.copy())
    )
    a, b, rest = a.astype(F64), b.astype(F64), bias - 2 * before.astype(F64)
    want = oracles.activation(0.125 * a @ b + rest, "leaky_relu")
    assert_close(got, want, np.abs(a) @ np.abs(b) + np.abs(bias) + 2 * np.abs(before))


@pytest.mark.parametrize(("n", "k"), [(1, 3), (3, 3), (1, 40), (2, 2500), (5, 700), (20, 9000)])
@pytest.mark.parametrize(("kept", "dtype"), [(F32, F32), (F16, F32), (F32, F64)], ids=str)
def test_a_prepacked_row_keeps_its_bits_whatever_the_method(isa, n, k, kept, dtype):
    a, b = random((200, k), dtype), random((k, n), kept, 1)
    packed = tk.prepack(b)
    assert_same_bits(packed.to_numpy(), b)
    whole = on_any_thread_count(lambda: tk.gemm(a, packed, np.ones(n), alpha=0.3))
    assert_close(whole, 0.3 * (a.astype(F64) @ b.astype(F64)) + 1, np.abs(a) @ np.abs(b) + 1)
    for rows in (1, 2, 7):
        assert_same_bits(
            tk.gemm(a[5 : 5 + rows], packed, np.ones(n), alpha=0.3), whole[5 : 5 + rows]
        )
