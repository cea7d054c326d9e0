"""The product of each row with the matrix of a stack that it names."""

from .._args import precision
from .._args.arrays import float_array, float_operands
from .._args.foreign import threads_of
from .._args.indices import integer_array, packed_indices, require_indices
from .._args.output import delivered, destination
from .._args.scalars import flag, number
from .._args.shapes import broadcast
from .._args.types import Array, ArrayLike, DTypeLike
from .._native import _tensorkit
from ..errors import ArgumentError, ShapeError
from .prepack import PrepackedMatrix


def _checked_bias(bias: ArrayLike, count: int, columns: int) -> Array:
    offsets = float_array("bias", bias)
    if offsets.shape not in ((columns,), (1, columns), (count, columns)):
        raise ShapeError(
            f"bias must have shape ({columns},), or ({count}, {columns}) with a row for each"
            f" expert, got shape {offsets.shape}"
        )
    return offsets


def multiply_by_experts(
    a: ArrayLike,
    stack: object,
    bias: ArrayLike | None,
    function: tuple[int, float],
    experts: ArrayLike,
    trans_a: object,
    trans_b: object,
    alpha: float,
    beta: float,
    out: Array | None,
    dtype: DTypeLike | None,
) -> Array:
    if type(stack) is not PrepackedMatrix or len(stack.shape) != 3:
        raise ArgumentError(
            "experts picks matrices of a stack, so b must be one: prepack an array of shape"
            " (experts, k, n)"
        )
    (left, _), result_type = float_operands(out, dtype, a=a, b=stack._like)
    precision.refuse_float64(stack._compute, a=left.dtype, the_result=result_type)
    if left.ndim == 0:
        raise ShapeError("a must have at least one axis, got shape ()")
    if flag("trans_a", trans_a) and left.ndim > 1:
        left = left.swapaxes(-1, -2)
    transposes = flag("trans_b", trans_b)
    count, depth, columns = (stack._like.swapaxes(1, 2) if transposes else stack._like).shape
    if left.shape[-1] != depth:
        raise ShapeError(
            f"a must have as many columns as each expert has rows, {depth}, got shape {left.shape}"
        )
    given = integer_array("experts", experts)
    rows = broadcast("the rows of a and experts", left.shape[:-1], given.shape)
    offsets = None if bias is None else _checked_bias(bias, count, columns)
    alpha, beta, ids = number("alpha", alpha), number("beta", beta), packed_indices(given)
    result = destination(out, (*rows, columns), result_type, (left, ids, offsets), beta)
    with threads_of(a, bias, experts, out):
        done = _tensorkit.gemm_experts(
            left, stack._packed, transposes, ids, offsets, function, alpha, beta, result
        )
    if done is None or result.size == 0:
        require_indices("experts", given, count, "matrices in the stack")
    return delivered(result, out)
