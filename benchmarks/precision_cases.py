"""Each `compute` on the matrix units. A CPU without them has no cases."""

import itertools
from collections.abc import Iterator
from functools import partial

import ml_dtypes
import torch
from attention_cases import SHAPES
from harness import Array, Call, Case, normal

import tensorkit as tk
from tensorkit._native import _tensorkit

ROWS = (1, 32, 256, 1024)
LAYERS = ((384, 1536), (2048, 2048), (4096, 4096))


def _runs_on(*isas: str) -> bool:
    return tk.runtime_info()["isa"] in isas


def _halves(x: Array) -> torch.Tensor:
    return torch.from_numpy(x).bfloat16()


def _dense(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> Call:
    return lambda: torch.nn.functional.linear(x, weights, bias).relu_()


def bfloat16_layers() -> Iterator[Case]:
    for (k, n), m in itertools.product(LAYERS, ROWS if _runs_on("amx", "avx512_bf16") else ()):
        operands = normal(m, k), normal(n, k), normal(n)
        x, weights, bias = (array.astype(ml_dtypes.bfloat16) for array in operands)
        ours = partial(tk.gemm, x, tk.prepack(weights, trans_b=True), bias, "relu")
        yield Case(f"{m} x {k}→{n}", ours, {"torch": _dense(*map(_halves, operands))}, 1e-2)


def split_layers(compute: str) -> Iterator[Case]:
    for (k, n), m in itertools.product(LAYERS, ROWS if _runs_on("amx") else ()):
        x, weights, bias = operands = normal(m, k), normal(n, k), normal(n)
        ours = partial(tk.gemm, x, tk.prepack(weights, trans_b=True, compute=compute), bias, "relu")
        yield Case(f"{m} x {k}→{n}", ours, {"torch": _dense(*map(torch.from_numpy, operands))})


def quantised_layers(compute: str) -> Iterator[Case]:
    """A prepacked matrix keeps the kernel that it was packed for."""
    formats = ("q8_0", "q4_0") if _runs_on("amx") else ()
    for format, (k, n) in itertools.product(formats, LAYERS):
        x, pack = normal(256, k), partial(tk.prepack, normal(k, n), format=format)
        _tensorkit.select_isa("avx512")
        on_vnni = partial(tk.gemm, x, pack())
        _tensorkit.select_isa("amx")
        ours = partial(tk.gemm, x, pack(compute=compute))
        yield Case(f"{format} 256 x {k}→{n}", ours, {"our VNNI kernel": on_vnni}, 2e-2)


def bfloat16_attention() -> Iterator[Case]:
    shapes = SHAPES if _runs_on("amx", "avx512_bf16") else ()
    for batch, heads, key_heads, queries, keys, d, causal in shapes:
        operands = normal(batch, heads, queries, d), *normal(2, batch, key_heads, keys, d)
        q, k, v = (array.astype(ml_dtypes.bfloat16) for array in operands)
        in_torch = partial(
            torch.nn.functional.scaled_dot_product_attention,
            _halves(operands[0]),
            _halves(operands[1]),
            _halves(operands[2]),
            is_causal=causal,
            enable_gqa=heads != key_heads,
        )
        yield Case(
            f"{batch}x{heads} heads on {key_heads}, {queries}x{keys}x{d}" + ", causal" * causal,
            partial(tk.attention, q, k, v, causal=causal, compute="bfloat16"),
            {"torch": in_torch},
            2e-2,
        )
