"""Matrices in the layout that gemm reads fastest."""

from typing import Self, final

import numpy as np

from .._args.arrays import float_operands, require_rank
from .._args.output import new_array
from .._args.scalars import flag
from .._args.types import Array, ArrayLike, DType, DTypeLike
from .._native import _tensorkit
from .._stored import Reduced, reduced


@final
class PrepackedMatrix:
    """An immutable k x n matrix in the kernel's layout. Made by `prepack`, and used by `gemm`.

    It may be shared between threads, and pickled for another process or CPU.
    """

    __slots__ = ("__weakref__", "_like", "_packed")
    _like: Array  # has the shape and type but one element, and stands in for b in gemm's checks
    _packed: _tensorkit.Prepacked

    def __new__(
        cls, b: ArrayLike, *, trans_b: bool = False, dtype: DTypeLike | None = None
    ) -> Self:
        (matrix,), packed_type = float_operands(None, dtype, b=b)
        transposes = flag("trans_b", trans_b)
        require_rank("b", matrix, *(("n", "k") if transposes else ("k", "n")))
        matrix = matrix.T if transposes else matrix
        self = super().__new__(cls)
        self._like = np.broadcast_to(np.zeros((), packed_type), matrix.shape)
        self._packed = _tensorkit.Prepacked(matrix, self._like)
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """(k, n), whichever way `b` was given."""
        k, n = self._like.shape
        return k, n

    @property
    def dtype(self) -> DType:
        """The type in which the elements are kept."""
        return self._like.dtype

    @property
    def nbytes(self) -> int:
        """The memory that the elements take, with n padded to whole panels."""
        return self._packed.nbytes()

    def to_numpy(self) -> Array:
        """A new k x n array of the elements."""
        result = new_array(self.shape, self.dtype)
        self._packed.unpack(result)
        return result

    def __repr__(self) -> str:
        return f"PrepackedMatrix(shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> Reduced:
        return reduced("PrepackedMatrix", b=self.to_numpy())


def prepack(
    b: ArrayLike, *, trans_b: bool = False, dtype: DTypeLike | None = None
) -> PrepackedMatrix:
    """Copy a matrix once into the kernel's layout, for weights that are used many times.

    Parameters
    ----------
    b
        A k x n matrix, or n x k with `trans_b`.
    trans_b
        Whether `b` is stored transposed, as a dense layer's weights are.
    dtype
        The type to keep the elements in; `b`'s by default. A half type halves the memory.

    Examples
    --------
    >>> weights = tk.prepack(np.ones((4, 3), np.float32), trans_b=True, dtype=np.float16)
    >>> weights
    PrepackedMatrix(shape=(3, 4), dtype=float16)
    >>> tk.gemm(np.ones((1, 3), np.float32), weights)
    array([[3., 3., 3., 3.]], dtype=float32)
    """
    return PrepackedMatrix(b, trans_b=trans_b, dtype=dtype)
