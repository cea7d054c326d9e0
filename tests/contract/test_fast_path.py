"""Plain arguments skip Python's diagnosis, and get what it would give."""

import itertools
import sys

import numpy as np
import pytest
from calls import CALLS
from support import FLOATS, assert_same_bits, leaves, promoted, random

import tensorkit as tk

# The functions that a model calls for each token.
FAST = {
    tk.activation, tk.activation_backward, tk.attention, tk.elementwise, tk.gemm, tk.layer_norm,
    tk.rms_norm, tk.rotary, tk.softmax, tk.softmax_backward, tk.top_k, tk.transpose,
}  # fmt: skip
FAST_CALLS = {name: call for name, call in CALLS.items() if call.function in FAST}
each_fast_call = pytest.mark.parametrize("call", FAST_CALLS.values(), ids=FAST_CALLS)


def traced(function, **arguments):
    """The result, and whether any array went through the checks in Python."""
    modules = set()
    sys.setprofile(lambda frame, event, _: modules.add(frame.f_globals["__name__"]))
    try:
        result = function(**arguments)
    finally:
        sys.setprofile(None)
    return result, "tensorkit._args.arrays" in modules


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def test_every_fast_function_is_called():
    assert {call.function for call in FAST_CALLS.values()} == FAST


@each_fast_call
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_plain_arrays_are_not_diagnosed(call, dtype):
    function, operands = call.at_size(5), call.operands(5, dtype)
    result, was_diagnosed = traced(function, **operands)
    assert not was_diagnosed
    if call.takes("out") and call.is_arithmetic:
        out = np.zeros_like(result)
        again, was_diagnosed = traced(function, **operands, out=out)
        assert again is out
        assert not was_diagnosed
        assert_same_bits(out, result)


@each_fast_call
def test_any_one_odd_array_is_diagnosed_to_the_same_result(call):
    function, operands = call.at_size(5), call.operands(5)
    for name, array in operands.items():
        result, was_diagnosed = traced(function, **operands | {name: swapped(array)})
        assert was_diagnosed, name
        for found, wanted in zip(leaves(result), leaves(function(**operands)), strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FLOATS, FLOATS)), ids=str)
def test_every_mix_of_types_is_plain(first, second):
    a, b = random((3, 3), first), random((3, 3), second)
    for function, arguments, dtype in [
        (tk.gemm, {"a": a, "b": b}, promoted(first, second)),
        (tk.gemm, {"a": a, "b": a, "bias": b[0]}, first),
        (tk.gemm, {"a": a, "b": a, "out": b.copy()}, second),
        (tk.elementwise, {"x0": a[0], "x1": b, "op": "add"}, promoted(first, second)),
        (tk.attention, {"q": a, "k": a, "v": b}, promoted(first, second)),
    ]:
        result, was_diagnosed = traced(function, **arguments)
        assert (result.dtype, was_diagnosed) == (dtype, False)
