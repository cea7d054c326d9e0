"""Matrix products."""

from .._args import precision
from .._args.activations import activation_function
from .._args.arrays import float_array, float_operands, require_bias
from .._args.foreign import threads_of
from .._args.output import delivered, destination
from .._args.scalars import flag, number
from .._args.shapes import broadcast
from .._args.types import Activation, Array, ArrayLike, DTypeLike, Shape
from .._native import _tensorkit
from ..errors import ArgumentError, ShapeError
from .experts import multiply_by_experts
from .prepack import PrepackedMatrix


def _transposed(name: str, wanted: object, operand: Array) -> Array:
    return operand.swapaxes(-1, -2) if flag(name, wanted) and operand.ndim > 1 else operand


def _product_shape(a: Array, b: Array) -> Shape:
    """The result's shape, by the rules of np.matmul."""
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError(f"{'b' if a.ndim else 'a'} must have at least one axis, got shape ()")
    batch, other = a.shape[:-2], b.shape[:-2]
    if other and other != batch:
        batch = broadcast("the batch axes of a and b", batch, other)
    return batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())


def _checked_compute(compute: object, b: object) -> int:
    if type(b) is PrepackedMatrix:
        raise ArgumentError(
            f"b is prepacked, so pass compute to prepack and not to gemm, got {compute!r}"
        )
    return precision.of_floats(compute)


def gemm(
    a: ArrayLike,
    b: ArrayLike | PrepackedMatrix,
    bias: ArrayLike | None = None,
    activation: Activation = None,
    *,
    experts: ArrayLike | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    alpha: float = 1.0,
    beta: float = 0.0,
    compute: str | None = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `activation(alpha * op(a) @ op(b) + beta * out + bias)` in one pass.

    Batch axes broadcast, and 1-D operands behave, as in `np.matmul`. With k = 0 or `alpha=0`,
    `a` and `b` are not read.

    Parameters
    ----------
    a
        `op(a)` is m x k.
    b
        `op(b)` is k x n. With a `PrepackedMatrix`, a row of the result is the same bits
        whatever the other rows of `a` hold, and however many there are.
    bias
        Shape `(n,)` or `(1, n)`, added to every row. For a stack also `(experts, n)`.
    activation
        Any kind that `activation` takes.
    experts
        For a `b` that is a prepacked stack: integers that broadcast against the rows of `a`. Each
        row gives the bits that the matrix which it names gives alone. So `a` of `(tokens, 1, k)`
        and `experts` of `(tokens, chosen)` give `(tokens, chosen, n)`.
    trans_a, trans_b
        Swap the operand's last two axes. `trans_b=True` takes n x k dense layer weights. With a
        `PrepackedMatrix` it takes a gradient back through the very same weights, in floats.
    alpha, beta
        Scale the product, and what `out` holds. With `beta=0`, `out` is not read.
    compute
        The least precision that will do: `"float32"`, `"bfloat16x6"`, `"bfloat16x3"` or
        `"bfloat16"`, from the most exact to the fastest. A CPU with no faster way is more exact
        than was asked. A `PrepackedMatrix` takes it in `prepack` instead.
    out, dtype
        The array to write to, and the result's type.

    Examples
    --------
    >>> tk.gemm([[1, 2]], [[1, -1], [1, -1]], bias=[10, 0], activation="relu")
    array([[13.,  0.]])
    """
    function = activation_function("activation", activation)
    mode = precision.DEFAULT if compute is None else _checked_compute(compute, b)
    if experts is not None:
        return multiply_by_experts(
            a, b, bias, function, experts, trans_a, trans_b, alpha, beta, out, dtype
        )
    packed = None
    if type(b) is PrepackedMatrix:
        packed, mode, b = b._packed, b._compute, b._like
    result = _tensorkit.gemm(
        a, b, packed, bias, function, trans_a, trans_b, alpha, beta, mode, out, dtype, False
    )
    if result is not None:
        return result

    (left, right), result_type = float_operands(out, dtype, a=a, b=b)
    precision.refuse_float64(mode, a=left.dtype, b=right.dtype, the_result=result_type)
    offsets = None if bias is None else float_array("bias", bias)
    alpha, beta = number("alpha", alpha), number("beta", beta)
    left = _transposed("trans_a", trans_a, left)
    if packed is not None and right.ndim > 2:
        raise ArgumentError(
            "b is a stack of matrices, so experts must say which one each row takes"
        )
    stored, right = right, _transposed("trans_b", trans_b, right)
    shape = _product_shape(left, right)
    depth, columns = right.shape[-2:] if right.ndim > 1 else (len(right), 1)
    if left.shape[-1] != depth:
        raise ShapeError(
            f"a must have as many columns as b has rows, got shapes {left.shape} and {right.shape}"
            + (" after transposing" if trans_a or trans_b else "")
        )
    if offsets is not None:
        require_bias(offsets, columns)
    result = destination(out, shape, result_type, (left, right, offsets), beta)
    with threads_of(a, b, bias, out):
        _tensorkit.gemm(
            left,
            stored,
            packed,
            offsets,
            function,
            False,
            bool(trans_b),
            alpha,
            beta,
            mode,
            result,
            None,
            True,
        )
    return delivered(result, out)
