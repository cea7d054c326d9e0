"""quantize and dequantize, against the gguf package and llama.cpp's errors."""

import ctypes

import numpy as np
import pytest
from blocks import BLOCKS, each_format, random_blocks, reference_weights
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
LIMITS = {"q8_0": 128, "q5_0": 16, "q4_0": 8, "q6_k": 4096, "q4_k": 63}


def sample(name):
    return SAMPLES[name](np.random.default_rng(0), (64, 1024)).astype(F32)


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


@pytest.mark.parametrize("format", ["q8_0", "q5_0", "q4_0"])
@pytest.mark.parametrize("name", SAMPLES)
def test_the_error_is_at_most_that_of_the_gguf_package(format, name):
    gguf, x = pytest.importorskip("gguf"), sample(name)
    theirs = gguf.quantize(x, gguf.GGMLQuantizationType[format.upper()])
    assert rms_error(x, tk.quantize(x, format), format) <= rms_error(x, theirs, format)


@pytest.mark.parametrize("format", ["q6_k", "q4_k"])
@pytest.mark.parametrize("name", SAMPLES)
def test_the_error_is_near_that_of_llama_cpp(format, name):
    library = pytest.importorskip("llama_cpp").llama_cpp._lib
    x = sample(name)
    ours = tk.quantize(x, format)
    theirs = np.empty_like(ours)
    quantize = getattr(library, f"quantize_row_{format[:-1]}K_ref")
    quantize(
        ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(theirs.ctypes.data), ctypes.c_int64(x.size)
    )
    assert rms_error(x, ours, format) <= 1.02 * rms_error(x, theirs, format)


@pytest.mark.parametrize(("format", "of_llama_cpp"), [("q6_k", 0.0177), ("q4_k", 0.0713)])
def test_the_error_on_normal_values_is_within_the_recorded_one(format, of_llama_cpp):
    x = sample("normal")
    assert rms_error(x, tk.quantize(x, format), format) <= of_llama_cpp * x.std()


@each_format
def test_the_bytes_depend_on_neither_threads_nor_instruction_set(isa, format):
    x = random((67, 768))
    got = on_any_thread_count(lambda: tk.quantize(x, format))
    assert_same_bits(tk.quantize(x[5], format), got[5])
    _tensorkit.select_isa("portable")
    assert_same_bits(got, tk.quantize(x, format))


@each_format
@each_float
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_type_and_layout_of_x(format, dtype, layout):
    x = LAYOUTS[layout](random((2, 3, 256), dtype))
    assert_same_bits(tk.quantize(x, format), tk.quantize(np.array(x, F32, order="C"), format))


@each_format
@pytest.mark.parametrize("value", [0, 1e-38, -1e-38, 1e-45, 1e-20, 1e-12])
def test_blocks_too_small_for_a_scale_become_zeros(isa, format, value):
    x = np.full(256, value, F32)
    assert not tk.dequantize(tk.quantize(x, format), format).any()


@each_format
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_values_survive(format, sign):
    x = np.zeros(256, F32)
    x[7] = sign * 65504 * LIMITS[format]
    np.testing.assert_allclose(
        tk.dequantize(tk.quantize(x, format), format), x, atol=2e-3 * abs(x[7])
    )


@each_format
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e9, -1e9, 1e300])
def test_a_value_out_of_range_is_refused_with_its_position(format, value):
    x = np.zeros((300, 512))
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


def test_an_unknown_format_is_refused():
    with refused(tk.ArgumentError, "format must be one of q8_0, q5_0, q4_0, q6_k, q4_k"):
        tk.quantize(np.ones(32), "q3_k")


@each_format
def test_a_block_has_the_size_that_gguf_gives_it(format):
    gguf = pytest.importorskip("gguf")
    assert BLOCKS[format] == gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
