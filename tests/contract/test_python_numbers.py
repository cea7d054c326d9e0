"""Python numbers and lists are used in the type that the arithmetic runs in."""

import numpy as np
import pytest
from calls import each_call
from support import BF16, F16, F32, F64, assert_same_bits, leaves, refused

import tensorkit as tk


def test_a_number_outside_the_range_of_float16():
    got = tk.elementwise(np.array([0.5, 0], F16), 100000.0, "mul")
    assert_same_bits(got, np.array([49984, 0], F16))
    got = tk.elementwise(np.array([3], F16), 1e-8, "div", dtype=F32)
    assert_same_bits(got, np.array([3e8], F32))


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_a_float64_result_keeps_every_digit(dtype):
    ones = np.ones(1, dtype)
    assert tk.elementwise(ones, 0.1, "mul", dtype=F64).tolist() == [0.1]
    assert tk.gemm(ones, [[0.1]], out=np.empty(1)).tolist() == [0.1]


@each_call(lambda call: call.is_arithmetic and len(call.shapes) > 1)
@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_a_list_beside_halves_is_as_float32(call, half):
    function, halves, wide = call.at_size(5), call.operands(5, half), call.operands(5)
    for name, values in wide.items():
        got = leaves(function(**{**halves, name: values.tolist()}))
        # A list that meets no array in promotion, such as rotary's x, is float64.
        typed = values.astype(F64) if got[0].dtype == F64 else values
        want = leaves(function(**{**halves, name: typed}))
        assert_same_bits(got, [w.astype(g.dtype) for g, w in zip(got, want, strict=True)])


def test_integers_past_64_bits():
    assert tk.elementwise(np.ones(2, F32), [2**70, 0.5], "mul").tolist() == [2**70, 0.5]
    with refused(tk.ArgumentError, "^x1 .* too large for float64"):
        tk.elementwise(np.ones(1), 10**400, "mul")
