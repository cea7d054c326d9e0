"""Between floats and the blocks of GGUF files."""

import math
from enum import Enum

import numpy as np

from .._args.arrays import FLOAT32, float_array, float_result_type
from .._args.foreign import threads_of
from .._args.formats import block_format, checked_blocks, out_of_range
from .._args.output import delivered, destination, new_array
from .._args.types import Array, ArrayLike, DTypeLike
from .._native import _tensorkit
from ..errors import ShapeError


def _rows(array: Array) -> Array:
    """As a matrix: a view if the strides allow one."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def quantize(x: ArrayLike, format: str | Enum) -> Array:
    """Round floats to blocks along the last axis, and return their bytes as a GGUF file holds them.

    The result is uint8, and has the bytes of a row in place of the last axis.

    Parameters
    ----------
    x
        Finite values. The last axis is a multiple of the block: 256 for `iq4_xs` and the formats
        that end in `_k`, else 32.
    format
        One of `FORMATS`: `"q8_0"`, `"q6_k"`, `"q5_k"`, `"q5_1"`, `"q5_0"`, `"q4_k"`, `"q4_1"`,
        `"q4_0"`, `"iq4_nl"`, `"iq4_xs"`, `"mxfp4"`, `"q3_k"` or `"q2_k"`. Or the member of
        `gguf.GGMLQuantizationType` with that name.

    Examples
    --------
    >>> tk.quantize(np.ones((3, 64)), "q4_0").shape
    (3, 36)
    """
    blocks, values = block_format(format), float_array("x", x)
    if values.ndim == 0 or values.shape[-1] % blocks.weights:
        raise ShapeError(
            f"the last axis of x must be a multiple of {blocks.name}'s block size {blocks.weights},"
            f" got shape {values.shape}"
        )
    row_bytes = values.shape[-1] // blocks.weights * blocks.size
    result = new_array((*values.shape[:-1], row_bytes), np.dtype(np.uint8))
    with threads_of(x):
        if not _tensorkit.quantize(blocks.number, _rows(values), _rows(result)):
            raise out_of_range("x", values, blocks)
    return result


def dequantize(
    blocks: ArrayLike,
    format: str | Enum,
    *,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute the weights that blocks stand for. `dequantize(table[ids], format)` looks up rows.

    Parameters
    ----------
    blocks
        uint8, with whole blocks along the last axis. Any bytes are valid.
    format
        As for `quantize`.
    out, dtype
        The array to write to, and the result's type: float32 by default.

    Examples
    --------
    >>> tk.dequantize(tk.quantize(np.arange(32) % 16 - 8.0, "q4_0"), "q4_0")[:4]
    array([-8., -7., -6., -5.], dtype=float32)
    """
    named = block_format(format)
    source, weights = checked_blocks(blocks, named)
    result_type = float_result_type(out, dtype, FLOAT32)
    result = destination(out, (*source.shape[:-1], weights), result_type, (source,))
    if result.ndim > 2 and not result.flags.c_contiguous:
        result = new_array(result.shape, result_type)
    with threads_of(blocks, out):
        _tensorkit.dequantize(named.number, _rows(source), _rows(result))
    return delivered(result, out)
