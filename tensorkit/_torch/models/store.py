"""The packed values behind a weight and all its views."""

import weakref
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..._args.formats import block_format
from ..._args.types import Array
from ..._ops.prepack import PrepackedMatrix, prepack, prepack_blocks
from ..tensors import as_tensor, viewed
from ..threads import torch_threads
from .formats import Keeping


class _Part(NamedTuple):
    """Some columns of a matrix that several layers share."""

    whole: PrepackedMatrix
    start: int
    end: int


def _rows_of(matrix: PrepackedMatrix) -> Array:
    """A row of blocks or floats for each column."""
    return matrix.to_blocks() if matrix.format else matrix.take(np.arange(matrix.shape[1]))


def _packed_like(like: PrepackedMatrix, rows: Array) -> PrepackedMatrix:
    if like.format is None:
        return prepack(rows, trans_b=True, compute=like.compute)
    return PrepackedMatrix._from_blocks(rows, like.format, like.compute, like.shape[0])


class Store:
    """Plays the part of a tensor's storage: that of a contiguous matrix, which is never kept.

    That matrix is n x k if `is_transposed`, as in `nn.Linear`, and otherwise k x n. A stack of
    experts has one more axis in front.

    Layers of a fused block that take the same input are joined into one matrix, since one product
    is faster than several. A layer that is then used by itself gets a matrix of its own again.
    """

    __slots__ = ("exported", "held", "is_transposed", "rounds_twice")

    def __init__(
        self, held: PrepackedMatrix | _Part, is_transposed: bool, rounds_twice: bool
    ) -> None:
        self.held, self.is_transposed, self.rounds_twice = held, is_transposed, rounds_twice
        self.exported: tuple[str, weakref.ref[Tensor]] | None = None  # see `checkpoints`

    @property
    def matrix(self) -> PrepackedMatrix:
        held = self.held
        if isinstance(held, _Part):
            held = self.held = self.alone()
        return held

    def alone(self) -> PrepackedMatrix:
        """The matrix, while a joined store stays joined."""
        held = self.held
        if not isinstance(held, _Part):
            return held
        with torch_threads:
            return _packed_like(held.whole, _rows_of(held.whole)[held.start : held.end])

    @property
    def whole(self) -> PrepackedMatrix:
        """The matrix that holds its values, and perhaps other layers' too."""
        held = self.held
        return held.whole if isinstance(held, _Part) else held

    @property
    def product_shape(self) -> tuple[int, ...]:
        """k x n, after any experts."""
        held = self.held
        return (
            (held.whole.shape[0], held.end - held.start) if isinstance(held, _Part) else held.shape
        )

    @property
    def nbytes(self) -> int:
        return self.whole.nbytes * self.product_shape[-1] // self.whole.shape[-1]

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
        return Store(self.held, self.is_transposed, self.rounds_twice)

    @property
    def shape(self) -> tuple[int, ...]:
        *experts, k, n = self.product_shape
        return (*experts, n, k) if self.is_transposed else (*experts, k, n)

    def columns(self, indices: Array) -> Tensor:
        """The weights of those outputs, each as a row."""
        held = self.held
        matrix, start = (held.whole, held.start) if isinstance(held, _Part) else (held, 0)
        with torch_threads:
            return as_tensor(matrix.take(indices + start))

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        if self.is_transposed and len(self.shape) == 2:
            return self.columns(np.arange(self.shape[0])).to(dtype)
        with torch_threads:
            values = as_tensor(self.matrix.to_numpy()).to(dtype)
        return values.mT.contiguous() if self.is_transposed else values

    def repacked(self, values: Tensor, dtype: torch.dtype) -> "Store":
        """Other values, kept in the same way. The old ones were read in `dtype`."""
        format, compute = self.whole.format, self.whole.compute
        if format is None:
            is_narrowed = self.whole.dtype == np.float16 and dtype is not torch.float16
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
            blocks = np.where(is_kept[..., None], self.alone().to_blocks(), new.matrix.to_blocks())
            new.held = prepack_blocks(blocks, format, compute=compute)
        return new


def join(stores: list[Store]) -> None:
    """They must be alike in all but n."""
    matrices = [store.alone() for store in stores]
    with torch_threads:
        whole = _packed_like(matrices[0], np.concatenate(list(map(_rows_of, matrices))))
    end = 0
    for store, matrix in zip(stores, matrices, strict=True):
        start, end = end, end + matrix.shape[1]
        store.held = _Part(whole, start, end)
