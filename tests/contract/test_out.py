"""What every function promises about `out`, `beta` and `dtype`."""

import numpy as np
import pytest
from calls import each_call, each_call_with, uniform
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS, float_types, read_only, taken
from numpy.lib.stride_tricks import as_strided
from support import F16, F32, F64, assert_same_bits, each_float, random, refused

import tensorkit as tk


@each_call_with("out")
@each_float
def test_out_of_any_layout_is_written_and_not_read(isa, call, dtype):
    function = call.ready(19, dtype)
    want = function(dtype=dtype) if call.takes("dtype") else function()
    for layout in LAYOUTS.values():
        out = layout(np.full_like(want, np.nan))
        assert function(out=out) is out
        assert_same_bits(taken(out), want)


@st.composite
def views_of(draw, memory, shape):
    """Somewhere in `memory`, often at its start, so that exact aliases are common."""
    step = draw(st.sampled_from([1, 1, 1, -1, 2]))
    start = draw(st.sampled_from([0, 0, 0, 1, shape[-1], 7 * shape[-1] + 3]))
    flat = memory[start:][:: abs(step)][: np.prod(shape)][:: np.sign(step)]
    return flat.reshape(shape, order=draw(st.sampled_from("CCF")))


@each_call_with("out")
@settings(max_examples=25)
@given(st.data(), st.sampled_from([3, 17, 140]), float_types)
def test_out_may_overlap_the_inputs_in_any_way(isa, call, data, n, dtype):
    memory = uniform(25 * n * n + 8 * n, dtype)
    shapes = {name: values.shape for name, values in call.operands(n).items()}
    views = {name: data.draw(views_of(memory, shape)) for name, shape in shapes.items()}
    function = call.at_size(n)
    copies = {name: view.copy() for name, view in views.items()}
    out = data.draw(views_of(memory, function(**copies).shape))
    options = {"beta": data.draw(st.sampled_from([0.0, 0.5]))} if call.takes("beta") else {}
    want = function(**copies, **options, out=out.copy())
    assert_same_bits(function(**views, **options, out=out), want)


@each_call(lambda call: call.takes("out") and call.takes("dtype"))
@pytest.mark.parametrize(("source", "target"), [(F32, F16), (F16, F64), (F32, F32.newbyteorder())])
def test_out_may_be_the_memory_of_an_input_in_another_type(isa, call, source, target):
    function, operands = call.at_size(70), call.operands(70, source)
    want = function(**operands, out=np.empty(function(**operands).shape, target))
    for name, values in operands.items():
        memory = np.zeros(max(values.nbytes, want.nbytes), np.uint8)
        alias, out = (np.ndarray(a.shape, a.dtype, memory) for a in (values, want))
        alias[...] = values
        assert_same_bits(function(**{**operands, name: alias}, out=out), want)


def test_one_array_may_be_every_argument(isa):
    for length in (5, 20_000, 140_000):
        x = random(length)
        want = tk.layer_norm(x, x, x)
        assert_same_bits(tk.layer_norm(x, x, x, out=x), want)
        want = tk.elementwise(x, x, "mul", beta=2, out=x.copy())
        assert_same_bits(tk.elementwise(x, x, "mul", beta=2, out=x), want)


@each_call_with("out")
def test_a_bad_out_is_refused(call):
    function = call.ready(4)
    out = random(function().shape)
    rest = (0,) * (out.ndim - 1)
    for bad, error, message in [
        (out[1:], tk.ShapeError, r"^out .*shape \(4.*got shape \(3"),
        (out[None], tk.ShapeError, "^out "),
        (read_only(out), tk.ArgumentError, "^out .*read-only"),
        (as_strided(out, strides=(0, *out.strides[1:])), tk.ArgumentError, "^out .*itself"),
        (as_strided(out, strides=(2, *out.strides[1:])), tk.ArgumentError, "^out .*itself"),
        (as_strided(out, strides=(*rest, 1)), tk.ArgumentError, "^out .*itself"),
        (out.tolist(), tk.ArgumentError, "^out .*list"),
        (out.view(np.int32), tk.DTypeError, "out .*int32"),
        (np.ma.array(out), tk.DTypeError, "^out .*masked"),
    ]:
        with refused(error, message, out):
            function(out=bad)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 40)), min_size=1, max_size=3))
@settings(max_examples=300)
def test_out_is_refused_exactly_when_it_overlaps_itself(axes):
    shape, strides = zip(*axes, strict=True)
    out, x = np.ndarray(shape, F16, bytearray(400), strides=strides), random(shape, F16)
    starts = np.sort([np.dot(at, strides) for at in np.ndindex(shape)])
    if (np.diff(starts) < out.itemsize).any():
        with refused(tk.ArgumentError, "itself", out):
            tk.activation(x, None, out=out)
    else:
        assert_same_bits(tk.activation(x, None, out=out), x)


@each_call_with("out")
def test_a_subclass_is_written_and_returned(call, tmp_path):
    want = call.ready(4)()
    out = np.memmap(tmp_path / "out", want.dtype, "w+", shape=want.shape)
    assert call.ready(4)(out=out) is out
    assert_same_bits(out, want)


@each_call_with("beta")
def test_beta_needs_out(call):
    with refused(tk.ArgumentError, "beta.*out"):
        call.ready(4)(beta=1)


@each_call(lambda call: call.takes("out") and call.takes("dtype"))
def test_dtype_and_out_must_agree(call):
    out = call.ready(4)(dtype=F16)
    assert call.ready(4)(out=out, dtype="float16") is out
    with refused(tk.DTypeError, "dtype float32 and out of float16", out):
        call.ready(4)(out=out, dtype=F32)
