"""Calls that are easily slow, each against the nearest call of our own that is not."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import report
import torch
from harness import Call, best_medians, normal

import tensorkit as tk


def _between_torchs_operators() -> Iterator[tuple[str, str, Call, Call]]:
    x, y = torch.randn(2, 256, 576)
    for format in (None, "q8_0"):
        layer = partial(tk.gemm, b=tk.prepack(normal(576, 1536), format=format))
        name = f"torch's x + y, then a {format or 'float32'} layer, 256 x 576→1536"
        yield name, "the layer alone", lambda layer=layer: layer(x + y), partial(layer, x)  # type: ignore[misc]


def _attention() -> Iterator[tuple[str, str, Call, Call]]:
    q, k, v = normal(3, 1, 4, 512, 64)
    attend = partial(tk.attention, q, k, v)
    yield (
        "attention with scores spread by `scale=4`",
        "the usual scale",
        partial(attend, scale=4),
        attend,
    )
    ahead = np.where(np.arange(512) % 64, 0, 88).astype(np.float32)
    yield (
        "one key in 64 ahead by 88",
        "none ahead",
        partial(attend, ahead),
        partial(attend, 0 * ahead),
    )
    (k, v), mask = normal(2, 1, 4, 2000, 64), np.arange(2000) != 1000
    spoiled = np.where(mask[:, None], v, np.nan)
    attend = partial(tk.attention, q, k, mask=mask)
    yield "a hidden NaN in `v`", "no NaN", partial(attend, spoiled), partial(attend, v)
    odd, even = (
        partial(tk.attention, normal(16, 1, d), *normal(2, 16, 2048, d, dtype=np.float16))
        for d in (72, 64)
    )
    yield "one query on a float16 cache, d = 72", "d = 64", odd, even


def _pairs() -> Iterator[tuple[str, str, Call, Call]]:
    yield from _between_torchs_operators()
    yield from _attention()
    x, layer = normal(32, 5, 1024)[:, -2:], partial(tk.gemm, b=tk.prepack(normal(1024, 1024)))
    yield (
        "`x[:, -2:]` of 32x5x1024 in a layer",
        "a copy of it",
        partial(layer, x),
        partial(layer, x.copy()),
    )


def compared(rounds: int) -> str:
    rows = []
    for name, neighbour, *calls in _pairs():
        awkward, easy = best_medians(dict(zip("ab", calls, strict=True)), rounds).values()
        rows.append((name, report.duration(awkward), neighbour, f"{easy / awkward:.2f}"))
    return report.table(("call", "time", "against", "share of that speed"), rows)
