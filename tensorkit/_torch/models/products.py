"""Products of tensors and packed matrices."""

from torch import Tensor

from ..._args.types import Array
from ..._ops.gemm import gemm
from ..._ops.prepack import PrepackedMatrix
from ..tensors import as_tensor, viewed
from ..threads import torch_threads


def product(
    x: Tensor, matrix: PrepackedMatrix, bias: Array | None = None, trans_b: bool = False
) -> Tensor:
    """In the type of x."""
    rows = viewed(x)
    if rows.ndim > 2:
        rows = rows.reshape(-1, rows.shape[-1])  # one product, however the batch lies
    dtype = None if rows.dtype == matrix.dtype else rows.dtype
    with torch_threads:
        y = gemm(rows, matrix, bias, trans_b=trans_b, dtype=dtype)
    return as_tensor(y.reshape(*x.shape[:-1], y.shape[-1]))
