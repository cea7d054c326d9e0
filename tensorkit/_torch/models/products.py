"""Products of tensors and packed matrices."""

import numpy as np
from torch import Tensor

from ..._args.output import new_array
from ..._args.types import Array
from ..._ops.gemm import gemm
from ..._ops.pointwise import elementwise
from ..._ops.prepack import PrepackedMatrix
from ..tensors import as_tensor, viewed
from ..threads import torch_threads
from .store import Store

_SPAN, _LEVELS = 32, 127  # how "int8" rounds a row
_ROWS_AT_ONCE = 64


def _in_two_terms(rows: Array) -> Array:
    """The rows as "int8" would round them, and under those, what that rounding leaves out."""
    spans = rows.astype(np.float32).reshape(len(rows), -1, _SPAN)
    with np.errstate(all="ignore"):  # infinity makes its row NaN, as in one term
        steps = np.abs(spans).max(axis=2, keepdims=True, initial=1e-30) / _LEVELS
        rounded = np.rint(spans / steps) * steps
        return np.concatenate([rounded, spans - rounded]).reshape(2 * len(rows), -1)


def _twice_rounded_product(rows: Array, matrix: PrepackedMatrix, bias: Array | None) -> Array:
    """Keeps 15 bits of each input. Few rows are bound by memory, so the second term is free."""
    if len(rows) >= _ROWS_AT_ONCE and rows.dtype == np.float32:  # the same sums, in fewer passes
        first, second = np.split(_in_two_terms(rows), 2)
        return gemm(first, matrix, beta=1.0, out=gemm(second, matrix, bias))
    y = new_array((len(rows), matrix.shape[1]), rows.dtype)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        first, second = gemm(_in_two_terms(rows[part]), matrix).reshape(2, -1, y.shape[1])
        if bias is not None:
            elementwise(second, bias, "add", out=second)
        elementwise(first, second, "add", out=y[part])
    return y


def array_product(
    x: Array, store: Store, bias: Array | None = None, trans_b: bool = False
) -> Array:
    """In the type of x."""
    rows, matrix = x.reshape(-1, x.shape[-1]), store.matrix  # one product, however the batch lies
    if store.rounds_twice and not trans_b:
        y = _twice_rounded_product(rows, matrix, bias)
    else:
        dtype = None if x.dtype == matrix.dtype else x.dtype
        y = gemm(rows, matrix, bias, trans_b=trans_b, dtype=dtype)
    return y.reshape(*x.shape[:-1], y.shape[-1])


def product(
    x: Tensor,
    store: Store,
    bias: Array | None = None,
    trans_b: bool = False,
    experts: Array | None = None,
) -> Tensor:
    rows = viewed(x)
    with torch_threads:
        if experts is None:
            return as_tensor(array_product(rows, store, bias, trans_b))
        return as_tensor(
            gemm(rows, store.matrix, bias, experts=experts, trans_b=trans_b, dtype=rows.dtype)
        )
