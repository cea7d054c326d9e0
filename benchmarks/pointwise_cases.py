"""Activations, scaled elementwise operations, gradients and row functions."""

from collections.abc import Iterator
from functools import partial

import numexpr
import numpy as np
import torch
from harness import Array, Call, Case, normal
from peers import ORT, TORCH_ACTIVATIONS, ort_chain

import tensorkit as tk

SHAPES = {"1e5": (100, 1000), "1e7": (10_000, 1000)}


def activations() -> Iterator[Case]:
    for size, shape in SHAPES.items():
        x = 2 * normal(*shape)
        for kind in ("tanh", "sigmoid", "gelu", "elu"):
            peers: dict[str, Call] = {
                ORT: ort_chain(x, kind.capitalize()),
                "torch": partial(TORCH_ACTIVATIONS[kind], torch.from_numpy(x)),
            }
            if kind == "tanh":
                peers["NumPy"] = partial(np.tanh, x)
            ours = partial(tk.activation, x, kind)
            yield Case(f"{kind} {size}", ours, peers, 1e-5, bytes_moved=2 * x.nbytes)


def scaled_sum_case(name: str, x: Array, y: Array) -> Case:
    a, b = np.float32(0.5), np.float32(1.5)
    names = {"a": a, "b": b, "x": x, "y": y}
    tx, ty = torch.from_numpy(x), torch.from_numpy(y)
    return Case(
        name,
        partial(tk.elementwise, x, y, "add", alpha0=0.5, alpha1=1.5),
        {
            "NumPy": lambda: a * x + b * y,
            "torch": lambda: tx.mul(0.5).add_(ty, alpha=1.5),
            "numexpr": partial(numexpr.evaluate, "a * x + b * y", names),
        },
        bytes_moved=2 * x.nbytes + y.nbytes,
    )


def elementwise() -> Iterator[Case]:
    for size, shape in SHAPES.items():
        x, y = normal(*shape), normal(*shape)
        yield scaled_sum_case(f"a·x + b·y {size}", x, y)
        yield scaled_sum_case(f"a·x + b·row {size}", x, y[0])
        yield Case(
            f"gelu backward {size}",
            partial(tk.activation_backward, y, "gelu", x=x),
            {"torch": partial(torch.ops.aten.gelu_backward, *map(torch.from_numpy, (y, x)))},
            bytes_moved=3 * x.nbytes,
        )


def rows() -> Iterator[Case]:
    for shape in ((1024, 384), (12_288, 128), (64, 50_000)):
        x, weight, bias = normal(*shape), normal(shape[1]), normal(shape[1])
        tx, tweight, tbias = map(torch.from_numpy, (x, weight, bias))
        yield Case(
            f"softmax {shape[0]}x{shape[1]}",
            partial(tk.softmax, x),
            {ORT: ort_chain(x, "Softmax"), "torch": partial(torch.softmax, tx, -1)},
            bytes_moved=2 * x.nbytes,
        )
        yield Case(
            f"layer norm {shape[0]}x{shape[1]}",
            partial(tk.layer_norm, x, weight, bias),
            {
                ORT: ort_chain(x, ("LayerNormalization", [weight, bias])),
                "torch": partial(torch.layer_norm, tx, shape[1:], tweight, tbias),
            },
            bytes_moved=2 * x.nbytes,
        )
