"""Quantised blocks for the tests, and what the gguf package reads in them."""

import numpy as np
import pytest
from support import F32, random_bytes

from tensorkit._native import _tensorkit

# Weights and bytes in a block. A test compares them with the gguf package's.
BLOCKS = {name: (weights, size) for _, name, weights, size, *_ in _tensorkit.formats()}
# Where a block has its float16s. A second one is for the mins.
HALVES_AT = {name: [0] for name in BLOCKS} | {
    **{name: [0, 2] for name in ("q4_1", "q5_1", "q4_k", "q5_k")},
    **{"q2_k": [80, 82], "q3_k": [108], "q6_k": [208], "mxfp4": []},
}

each_format = pytest.mark.parametrize("format", BLOCKS)


def has_mins(format):
    return len(HALVES_AT[format]) == 2


def random_blocks(shape, format, finite=True, seed=0):
    """`shape` counts blocks. Unless `finite`, the scales too are any bits."""
    size = BLOCKS[format][1]
    blocks = random_bytes((*shape, size), np.uint8, seed)
    for at in HALVES_AT[format] if finite else []:
        blocks[..., at + 1] = blocks[..., at + 1] & 0x87 | 0x20
    if finite and format == "mxfp4":
        blocks[..., 0] = blocks[..., 0] & 3 | 120
    return blocks.reshape(*shape[:-1], shape[-1] * size)


def reference_weights(blocks, format):
    gguf = pytest.importorskip("gguf")
    weights, size = BLOCKS[format]
    if blocks.size == 0:
        return np.empty((*blocks.shape[:-1], blocks.shape[-1] // size * weights), F32)
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[format.upper()])


def rounded_to_8_bits(a):
    """In float64, what compute="int8" makes of the rows of `a`."""
    k = a.shape[-1]
    padded = np.zeros((*a.shape[:-1], -(-k // 32) * 32), F32)
    padded[..., :k] = a
    spans = padded.reshape(*a.shape[:-1], -1, 32)
    scales = np.abs(spans).max(-1, keepdims=True) / F32.type(127)
    codes = np.rint(spans / np.where(scales == 0, 1, scales)).clip(-127, 127)
    return (codes.astype(float) * scales).reshape(padded.shape)[..., :k]
