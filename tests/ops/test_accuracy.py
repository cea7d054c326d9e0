"""The manual's bounds: for activations on every half value and on samples, and for gemm."""

import accuracy
import numpy as np
import oracles
import pytest
from support import BF16, F16, F32, F64, assert_same_bits, each_float, each_wide_float, eps

import tensorkit as tk

SAMPLE_SIZES = {F32: 2**18, F64: 1000, F16: None, BF16: None}
# One rounding, after a float32 error of at most 8 ULP, which is 0.001 of float16's.
HALF_BOUND = 0.501

each_kind = pytest.mark.parametrize("kind", oracles.KINDS)


@each_kind
@each_float
def test_values(kind, dtype, isa):
    bound = HALF_BOUND if dtype.itemsize == 2 else 8 if kind in accuracy.GELUS else 4
    assert accuracy.worst_error(tk.activation, kind, dtype, SAMPLE_SIZES[dtype]) <= bound


@each_kind
@each_float
def test_slopes(kind, dtype, isa):
    error = accuracy.worst_error(accuracy.slope_of, kind, dtype, SAMPLE_SIZES[dtype], slope=True)
    assert error <= (HALF_BOUND if dtype.itemsize == 2 else 4)


@each_kind
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_a_half_result_is_the_float32_one_rounded(kind, dtype, isa):
    """This covers the infinities and every NaN, which the bounds cannot."""
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        got, want = tk.activation(x, kind), tk.activation(x.astype(F32), kind).astype(dtype)
        numbers = ~np.isnan(x)
        assert np.isnan(got[~numbers]).all()
    assert_same_bits(got[numbers], want[numbers])


def test_the_measure_sees_a_formula_that_cancels():
    def naive_elu(x, kind):
        return np.where(x > 0, x, np.exp(x) - 1)

    for dtype in (F32, F64):
        assert accuracy.worst_error(naive_elu, "elu", dtype, SAMPLE_SIZES[dtype]) > 1e6


@each_wide_float
@pytest.mark.parametrize("k", [1, 2, 7, 100, 1000])
@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (2, 3), (40, 70)])
def test_gemm_keeps_its_bound(dtype, k, shape, isa):
    """Equal terms tend to round the same way at every step, which is the worst case."""
    if np.finfo(np.longdouble).eps == eps(dtype):
        pytest.skip("needs a type wider than float64")
    draw = np.random.default_rng(k).uniform
    a, b = draw(1, 2, (shape[0], 1)).repeat(k, 1), draw(1, 2, (1, shape[1])).repeat(k, 0)
    operands = [x.astype(dtype) for x in (a, b, draw(-9, 9, shape), draw(-9, 9, shape[1]))]
    a, b, c, bias = (x.astype(np.longdouble) for x in operands)
    got = tk.gemm(*operands[:2], operands[3], alpha=0.3, beta=0.7, out=operands[2])
    size = 0.3 * (a @ b) + 0.7 * abs(c) + abs(bias)
    assert (abs(got - (0.3 * (a @ b) + 0.7 * c + bias)) <= (k / 2 + 3) * eps(dtype) * size).all()
