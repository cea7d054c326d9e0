"""Pointwise functions of tiny values, and with scales and parameters outside float32's range."""

import ctypes
import platform

import numpy as np
import oracles
import pytest
from support import F32, assert_close, each_wide_float, linux_only

import tensorkit as tk

# The flag is raised by any result that is subnormal and inexact, which is what makes a CPU slow.
UNDERFLOW = {"x86_64": 0x10, "aarch64": 0x08}.get(platform.machine())


def underflows(call):
    if UNDERFLOW is None:
        pytest.skip("the value of FE_UNDERFLOW is not known for this CPU")
    library = ctypes.CDLL(None)
    library.feclearexcept(UNDERFLOW)
    call()
    return bool(library.fetestexcept(UNDERFLOW))


@linux_only
def test_an_underflow_is_seen():
    x = np.full(64, 1e-20, F32)
    assert underflows(lambda: tk.elementwise(x, x, "mul"))


@linux_only
@each_wide_float
@pytest.mark.parametrize("kind", oracles.KINDS)
def test_tiny_arguments_make_no_subnormal(isa, dtype, kind):
    # Without a fused multiply-add, each product is rounded on its own.
    if isa == "portable":
        pytest.skip("needs a fused multiply-add")
    sizes = np.geomspace(np.finfo(dtype).tiny * 1024, 1e-3, 300).astype(dtype)
    x = np.concatenate([sizes, -sizes])
    ones = np.ones_like(x)
    assert not underflows(lambda: tk.activation(x, kind))
    assert not underflows(lambda: tk.activation_backward(ones, kind, x=x))
    assert not underflows(lambda: tk.softmax(x.reshape(-1, 2)))


@pytest.mark.parametrize("kind", ["elu", "leaky_relu"])
@pytest.mark.parametrize("parameter", [1e300, -1e300, 1e40, 1e-60])
def test_a_parameter_that_float32_cannot_hold(isa, kind, parameter):
    x = np.array([0, -1e-30, -1e-10, -1, -1e38, 2, np.nan], F32)
    wide = oracles.wide(x)
    with np.errstate(over="ignore"):
        want = np.where(x > 0, x, parameter * (np.expm1(wide) if kind == "elu" else wide))
    assert_close(tk.activation(x, (kind, parameter)), want)
    assert_close(
        tk.gemm(x[:, None], np.ones((1, 1), F32), activation=(kind, parameter))[:, 0], want
    )
    dy = np.array([0, 1e-30], F32)
    slopes = tk.activation_backward(dy, (kind, parameter), x=np.zeros(2, F32))
    assert_close(slopes, parameter * oracles.wide(dy))


@pytest.mark.parametrize("scale", [1e300, 1e45, 1e-50])
def test_a_scale_that_float32_cannot_hold(isa, scale):
    x, zeros = np.array([0, 1e-30, -1e30], F32), np.zeros(3, F32)
    with np.errstate(over="ignore"):
        want = scale * oracles.wide(x)
    assert_close(tk.activation(x, None, alpha=scale), want)
    assert_close(tk.activation(zeros, None, beta=scale, out=x.copy()), want)
    assert_close(tk.elementwise(x, zeros, "add", alpha0=scale), want)
    assert_close(tk.elementwise(zeros, x, "add", alpha1=scale), want)
