"""Pickles that a release wrote must open in every later one. Never rewrite the files in data/."""

import pickle

import numpy as np
import oracles
import pytest
from support import BF16, F16, F32, F64, TESTS, assert_close, assert_same_bits, sixteenths

import tensorkit as tk

MATRIX = sixteenths(5, 19) - 0.5
EDGES = np.array([[0, 3, 1, 1, 2, 0, 3], [2, 0, 2, 1, 0, 2, 0]])
# pseudo, kernel_size, is_open_spline and degree.
GRAPHS = {
    "mean": (sixteenths(7, 2).astype(F32), [3, 4], [True, False], 1),
    "add": (sixteenths(7, 1).astype(F16), [5], [False], 3),
    "max": (sixteenths(7, 3), [3, 2, 4], [True, False, True], 2),
}


def opened(name, version=1):
    return pickle.loads((TESTS / "data" / f"format_{version}" / f"{name}.pickle").read_bytes())


def test_dims():
    assert opened("dims") == tk.Dims((5, 3, 2), (1, 8, 2**40))


@pytest.mark.parametrize("dtype", [F32, F64, F16, BF16], ids=str)
def test_prepacked_matrices(isa, dtype):
    packed, a = opened(f"prepacked_{dtype}"), sixteenths(3, 5).astype(F32)
    assert_same_bits(packed.to_numpy(), MATRIX.astype(dtype))
    np.testing.assert_array_equal(tk.gemm(a, packed), a @ MATRIX)


@pytest.mark.parametrize("aggr", GRAPHS)
def test_graphs(isa, aggr):
    spline = GRAPHS[aggr]
    x, weight = sixteenths(4, 2).astype(F32), sixteenths(np.prod(spline[1]), 2, 3).astype(F32)
    got = tk.spline_conv((x, None), opened(f"graph_{aggr}"), weight)
    messages = oracles.messages(x, EDGES[0], weight, *oracles.spline_basis(*spline))
    assert_close(got, oracles.aggregate(messages, EDGES[1], 3, aggr))
    rebuilt = tk.SplineGraph(EDGES, *spline, num_nodes=(4, 3), aggr=aggr)
    assert_same_bits(got, tk.spline_conv((x, None), rebuilt, weight))


def test_a_pack_enumerator_keeps_its_place():
    walk = opened("pack_enumerator")
    assert (walk.inp_num(), walk.inp_element(), walk.out_element()) == (2, 1, 7)
    assert list(walk) == list(tk.PackEnumerator((2, 3), (2, 4, 3), 1))


def test_convolution_gradients():
    grads = opened("spline_conv_grads")
    assert type(grads) is tk.SplineConvGrads
    assert (grads.x[1], grads.root_weight, grads.pseudo) == (None, None, None)
    want = sixteenths(4, 2).astype(F32), sixteenths(3, 2, 3), sixteenths(3).astype(F16)
    assert_same_bits(grads, want)


@pytest.mark.parametrize("format", ["q8_0", "q5_0", "q4_0", "q6_k", "q4_k"])
def test_quantised_matrices(isa, format):
    """Each holds 300 x 3 weights. The gguf package read the expected ones from its blocks."""
    packed = opened(format, 2)
    want = np.load(TESTS / "data" / "format_2" / f"{format}.npy")
    assert (packed.format, packed.compute) == (format, "float32" if format == "q5_0" else "int8")
    assert_same_bits(packed.to_numpy(), want)
    np.testing.assert_allclose(tk.gemm(np.eye(300, dtype=F32), packed), want, atol=1e-6)


def assert_holds(packed, name, atol=1e-6):
    want = np.load(TESTS / "data" / "format_3" / f"{name}.npy")
    assert_same_bits(packed.to_numpy(), want)
    experts = np.arange(len(want))[:, None] if want.ndim == 3 else None
    got = tk.gemm(np.eye(want.shape[-2], dtype=F32), packed, experts=experts)
    np.testing.assert_allclose(got, want, atol=atol)


@pytest.mark.parametrize(
    "format", ["q4_1", "q5_1", "q2_k", "q3_k", "q5_k", "iq4_nl", "iq4_xs", "mxfp4"]
)
def test_the_formats_of_version_3(isa, format):
    """As in version 2, the gguf package read the expected weights from their blocks."""
    packed = opened(format, 3)
    assert (packed.format, packed.compute) == (format, "float32" if format == "q5_1" else "int8")
    assert_holds(packed, format)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "format", "compute"),
    [
        ("stack_q4_0", (3, 40, 2), F32, "q4_0", "int8"),
        ("stack_float16", (3, 5, 2), F16, None, None),
        ("q8_0_in_bfloat16", (40, 2), F32, "q8_0", "bfloat16"),
        *[
            (f"float32_in_{compute}", (5, 2), F32, None, compute)
            for compute in ("float32", "bfloat16x6", "bfloat16x3", "bfloat16")
        ],
    ],
)
def test_stacks_and_precisions(isa, name, shape, dtype, format, compute):
    packed = opened(name, 3)
    assert (packed.shape, packed.dtype) == (shape, dtype)
    assert (packed.format, packed.compute) == (format, compute)
    assert_holds(packed, name, atol=2**-6 if compute == "bfloat16" else 1e-6)
