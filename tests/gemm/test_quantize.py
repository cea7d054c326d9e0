"""quantize and dequantize, against the gguf package and llama.cpp's errors."""

import ctypes
import enum

import numpy as np
import pytest
from blocks import BLOCKS, each_format, has_mins, random_blocks, reference_weights
from layouts import LAYOUTS
from support import F32, F64, assert_same_bits, each_float, on_any_thread_count, random, refused

import tensorkit as tk
from tensorkit._native import _tensorkit

SAMPLES = {
    "normal": lambda rng, shape: rng.standard_normal(shape) * 0.02,
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "positive": lambda rng, shape: rng.uniform(1, 2, shape),
    "negative": lambda rng, shape: -rng.exponential(1, shape),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.1),
    "small": lambda rng, shape: rng.standard_normal(shape) * 3e-4,
}
# The largest size that a weight of either sign may have.
LIMITS = {
    **{"q8_0": 128, "q5_0": 16, "q4_0": 8, "q4_1": 1, "q5_1": 1, "iq4_nl": 127, "iq4_xs": 4064},
    **{"q6_k": 4096, "q5_k": 63, "q4_k": 63, "q3_k": 128, "q2_k": 15},
}
LIMITS = {format: 65504 * times for format, times in LIMITS.items()} | {"mxfp4": 12 * 2.0**124}
# llama.cpp's RMS error on the normal sample, for the formats that the gguf package cannot write.
RECORDED_ERRORS = {
    **{"q6_k": 0.0177, "q5_k": 0.0361, "q4_k": 0.0713, "q3_k": 0.1509, "q2_k": 0.2962},
    **{"iq4_nl": 0.0761, "iq4_xs": 0.0767},
}


def sample(name):
    return SAMPLES[name](np.random.default_rng(0), (64, 1024)).astype(F32)


def rounded(x, format):
    return tk.dequantize(tk.quantize(x, format), format)


def rms_error(x, blocks, format):
    return np.sqrt(np.mean(np.square(reference_weights(blocks, format) - x, dtype=F64)))


@each_format
@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 3, 7), (70, 1), (0, 2), (2, 0)])
def test_any_bytes_give_the_values_of_the_gguf_package(isa, format, shape):
    blocks = random_blocks(shape, format, finite=False)
    got = tk.dequantize(blocks, format.upper())
    np.testing.assert_array_equal(got, reference_weights(blocks, format), strict=True)


@each_format
@each_float
def test_dequantize_rounds_once_into_any_out(format, dtype):
    blocks = random_blocks((3, 4, 2), format)
    want = reference_weights(blocks, format).astype(dtype)
    assert_same_bits(tk.dequantize(blocks, format, dtype=dtype), want)
    for layout in ("transposed", "sliced", "byte_swapped"):
        out = LAYOUTS[layout](np.zeros_like(want))
        assert tk.dequantize(LAYOUTS[layout](blocks), format, out=out) is out
        np.testing.assert_array_equal(out.astype(dtype), want)


def test_out_may_hold_the_blocks():
    out = np.zeros((40, 64), F32)
    blocks = out.view(np.uint8)[:, :36]
    blocks[:] = random_blocks((40, 2), "q4_0")
    want = tk.dequantize(blocks, "q4_0")
    assert_same_bits(tk.dequantize(blocks, "q4_0", out=out), want)


@pytest.mark.parametrize("format", [name for name in BLOCKS if name not in RECORDED_ERRORS])
@pytest.mark.parametrize("name", SAMPLES)
def test_the_error_is_at_most_that_of_the_gguf_package(format, name):
    gguf, x = pytest.importorskip("gguf"), sample(name)
    theirs = gguf.quantize(x, gguf.GGMLQuantizationType[format.upper()])
    assert rms_error(x, tk.quantize(x, format), format) <= rms_error(x, theirs, format)


@pytest.mark.parametrize("format", RECORDED_ERRORS)
@pytest.mark.parametrize("name", SAMPLES)
def test_the_error_is_at_most_that_of_llama_cpp(format, name):
    library = pytest.importorskip("llama_cpp").llama_cpp._lib
    kind, x = pytest.importorskip("gguf").GGMLQuantizationType[format.upper()], sample(name)
    ours = tk.quantize(x, format)
    theirs = np.empty_like(ours)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (x, theirs))
    library.ggml_quantize_chunk(int(kind), *pointers, *map(ctypes.c_int64, (0, *x.shape)), None)
    assert rms_error(x, ours, format) <= rms_error(x, theirs, format)


@pytest.mark.parametrize(("format", "of_llama_cpp"), RECORDED_ERRORS.items())
def test_the_error_on_normal_values_is_within_the_recorded_one(format, of_llama_cpp):
    x = sample("normal")
    assert rms_error(x, tk.quantize(x, format), format) <= of_llama_cpp * x.std()


@each_format
def test_the_bytes_depend_on_neither_threads_nor_instruction_set(isa, format):
    x = random((67, 256))
    x[::3], x[1], x[4] = rounded(x[::3], format), x[1] * 1e-5, -abs(x[4]).round()
    got = on_any_thread_count(lambda: tk.quantize(x, format))
    for row in range(7):
        assert_same_bits(tk.quantize(x[row], format), got[row])
    _tensorkit.select_isa("portable")
    assert_same_bits(got, tk.quantize(x, format))


@each_format
@each_float
def test_any_type_and_layout_of_x(format, dtype):
    for layout in LAYOUTS.values():
        x = layout(random((2, 3, 256), dtype))
        assert_same_bits(tk.quantize(x, format), tk.quantize(np.array(x, F32, order="C"), format))


@each_format
def test_blocks_too_small_for_a_scale_become_zeros(isa, format):
    values = [0, 1e-45, -1e-45] + [1e-38, -1e-38, 1e-20, 1e-12] * (format != "mxfp4")
    assert not rounded(np.outer(values, np.ones(256)), format).any()


@each_format
def test_tiny_weights_are_never_further_off_than_zeros_are(isa, format):
    shapes = np.stack([-np.eye(1, 256)[0], np.eye(1, 256)[0], np.ones(256), random(256)])
    sizes = [3e-6, *10 ** np.arange(-9, -2.9, 0.25)]
    x = np.multiply.outer(sizes, shapes).astype(F32)
    assert (np.linalg.norm(rounded(x, format) - x, axis=-1) <= np.linalg.norm(x, axis=-1)).all()


@each_format
def test_weights_that_need_a_subnormal_scale_are_kept(format):
    for value in (1e-4, -1e-4, 2e-4):
        x = np.full(256, value, F32)
        np.testing.assert_allclose(rounded(x, format), x, rtol=0.15 if format == "mxfp4" else 0.03)
    lone = -1e-5 * np.eye(1, 256, dtype=F32)[0]
    np.testing.assert_allclose(rounded(lone, format), lone, atol=2e-6)


@each_format
def test_weights_of_one_sign_fare_as_their_negation_does(format):
    x = np.linspace(1, 2, 256, dtype=F32)
    error, negated = (rms_error(y, tk.quantize(y, format), format) for y in (x, -x))
    assert error == pytest.approx(negated, rel=0.02)
    if has_mins(format):
        assert error < (0.03 if format == "q2_k" else 0.003)


def test_q8_0_holds_any_bytes_exactly():
    x = np.zeros((256, 32), F32)
    x[:, 0], x[:, 1] = np.arange(-128, 128), -np.arange(-128, 128).clip(-127)
    assert_same_bits(rounded(x, "q8_0") + 0, x + 0)


@each_format
def test_small_integers_are_exact(format):
    levels = [-127, -35, 1, 13] if format.startswith("iq4") else [-2, -1, 0, 1]
    x = np.random.default_rng(0).choice(levels, (9, 256)).astype(F32)
    np.testing.assert_array_equal(rounded(x, format), x)


@each_format
@pytest.mark.parametrize("name", SAMPLES)
def test_quantising_again_changes_nothing(format, name):
    once = rounded(sample(name)[:16], format)
    np.testing.assert_array_equal(rounded(once, format), once)


@pytest.mark.parametrize("format", [name for name in BLOCKS if name not in RECORDED_ERRORS])
def test_the_weights_of_another_quantiser_are_kept(format):
    gguf = pytest.importorskip("gguf")
    blocks = gguf.quantize(sample("normal"), gguf.GGMLQuantizationType[format.upper()])
    weights = tk.dequantize(blocks, format)
    np.testing.assert_array_equal(rounded(weights, format), weights)


def test_mxfp4_holds_its_weights_at_every_scale(isa):
    blocks = random_blocks((253, 1), "mxfp4")
    blocks[:, 0] = range(253)
    weights = tk.dequantize(blocks, "mxfp4")
    np.testing.assert_array_equal(rounded(weights, "mxfp4"), weights)


@each_format
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_values_survive(format, sign):
    x = np.zeros(256, F32)
    x[7] = sign * LIMITS[format]
    share = 1e-2 if format.startswith("iq4") else 2e-3  # their level nearest to zero is 1 in 127
    np.testing.assert_allclose(rounded(x, format), x, atol=share * abs(x[7]))


@each_format
def test_a_value_out_of_range_is_refused_with_its_position(format):
    x = np.zeros((300, 512))
    for value in (np.nan, np.inf, -np.inf, 31 * LIMITS[format], -1.01 * LIMITS[format], 1e300):
        x[299, 17] = value
        with refused(tk.ArgumentError, r"x must be finite and within .* at \(299, 17\)"):
            tk.quantize(x, format)
        with refused(tk.ArgumentError, r"b must be finite and within .* at \(299, 17\)"):
            tk.prepack(x, trans_b=True, format=format)


@each_format
def test_partial_blocks_are_refused(format):
    weights, size = BLOCKS[format]
    for x in (np.ones((2, weights + 1)), 1.0):
        with refused(tk.ShapeError, f"block size {weights}"):
            tk.quantize(x, format)
    for function in (tk.dequantize, tk.prepack_blocks):
        with refused(tk.ShapeError, f"blocks of {size} bytes"):
            function(np.zeros((2, size + 1), np.uint8), format)
        with refused(tk.DTypeError, "blocks must be uint8"):
            function(np.zeros((2, size), np.int8), format)


@pytest.mark.parametrize("format", ["iq2_xs", 8, enum.IntEnum("Kind", ["IQ2_XS"]).IQ2_XS])
def test_an_unknown_format_is_refused(format):
    with refused(tk.ArgumentError, "format must be one of q8_0, q5_0, .*, mxfp4, got"):
        tk.quantize(np.ones(32), format)


@each_format
def test_a_member_of_the_enum_of_gguf_is_a_format(format):
    kind, x = pytest.importorskip("gguf").GGMLQuantizationType[format.upper()], random((2, 256))
    blocks = tk.quantize(x, kind)
    assert_same_bits(blocks, tk.quantize(x, format))
    assert_same_bits(tk.dequantize(blocks, kind), tk.dequantize(blocks, format))
    assert tk.prepack(x, format=kind).format == tk.prepack_blocks(blocks, kind).format == format


@each_format
def test_a_block_has_the_size_that_gguf_gives_it(format):
    gguf = pytest.importorskip("gguf")
    assert BLOCKS[format] == gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
