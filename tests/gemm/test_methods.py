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
from tensorkit._native import _tensorkit

# Batch axes, m, n and k; and the method that float32 then takes on two threads.
CASES = {
    "lone dot": ((), 1, 1, 300_001, "streamed, cut along k"),
    "a row, cut along k": ((), 1, 40, 30_000, "streamed, cut along k"),
    "a column, cut along k": ((), 35, 1, 30_000, "streamed, cut along k"),
    "lone dots": ((3, 701), 1, 1, 70, "lone dots"),
    "dots": ((), 75, 3, 1100, "dots"),
    "many dots": ((), 1100, 3, 1030, "dots"),
    "dots, cut along k": ((), 3, 2, 100_003, "dots, cut along k"),
    "tiles": ((), 101, 203, 300, "copied"),
    "tiles, cut along k in rounds": ((), 64, 63, 15_000, "copied, cut along k"),
    "slices": ((), 2, 2309, 401, "slices"),
    "slices of a whole strip": ((), 5, 3001, 130, "slices"),
    "in place, but for a tail": ((), 5, 71, 100, "in place"),
    "small": ((7,), 9, 15, 20, "small"),
    "across rows": ((), 5001, 1, 4, "across"),
    "across a batch": ((1001,), 2, 2, 3, "across"),
    "across the longer batch axis": ((333, 3), 1, 3, 4, "across"),
    "across, as dot products": ((7001,), 1, 1, 4, "across"),
}
# In these, another layout or type takes another method.
SHAPES = {name: case[:4] for name, case in CASES.items()} | {
    "a batch of dots": ((2,), 3, 2, 100_003),
    "nearly narrow": ((), 1100, 11, 1030),
    "transposed": ((), 301, 12, 500),
    "small rows": ((), 5001, 2, 5),
    "a small batch": ((333, 3), 8, 7, 9),
    "small dot products": ((7001,), 1, 1, 32),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def operands(shape, dtype):
    batch, m, n, k = shape
    return random((*batch, m, k), dtype, 1), random((*batch, k, n), dtype, 2)


def column_major(array):
    return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)


def method_of(a, b):
    tk.set_num_threads(2)
    is_packed = isinstance(b, tk.PrepackedMatrix)
    operands = (a, b._like, b._packed) if is_packed else (a, b, None)
    return _tensorkit.gemm_method(*operands, tk.gemm(a, b))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_shape_takes_its_method(isa, case):
    assert method_of(*operands(case[:4], F32)) == case[4]


def test_layouts_and_types_change_the_method(isa):
    for name in ("small rows", "a small batch", "small dot products"):
        a, b = operands(SHAPES[name], F32)
        assert (method_of(a, b), method_of(a.astype(F16), b)) == ("small", "across")
    a, b = operands(((), 3001, 4, 20), F32)
    assert method_of(a[:, :0], b[:0]) == "no sums"


@pytest.mark.parametrize(
    ("rows", "n", "options", "method"),
    [
        (200, 100, {}, "prepacked"),
        (3, 100, {"dtype": F16}, "prepacked"),
        (200, 100, {"dtype": F16}, "widened"),
        (200, 2, {}, "dots"),
        (200, 100, {"format": "q4_0"}, "prepared"),
        (200, 100, {"format": "q4_0", "compute": "float32"}, "widened"),
    ],
)
def test_a_prepacked_matrix_takes_its_method(isa, rows, n, options, method):
    assert method_of(random((rows, 300)), tk.prepack(random((300, n)), **options)) == method


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize("kind", ["array", "prepacked", "transposed"])
@pytest.mark.parametrize("batch", [(3,), (67, 3)], ids=str)
def test_rows_that_lie_unevenly_are_gathered(isa, batch, kind, dtype):
    a, b, bias = random((*batch, 5, 70), dtype)[..., -2:, :], random((70, 90), seed=1), random(90)
    options = {"alpha": 0.5, "beta": -2.0, "trans_b": kind == "transposed"}
    if kind != "array":
        b = tk.prepack(b.T if options["trans_b"] else b)
    assert options["trans_b"] or method_of(a, b) == "gathered"
    before = random((*batch, 3, 90), dtype, 4)

    def gathered():
        around = before.copy()
        tk.gemm(a, b, bias, "tanh", out=around[..., 1:, :], **options)
        return around

    want = before.copy()
    want[..., 1:, :] = tk.gemm(a.copy(), b, bias, "tanh", out=before[..., 1:, :].copy(), **options)
    assert_same_bits(on_any_thread_count(gathered), want)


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
