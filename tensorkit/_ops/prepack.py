"""Matrices in the layout that gemm reads fastest."""

from typing import Any, Self, final

import numpy as np

from .._args import precision
from .._args.arrays import FLOAT32, FLOAT64, converted, float_operands, float_result_type
from .._args.foreign import threads_of
from .._args.formats import Format, block_format, checked_blocks, first_outside, out_of_range
from .._args.indices import integer_array, packed_indices, require_indices
from .._args.output import delivered, destination, new_array
from .._args.scalars import flag
from .._args.types import Array, ArrayLike, DType, DTypeLike
from .._native import _tensorkit
from .._stored import FORMATS_OF_VERSION_2, Reduced, reduced
from ..errors import ArgumentError, ShapeError

_LAST_OF_BOTH_HALVES = np.float16(65280)


def _refuse_overflow(b: Array, dtype: DType) -> None:
    """A finite value must stay finite. The bounds are the largest that do not round to infinity."""
    if dtype in (b.dtype, FLOAT64) or b.dtype == np.float16:
        return
    digits, exponent = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128)}[dtype.name]
    most = float(np.nextafter(2.0**exponent * (1 - 2.0 ** -(digits + 1)), 0))
    # NaN makes both tests fail, and so leads to the full search.
    if b.size == 0 or (-most <= float(b.min()) and float(b.max()) <= most):
        return
    if found := first_outside(b, -most, most, finite_only=True):
        raise ArgumentError(f"b must fit in {dtype}, whose range is about ±{most:.3g}, got {found}")


def _ready_to_round(b: Array, dtype: DType) -> Array:
    """b as `dtype`, with no value that would round to a bfloat16 beyond that type's range."""
    b = converted(b, dtype)
    if dtype == np.float16 and (is_high := np.isfinite(b) & (abs(b) > _LAST_OF_BOTH_HALVES)).any():
        return np.where(is_high, np.copysign(_LAST_OF_BOTH_HALVES, b), b)
    return b


def _require_matrices(name: str, array: Array, *axes: str) -> None:
    if array.ndim not in (2, 3):
        raise ShapeError(
            f"{name} must be two-dimensional ({', '.join(axes)}), or a stack of such matrices,"
            f" got shape {array.shape}"
        )


@final
class PrepackedMatrix:
    """An immutable k x n matrix in the kernel's layout, or a stack of them, for `gemm`.

    It is made by `prepack` or `prepack_blocks`. It may be shared between threads, and pickled for
    another process or CPU.
    """

    __slots__ = ("__weakref__", "_compute", "_format", "_like", "_packed")
    _like: Array  # has the shape and type but one element, and stands in for b in gemm's checks
    _packed: _tensorkit.Prepacked
    _format: Format | None
    _compute: int

    def __new__(
        cls,
        b: ArrayLike,
        *,
        trans_b: bool = False,
        dtype: DTypeLike | None = None,
        format: str | None = None,
        compute: str | None = None,
    ) -> Self:
        mode = precision.of_floats(compute) if format is None else precision.of_blocks(compute)
        if format is not None and dtype is not None:
            raise ArgumentError("format and dtype each say how to keep b: pass one, got both")
        (given,), packed_type = float_operands(None, dtype, b=b)
        transposes = flag("trans_b", trans_b)
        _require_matrices("b", given, *(("n", "k") if transposes else ("k", "n")))
        matrix = given.swapaxes(-1, -2) if transposes else given
        if format is None:
            precision.refuse_float64(mode, b=packed_type)
            if mode == precision.BFLOAT16:
                matrix = _ready_to_round(matrix, packed_type)
            with threads_of(b):
                packed = _tensorkit.prepack(matrix, np.empty(0, packed_type), 0, mode)
            assert packed is not None  # only a format has a range
            _refuse_overflow(given, packed_type)
            return cls._holding(packed, matrix.shape, packed_type, None, mode)
        named = block_format(format)
        with threads_of(b):
            quantized = _tensorkit.prepack(matrix, np.empty(0, FLOAT32), named.number, mode)
        if quantized is None:
            raise out_of_range("b", given, named)
        return cls._holding(quantized, matrix.shape, FLOAT32, named, mode)

    @classmethod
    def _holding(
        cls,
        packed: _tensorkit.Prepacked,
        shape: tuple[int, ...],
        dtype: DType,
        format: Format | None,
        compute: int,
    ) -> Self:
        self = super().__new__(cls)
        try:
            self._like = np.broadcast_to(np.zeros((), dtype), shape)
        except ValueError:  # an empty matrix takes no memory, however long its other side
            raise ArgumentError(f"NumPy cannot hold a {dtype} matrix of shape {shape}") from None
        self._packed, self._format, self._compute = packed, format, compute
        return self

    @classmethod
    def _from_blocks(cls, blocks: Any, format: str, compute: str | None, k: Any = None) -> Self:
        """A pickle gives `k`, since its last blocks may be padded."""
        named, mode = block_format(format), precision.of_blocks(compute)
        rows, weights = checked_blocks(blocks, named)
        _require_matrices("blocks", rows, "n", "bytes in a row")
        if k is None:
            k = weights
        elif type(k) is not int or not max(weights - named.weights, -1) < k <= weights:
            raise ArgumentError(
                f"this pickled PrepackedMatrix is damaged: k is {k!r} for rows of {weights} weights"
            )
        with threads_of(blocks):
            packed = _tensorkit.prepack_blocks(named.number, mode, k, rows)
        return cls._holding(packed, (*rows.shape[:-2], k, rows.shape[-2]), FLOAT32, named, mode)

    @property
    def shape(self) -> tuple[int, ...]:
        """(k, n), whichever way `b` was given; or (experts, k, n) for a stack."""
        return self._like.shape

    @property
    def dtype(self) -> DType:
        """The type that the matrix counts as in a product; float32 if it is quantised."""
        return self._like.dtype

    @property
    def format(self) -> str | None:
        """The format of the blocks, such as `"q4_0"`, or `None` for floats."""
        return self._format and self._format.name

    @property
    def compute(self) -> str | None:
        """The precision of its products, or `None` for floats that were given none."""
        return precision.NAMES[self._compute]

    @property
    def nbytes(self) -> int:
        """The memory that the elements take, with n padded to whole panels."""
        return self._packed.nbytes()

    def to_numpy(self) -> Array:
        """A new array of this shape with the elements, dequantised if need be."""
        result = new_array(self.shape, self.dtype)
        self._packed.unpack(result)
        return result

    def to_blocks(self) -> Array:
        """A new array of the blocks, as `prepack_blocks` takes them. Zeros fill a row's last."""
        if self._format is None:
            raise ArgumentError(
                f"to_blocks needs a format, but this holds {self.dtype}: use to_numpy"
            )
        *experts, k, n = self.shape
        row_bytes = -(-k // self._format.weights) * self._format.size
        blocks = new_array((*experts, n, row_bytes), np.dtype(np.uint8))
        self._packed.unpack_blocks(blocks)
        return blocks

    def take(
        self, columns: ArrayLike, *, out: Array | None = None, dtype: DTypeLike | None = None
    ) -> Array:
        """Look up columns, each as a row of k values. So a packed head serves as its embedding too.

        Parameters
        ----------
        columns
            Integers in `[0, n)`, of any shape. The result has that shape and then k.
        out, dtype
            The array to write to, and the result's type: this matrix's by default.

        Examples
        --------
        >>> tk.prepack([[1, 2, 3], [4, 5, 6]]).take([2, 0])
        array([[3., 6.],
               [1., 4.]])
        """
        if len(self.shape) != 2:
            raise ArgumentError(f"take needs one matrix, but this is a stack of shape {self.shape}")
        given, (k, n) = integer_array("columns", columns), self.shape
        indices, result_type = packed_indices(given), float_result_type(out, dtype, self.dtype)
        result = destination(out, (*given.shape, k), result_type, (indices,))
        if result.ndim > 2 and not result.flags.c_contiguous:
            result = new_array(result.shape, result_type)
        with threads_of(columns, out):
            if not self._packed.take(indices, result.reshape(given.size, k)):
                require_indices("columns", given, n, "columns")
        return delivered(result, out)

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes

    def __repr__(self) -> str:
        kept = f"format={self.format!r}" if self._format else f"dtype={self.dtype}"
        compute = f", compute={self.compute!r}" if self.compute else ""
        return f"PrepackedMatrix(shape={self.shape}, {kept}{compute})"

    def __reduce__(self) -> Reduced:
        is_stack = len(self.shape) == 3
        if self._format is None:
            if is_stack or self.compute:
                return reduced("PrepackedMatrix", 3, b=self.to_numpy(), compute=self.compute)
            return reduced("PrepackedMatrix", b=self.to_numpy())
        is_old = self.format in FORMATS_OF_VERSION_2 and self._compute != precision.BFLOAT16
        version = 2 if is_old and not is_stack else 3
        fields = {"format": self.format, "compute": self.compute, "k": self.shape[-2]}
        return reduced("PrepackedMatrix", version, blocks=self.to_blocks(), **fields)


def prepack(
    b: ArrayLike,
    *,
    trans_b: bool = False,
    dtype: DTypeLike | None = None,
    format: str | None = None,
    compute: str | None = None,
) -> PrepackedMatrix:
    """Copy a matrix once into the kernel's layout, for weights that are used many times.

    Parameters
    ----------
    b
        A k x n matrix, or n x k with `trans_b`. A third, leading axis makes a stack of experts.
    trans_b
        Whether `b` is stored transposed, as a dense layer's weights are.
    dtype
        The type to keep the elements in; `b`'s by default. A half type halves the memory. A finite
        value that is too large for it is an error.
    format
        In place of `dtype`, one of `quantize`'s formats. Blocks run along k, which may be any size.
    compute
        The least precision that products by it need: as for `gemm` or, with a format, as for
        `prepack_blocks`. `"bfloat16"` keeps two bytes for each float, whatever `dtype` says.

    Examples
    --------
    >>> weights = tk.prepack(np.ones((4, 3), np.float32), trans_b=True, dtype=np.float16)
    >>> weights
    PrepackedMatrix(shape=(3, 4), dtype=float16)
    >>> tk.gemm(np.ones((1, 3), np.float32), weights)
    array([[3., 3., 3., 3.]], dtype=float32)
    """
    return PrepackedMatrix(b, trans_b=trans_b, dtype=dtype, format=format, compute=compute)


def prepack_blocks(
    blocks: ArrayLike, format: str, *, compute: str | None = None
) -> PrepackedMatrix:
    """Copy quantised weights, such as a GGUF file's `tensor.data`, into a k x n matrix for `gemm`.

    Parameters
    ----------
    blocks
        uint8: n rows of blocks, as a dense layer's weights are stored. Any bytes are valid. A
        third, leading axis makes a stack of experts.
    format
        As for `quantize`.
    compute
        `"int8"`, the default, rounds `a` to 8 bits with a scale for each 32 values, for speed.
        `"float32"` multiplies `a` as it is by the dequantised weights. `"bfloat16"` lets a CPU
        with such instructions round both to bfloat16.

    Examples
    --------
    >>> tk.prepack_blocks(tk.quantize(np.ones((5, 64)), "q8_0"), "q8_0")
    PrepackedMatrix(shape=(64, 5), format='q8_0', compute='int8')
    """
    return PrepackedMatrix._from_blocks(blocks, format, compute)
