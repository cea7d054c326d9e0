"""The packed values behind a weight and all its views."""

import weakref
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..._args.formats import block_format
from ..._args.types import Array
from ..._ops.prepack import PrepackedMatrix, prepack, prepack_blocks
from ..tensors import as_tensor, viewed
from ..threads import torch_threads
from .formats import Keeping


class Store:
    """Plays the part of a tensor's storage: that of a contiguous matrix, which is never kept.

    That matrix is n x k if `is_transposed`, as in `nn.Linear`, and otherwise k x n. A stack of
    experts has one more axis in front.
    """

    __slots__ = ("exported", "is_transposed", "matrix", "rounds_twice")

    def __init__(self, matrix: PrepackedMatrix, is_transposed: bool, rounds_twice: bool) -> None:
        self.matrix, self.is_transposed, self.rounds_twice = matrix, is_transposed, rounds_twice
        self.exported: tuple[str, weakref.ref[Tensor]] | None = None  # see `checkpoints`

    @classmethod
    def packing(cls, values: Tensor, is_transposed: bool, keeping: Keeping) -> Self:
        format, compute, dtype, rounds_twice = keeping
        with torch_threads:
            matrix = prepack(
                viewed(values), trans_b=is_transposed, dtype=dtype, format=format, compute=compute
            )
        return cls(matrix, is_transposed, rounds_twice)

    def copy(self) -> "Store":
        """A matrix never changes, so copies share it until one is written to."""
        return Store(self.matrix, self.is_transposed, self.rounds_twice)

    @property
    def shape(self) -> tuple[int, ...]:
        *experts, k, n = self.matrix.shape
        return (*experts, n, k) if self.is_transposed else (*experts, k, n)

    def columns(self, indices: Array) -> Tensor:
        """The weights of those outputs, each as a row."""
        with torch_threads:
            return as_tensor(self.matrix.take(indices))

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        if self.is_transposed and len(self.shape) == 2:
            return self.columns(np.arange(self.shape[0])).to(dtype)
        with torch_threads:
            values = as_tensor(self.matrix.to_numpy()).to(dtype)
        return values.mT.contiguous() if self.is_transposed else values

    def repacked(self, values: Tensor, dtype: torch.dtype) -> "Store":
        """Other values, kept in the same way. The old ones were read in `dtype`."""
        format, compute = self.matrix.format, self.matrix.compute
        if format is None:
            is_narrowed = self.matrix.dtype == np.float16 and dtype is not torch.float16
            keeping = Keeping(None, compute, "float16" if is_narrowed else None)
            return Store.packing(values, self.is_transposed, keeping)
        k_axis = -1 if self.is_transposed else -2
        is_whole = values.shape[k_axis] % block_format(format).weights == 0
        keeping = Keeping(format, compute, rounds_twice=self.rounds_twice and is_whole)
        if values.shape != self.shape:
            return Store.packing(values, self.is_transposed, keeping)
        is_same = values == self.unpacked(dtype).to(values.dtype)
        is_kept = viewed(is_same.all(dim=k_axis))
        if is_kept.all():
            return self.copy()
        new = Store.packing(values, self.is_transposed, keeping)
        if is_kept.any() and is_whole:
            # Outputs that did not change keep their blocks, since rounding twice adds error.
            blocks = np.where(is_kept[..., None], self.matrix.to_blocks(), new.matrix.to_blocks())
            new.matrix = prepack_blocks(blocks, format, compute=compute)
        return new
