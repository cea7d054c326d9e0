"""Draws a call of each public function, splines apart, that has an equivalent in NumPy or torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import formulas
import gguf
import numpy as np
import torch
from harness import Array, Case
from quantized_cases import FORMATS
from random_draw import MOST_ELEMENTS, Draw
from torch.nn import functional

import tensorkit as tk

TORCH_KINDS: dict[str, Any] = {
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "softplus": partial(functional.softplus, threshold=40),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
NUMPY_KINDS: dict[str, Any] = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}


def _product_operands(draw: Draw, least_side: int = 1) -> tuple[Array, Array]:
    draw.dtype = draw.choice(np.float32, np.float32, np.float64)
    draw.words = [np.dtype(draw.dtype).name]
    while True:
        batch, m, k, n = draw.shape(4, 3e8) if draw.choice(0, 0, 1) else (1, *draw.shape(3, 3e8))
        if batch * max(m * k, k * n, m * n) <= MOST_ELEMENTS and min(k, n) >= least_side:
            outer = (batch,) if batch > 1 else ()
            return draw.array((*outer, m, k)), draw.array((*draw.choice(outer, outer, ()), k, n))


def gemm(draw: Draw) -> Case:
    return draw.alike(tk.gemm, np.matmul, torch.matmul, *_product_operands(draw))


def prepacked_gemm(draw: Draw) -> Case:
    a, b = _product_operands(draw)
    weights = b[0] if b.ndim == 3 else b
    packed, clean = tk.prepack(weights), np.ascontiguousarray(weights)
    tensor = torch.from_numpy(clean)
    return draw.alike(lambda x: tk.gemm(x, packed), lambda x: x @ clean, lambda x: x @ tensor, a)


def activation(draw: Draw) -> Case:
    kind = draw.note("kind", draw.choice(*TORCH_KINDS, *NUMPY_KINDS))
    x = draw.array(draw.shape())
    return draw.alike(tk.activation, NUMPY_KINDS.get(kind), TORCH_KINDS[kind], x, then=[kind])


def gated_activation(draw: Draw) -> Case:
    kind, shape = draw.note("kind", draw.choice("silu", "gelu", "relu")), draw.shape()
    return draw.alike(
        lambda x, gate: tk.activation(x, kind, gate=gate),
        None,
        lambda x, gate: TORCH_KINDS[kind](x).mul_(gate),
        draw.array(shape),
        draw.array(shape),
    )


def activation_backward(draw: Draw) -> Case:
    kind, shape = draw.note("kind", draw.choice("silu", "gelu", "relu")), draw.shape()
    relu = partial(torch.ops.aten.threshold_backward, threshold=0)
    return draw.alike(
        lambda dy, x: tk.activation_backward(dy, kind, x=x),
        None,
        relu if kind == "relu" else getattr(torch.ops.aten, f"{kind}_backward"),
        draw.array(shape),
        draw.array(shape),
    )


def elementwise(draw: Draw) -> Case:
    op, shape = draw.note("op", draw.choice("add", "mul", "max")), draw.shape()
    name = {"mul": "multiply", "max": "maximum"}.get(op, op)
    shapes = shape, draw.choice(shape, tuple(draw.choice(size, 1) for size in shape))
    peers = getattr(np, name), getattr(torch, name)
    return draw.alike(tk.elementwise, *peers, *map(draw.array, shapes), then=[op])


def softmax(draw: Draw) -> Case:
    x = draw.array(draw.shape())
    axis = draw.note("axis", draw.choice(-1, *range(x.ndim)))
    numpy = None if x.dtype == np.float16 else partial(formulas.softmax, axis=axis)
    return draw.alike(partial(tk.softmax, axis=axis), numpy, partial(torch.softmax, dim=axis), x)


def _norm(draw: Draw, ours: Any, numpy: Any, in_torch: Any, parameters: int) -> Case:
    x = draw.array(draw.shape())
    row = x.shape[-1:]
    return draw.alike(
        ours,
        None if x.dtype == np.float16 else numpy,
        lambda x, *rest: in_torch(x, row, *rest, 1e-5),
        x,
        *(draw.array(row) for _ in range(parameters)),
    )


def layer_norm(draw: Draw) -> Case:
    return _norm(draw, tk.layer_norm, formulas.layer_norm, torch.layer_norm, 2)


def rms_norm(draw: Draw) -> Case:
    return _norm(draw, tk.rms_norm, formulas.rms_norm, torch.rms_norm, 1)


def rotary(draw: Draw) -> Case:
    *outer, pairs = draw.shape(most=MOST_ELEMENTS / 2)
    angles = (*(draw.choice(size, 1) for size in outer), pairs)
    return draw.alike(
        tk.rotary,
        partial(formulas.turned_halves, np.concatenate),
        partial(formulas.turned_halves, torch.cat),
        *map(draw.array, ((*outer, 2 * pairs), angles, angles)),
    )


def top_k(draw: Draw) -> Case:
    """Only the values are compared, since the peers break ties as they please."""
    x = draw.array(draw.shape(most=MOST_ELEMENTS / 4))
    axis = draw.note("axis", draw.choice(-1, *range(x.ndim)))
    k = draw.note("k", draw.size(x.shape[axis]))
    return draw.alike(
        lambda x: tk.top_k(x, k, axis)[0],
        lambda x: formulas.top_k(x, k, axis)[0],
        lambda x: torch.topk(x, k, axis)[0],
        x,
        exact=True,
    )


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def transpose(draw: Draw) -> Case:
    x = draw.array(draw.shape(draw.choice(2, 2, 3, 4)))
    axes = draw.note("axes", tuple(draw.random.permutation(x.ndim).tolist()))
    return draw.alike(
        lambda x: tk.transpose(x, axes),
        lambda x: x.transpose(axes).copy(),
        lambda x: _copy(x.permute(axes)),
        x,
        exact=True,
    )


def broadcast_to(draw: Draw) -> Case:
    shape = draw.note("shape", draw.shape())
    return draw.alike(
        lambda x: tk.broadcast_to(x, shape),
        lambda x: np.broadcast_to(x, shape).copy(),
        lambda x: _copy(x.expand(shape)),
        draw.array(tuple(draw.choice(size, 1) for size in shape)),
        exact=True,
    )


def _parts_and_axis(draw: Draw) -> tuple[Array, int]:
    count = draw.size(300, 2)
    whole = draw.array((count, *draw.shape(most=MOST_ELEMENTS / count)))
    return whole, draw.note("axis", draw.choice(*range(whole.ndim)))


def pack(draw: Draw) -> Case:
    whole, axis = _parts_and_axis(draw)
    parts, tensors = list(whole), list(torch.from_numpy(whole))
    calls = (
        partial(f, p, axis)
        for f, p in ((tk.pack, parts), (np.stack, parts), (torch.stack, tensors))
    )
    return draw.case(*calls, exact=True)  # type: ignore[misc,arg-type]


def unpack(draw: Draw) -> Case:
    whole, axis = _parts_and_axis(draw)
    return draw.alike(
        lambda x: tk.unpack(x, axis),
        lambda x: [part.copy() for part in np.moveaxis(x, axis, 0)],
        lambda x: [_copy(part) for part in x.unbind(axis)],
        draw.choice(np.asarray, np.ascontiguousarray)(np.moveaxis(whole, 0, axis)),
        exact=True,
    )


def attention(draw: Draw) -> Case:
    """With as many queries as keys, torch aligns a causal mask as we do."""
    size, groups, sharing = draw.choice(16, 32, 64, 80, 128), draw.size(8), draw.size(4)
    keys, causal = draw.size(512), draw.note("causal", draw.choice(False, True))
    queries = keys if causal else draw.size(512)
    shapes = (1, groups * sharing, queries, size), *[(1, groups, keys, size)] * 2
    in_torch = partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    return draw.alike(
        partial(tk.attention, causal=causal), None, in_torch, *map(draw.array, shapes)
    )


def quantized_gemm(draw: Draw) -> Case:
    """The peers multiply by the same weights, as floats. A side shorter than a block would be
    mostly padding, so none is drawn."""
    a, b = _product_operands(draw, least_side=32)
    format_name = draw.note("format", draw.choice(*FORMATS))
    packed = tk.prepack(b[0] if b.ndim == 3 else b, format=format_name)
    weights = packed.to_numpy().astype(a.dtype)
    tensor = torch.from_numpy(weights)
    case = draw.alike(tk.gemm, lambda x: x @ weights, lambda x: x @ tensor, a, then=[packed])
    return replace(case, tolerance=0.1)


def dequantize(draw: Draw) -> Case:
    """The peer is the gguf package, which is written in NumPy."""
    draw.dtype, draw.words = np.float32, []
    format_name = draw.note("format", draw.choice(*FORMATS))
    rows, blocks = draw.shape(2, MOST_ELEMENTS / 256)
    data = tk.quantize(draw.array((rows, 256 * blocks)), format_name)
    peer = partial(gguf.dequantize, data, gguf.GGMLQuantizationType[format_name.upper()])
    return Case(" ".join(draw.words), partial(tk.dequantize, data, format_name), {"NumPy": peer})


DRAWS: list[Callable[[Draw], Case]] = [
    gemm,
    prepacked_gemm,
    quantized_gemm,
    dequantize,
    attention,
    activation,
    gated_activation,
    activation_backward,
    elementwise,
    softmax,
    layer_norm,
    rms_norm,
    rotary,
    top_k,
    transpose,
    broadcast_to,
    pack,
    unpack,
]
