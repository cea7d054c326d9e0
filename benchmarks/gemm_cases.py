"""Plain products, dense layers, half weights and small calls."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from harness import Call, Case, normal
from peers import ORT, TORCH_ACTIVATIONS, ort_chain

import tensorkit as tk


def plain_case(
    m: int,
    n: int,
    k: int,
    dtype: Any,
    trans_b: bool = False,
    batch: tuple[int, ...] = (),
    trans_a: bool = False,
) -> Case:
    a = normal(k, m, dtype=dtype).T if trans_a else normal(*batch, m, k, dtype=dtype)
    b = normal(n, k, dtype=dtype).T if trans_b else normal(*batch, k, n, dtype=dtype)
    return Case(
        f"{a.dtype} {'x'.join(map(str, (*batch, m, n, k)))}"
        + ", a transposed" * trans_a
        + ", b transposed" * trans_b,
        partial(tk.gemm, a, b),
        {
            "NumPy": partial(np.matmul, a, b),
            "torch": partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b)),
        },
        flops=2 * a.size * n * a.itemsize / 4,
        bytes_moved=a.nbytes + b.nbytes + a.nbytes // k * n,
    )


def plain() -> Iterator[Case]:
    for dtype in (np.float32, np.float64):
        for side in (64, 96, 128, 256, 257, 512, 1024, 1200, 2048):
            yield plain_case(side, side, side, dtype)
        yield plain_case(4096, 64, 256, dtype)
        yield plain_case(64, 1024, 1536, dtype)
        yield plain_case(50, 900, 2000, dtype)
        yield plain_case(1, 2048, 2048, dtype)
        yield plain_case(1, 2048, 2048, dtype, trans_b=True)
        yield plain_case(128, 128, 32, dtype, batch=(96,))


def awkward() -> Iterator[Case]:
    """Thin, tiny and odd products, where the register tile fits worst."""
    for shape in (
        (33, 35, 37),
        (700, 1300, 900),
        (3000, 40, 300),
        (3000, 300, 40),
        (3000, 10, 784),
        (100_000, 3, 3),
        (2, 2048, 2048),
        (8, 8, 100_000),
        (1, 100_000, 10),
        (1000, 1000, 1),
        (1, 1, 1_000_000),
        (2, 2, 1_000_000),
    ):
        yield plain_case(*shape, np.float32)
    yield plain_case(1, 1, 64, np.float32, batch=(2000,))
    yield plain_case(16, 16, 16, np.float32, batch=(2000,))
    for shape in ((1, 1, 3), (1, 1, 1), (2, 2, 2), (4, 4, 4), (8, 8, 8)):
        yield plain_case(*shape, np.float32, batch=(200_000,))
    yield plain_case(2048, 16, 1000, np.float32, trans_a=True)


def layer_case(m: int, k: int, n: int, activation: str | None) -> Case:
    x, weight, bias = normal(m, k), normal(n, k) / np.float32(k**0.5), normal(n)
    tensors, finish = list(map(torch.from_numpy, (x, weight, bias))), TORCH_ACTIVATIONS[activation]
    last = [activation.capitalize()] if activation else []
    return Case(
        f"{m} x {k}→{n} {activation or ''}".strip(),
        partial(tk.gemm, x, tk.prepack(weight, trans_b=True), bias, activation),
        {
            ORT: ort_chain(x, ("MatMul", [weight.T]), ("Add", [bias]), *last),
            "torch": lambda: finish(torch.nn.functional.linear(*tensors)),
        },
        flops=2 * m * n * k,
        bytes_moved=weight.nbytes + 4 * m * (k + n),
    )


def layers() -> Iterator[Case]:
    for k, n, activation in ((384, 1536, "gelu"), (1536, 384, None), (768, 768, "tanh")):
        for m in (1, 4, 16, 128, 1024):
            yield layer_case(m, k, n, activation)
    yield layer_case(50_000, 32, 64, "sigmoid")


def half_case(m: int, k: int, n: int, half: Any) -> Case:
    x, weight = normal(m, k), normal(n, k, dtype=half).astype(np.float32)
    wide = [torch.from_numpy(x), torch.from_numpy(weight)]
    narrow = [tensor.to(getattr(torch, np.dtype(half).name)) for tensor in wide]
    peers: dict[str, Call] = {
        "NumPy, float32": partial(np.matmul, x, weight.T),
        "torch, float32": partial(torch.nn.functional.linear, *wide),
        "torch, half": partial(torch.nn.functional.linear, *narrow),
    }
    return Case(
        f"{np.dtype(half)} {m} x {k}→{n}",
        partial(tk.gemm, x, tk.prepack(weight, trans_b=True, dtype=half)),
        peers,
        tolerance=2e-2,  # torch rounds x and the result to the half type too
        flops=2 * m * n * k,
        bytes_moved=weight.nbytes / 2 + 4 * m * (k + n),
    )


def half_weights() -> Iterator[Case]:
    for half in (np.float16, ml_dtypes.bfloat16):
        yield half_case(1, 4096, 4096, half)
        yield half_case(128, 768, 768, half)


def small_calls() -> Iterator[Case]:
    a, b, bias, x = normal(8, 8), normal(8, 8), normal(8), normal(64)
    parts = [normal(4, 4) for _ in range(4)]
    yield Case(
        "8x8x8 with bias and relu",
        lambda: tk.gemm(a, b, bias, "relu"),
        {"NumPy": lambda: np.maximum(a @ b + bias, 0)},
    )
    yield Case(
        "sigmoid of 64",
        lambda: tk.activation(x, "sigmoid"),
        {"NumPy": lambda: 1 / (1 + np.exp(-x))},
    )
    yield Case("pack of four 4x4", lambda: tk.pack(parts), {"NumPy": lambda: np.stack(parts)})
