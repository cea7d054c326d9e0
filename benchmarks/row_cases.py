"""A language model's row functions, and the layouts and values that are easily slow."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import formulas
import numpy as np
import torch
from harness import Array, Call, Case, normal
from peers import ORT, ort_operator

import tensorkit as tk

TOKENS_AND_WIDTHS = [(1, 576), (1, 4096), (512, 576), (512, 4096)]


def _text(x: Array) -> str:
    return "x".join(map(str, x.shape))


def rms_norm_case(rows: int, width: int) -> Case:
    x, weight = normal(rows, width), normal(width)
    tx, tweight = map(torch.from_numpy, (x, weight))
    return Case(
        f"rms_norm {_text(x)}",
        partial(tk.rms_norm, x, weight),
        {
            "NumPy": partial(formulas.rms_norm, x, weight),
            "torch": partial(torch.rms_norm, tx, (width,), tweight, 1e-5),
            ORT: ort_operator("RMSNormalization", x, weight, epsilon=1e-5),
        },
        bytes_moved=2 * x.nbytes,
    )


def _turned_in_torch(x: Any, both_cos: Any, sin: Any) -> Any:
    pairs = sin.shape[-1]
    result = x * both_cos
    result[..., :pairs].addcmul_(x[..., pairs:], sin, value=-1)
    result[..., pairs:].addcmul_(x[..., :pairs], sin)
    return result


def _turned_in_onnx_runtime(x: Array, cos: Array, sin: Array, interleaved: bool) -> Call:
    rows, tables = x.reshape(1, len(x), -1), (cos.swapaxes(0, 1), sin.swapaxes(0, 1))
    options: dict[str, Any] = {"num_heads": x.shape[1], "interleaved": int(interleaved)}
    turn = ort_operator("RotaryEmbedding", rows, *tables, **options)
    return lambda: turn().reshape(x.shape)


def rotary_cases(tokens: int, width: int) -> Iterator[Case]:
    """Interleaved pairs are complex numbers, which each peer multiplies in one pass."""
    size = 64 if width < 1024 else 128
    x, angles = normal(tokens, width // size, size), normal(tokens, 1, size // 2)
    cos, sin = np.cos(angles), np.sin(angles)
    turns = cos + 1j * sin
    tx, tcos, tsin, tturns = map(torch.from_numpy, (x, np.tile(cos, 2), sin, turns))
    halves: dict[str, Call] = {
        "NumPy": partial(formulas.turned_halves, np.concatenate, x, cos, sin),
        "torch": partial(_turned_in_torch, tx, tcos, tsin),
        ORT: _turned_in_onnx_runtime(x, cos, sin, False),
    }
    neighbours: dict[str, Call] = {
        "NumPy": lambda: (x.view(np.complex64) * turns).view(np.float32),
        "torch": lambda: (tx.view(torch.complex64) * tturns).view(torch.float32),
        ORT: _turned_in_onnx_runtime(x, cos, sin, True),
    }
    moved = 2 * x.nbytes
    yield Case(f"rotary {_text(x)}", partial(tk.rotary, x, cos, sin), halves, bytes_moved=moved)
    ours = partial(tk.rotary, x, cos, sin, interleaved=True)
    yield Case(f"rotary {_text(x)}, interleaved", ours, neighbours, bytes_moved=moved)


def norms_and_rotations() -> Iterator[Case]:
    for tokens, width in TOKENS_AND_WIDTHS:
        yield rms_norm_case(tokens, width)
        yield from rotary_cases(tokens, width)


def top_k_case(x: Array, k: int, note: str = "") -> Case:
    """Only the values are compared, since the peers break ties as they please."""
    tensor = torch.from_numpy(x)
    return Case(
        f"top {k} of {_text(x)}{note}",
        lambda: tk.top_k(x, k)[0],
        {
            "NumPy": lambda: formulas.top_k(x, k)[0],
            "torch": lambda: torch.topk(tensor, k)[0],
            ORT: ort_operator("TopK", x, np.array([k]), outputs=2),
        },
        tolerance=0,
        bytes_moved=x.nbytes,
    )


def top_k() -> Iterator[Case]:
    for shape in (*TOKENS_AND_WIDTHS, (64, 200_000)):
        yield top_k_case(normal(*shape), 10)
    yield top_k_case(normal(1, 49_152), 40)
    yield top_k_case(normal(4096, 8), 2)
    values = normal(1, 200_000)
    yield top_k_case(values, values.size)
    yield top_k_case(-np.sort(values), values.size, ", in order already")


def _softmax_case(x: Array, axis: int) -> Case:
    return Case(
        f"softmax {_text(x)}, axis {axis}",
        partial(tk.softmax, x, axis),
        {
            "NumPy": partial(formulas.softmax, x, axis),
            "torch": partial(torch.softmax, torch.from_numpy(x), axis),
        },
        bytes_moved=2 * x.nbytes,
    )


def _layer_norm_case(x: Array) -> Case:
    weight, bias = normal(2, x.shape[-1])
    tx, tweight, tbias = map(torch.from_numpy, (x, weight, bias))
    return Case(
        f"layer norm {_text(x)}",
        partial(tk.layer_norm, x, weight, bias),
        {
            "NumPy": partial(formulas.layer_norm, x, weight, bias),
            "torch": partial(torch.layer_norm, tx, x.shape[-1:], tweight, tbias),
        },
        bytes_moved=2 * x.nbytes,
    )


def _tiny_cases() -> Iterator[Case]:
    subnormal, tiny = (np.full(300_000, value, np.float32) for value in (1e-40, 1e-20))
    for op, name in (("add", "add"), ("max", "maximum")):
        peers: dict[str, Call] = {
            "NumPy": partial(getattr(np, name), subnormal, subnormal),
            "torch": partial(getattr(torch, name), *[torch.from_numpy(subnormal)] * 2),
        }
        yield Case(f"{op} of 1e-40", partial(tk.elementwise, subnormal, subnormal, op), peers)
    in_numpy: dict[str, Call] = {
        "tanh": partial(np.tanh, tiny),
        "sigmoid": lambda: 1 / (1 + np.exp(-tiny)),
        "silu": lambda: tiny / (1 + np.exp(-tiny)),
    }
    for kind, call in in_numpy.items():
        in_torch = partial(getattr(torch.nn.functional, kind), torch.from_numpy(tiny))
        yield Case(
            f"{kind} of 1e-20",
            partial(tk.activation, tiny, kind),
            {"NumPy": call, "torch": in_torch},
        )


def _transposed_copy(x: Array) -> Array:
    return x.T.copy()


def awkward() -> Iterator[Case]:
    yield _softmax_case(normal(4, 2, 512, 512), 1)
    yield _softmax_case(normal(2, 1_000_000), 0)
    for rows in (16_384, 32_768, 100_000):
        yield _softmax_case(normal(rows, 128), 0)
    for width in (2, 3):
        yield _layer_norm_case(normal(300_000, width))
    yield from _tiny_cases()
    x = normal(700, 700).T
    peers: dict[str, Call] = {"NumPy": partial(np.maximum, x, 0), "torch": torch.from_numpy(x).relu}
    yield Case("relu 700x700, transposed", partial(tk.activation, x, "relu"), peers)
    for small in (normal(8, 8), normal(32, 48), normal(100, 100)):
        peers = {"NumPy": partial(_transposed_copy, small)}
        yield Case(f"transpose {_text(small)}", partial(tk.transpose, small), peers, tolerance=0)
