"""activation with a gate."""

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
    each_wide_float,
    on_any_thread_count,
    random,
    refused,
)

import tensorkit as tk


@each_wide_float
@pytest.mark.parametrize("kind", oracles.KINDS)
def test_it_is_the_activation_times_the_gate(isa, dtype, kind):
    x, gate = np.split(random((150, 2 * 1001), dtype, scale=3), 2, axis=1)
    got = on_any_thread_count(lambda: tk.activation(x, kind, gate=gate))
    assert_same_bits(got, tk.activation(x, kind) * gate)
    assert_same_bits(tk.activation(x[-1], kind, gate=gate[-1]), got[-1])
    assert_same_bits(tk.activation(x, kind, gate=gate, out=gate), got)


@given(st.data(), shapes(), st.sampled_from([1.0, -0.5]), st.sampled_from([0.0, 1.0, 2.0]))
def test_drawn_arrays(isa, data, shape, alpha, beta):
    x, gate, before = (random(shape, data.draw(float_types), seed) for seed in range(3))
    moved, moved_gate, out = (data.draw(layouts)(array) for array in (x, gate, before))
    got = taken(tk.activation(moved, "silu", gate=moved_gate, alpha=alpha, beta=beta, out=out))
    new, old = alpha * oracles.activation(x, "silu") * wide(gate), beta * wide(before)
    assert_close(
        got, new + old, abs(new) + abs(old), arithmetic_type(x.dtype, gate.dtype, got.dtype)
    )


def test_the_gate_is_promoted():
    x = random(3, F16)
    assert [tk.activation(x, "silu", gate=random(3, t)).dtype for t in (F16, F32, F64)] == [
        F16,
        F32,
        F64,
    ]


@pytest.mark.parametrize(
    ("gate", "error", "message"),
    [
        (random(3), tk.ShapeError, r"^gate .*\(2, 3\).*\(3,\)"),
        (random((1, 3)), tk.ShapeError, "^gate "),
        (2.0, tk.ShapeError, "^gate "),
        (np.ones((2, 3), int), tk.DTypeError, "^gate "),
    ],
)
def test_errors(gate, error, message):
    out = random((2, 3), seed=1)
    with refused(error, message, out):
        tk.activation(random((2, 3)), "silu", gate=gate, out=out)
