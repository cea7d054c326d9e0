"""Activations, their gradients, and elementwise operations."""

from .._args.activations import activation_function
from .._args.arrays import as_array, float_operands, require_shape
from .._args.foreign import threads_of
from .._args.output import delivered, destination
from .._args.scalars import choice, number
from .._args.shapes import broadcast
from .._args.types import Activation, Array, ArrayLike, DTypeLike
from .._native import _tensorkit
from ..errors import ArgumentError

_OPERATIONS = {"add": 0, "sub": 1, "mul": 2, "div": 3, "min": 4, "max": 5}  # tk_op


def activation(
    x: ArrayLike,
    kind: Activation,
    *,
    gate: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `alpha * f(x) * gate + beta * out`, at any rank.

    Parameters
    ----------
    x
        The input.
    kind
        `None` or `"identity"`, `"relu"`, `"relu6"`, `"leaky_relu"`, `"elu"`, `"sigmoid"`, `"tanh"`,
        `"softsign"`, `"softplus"`, `"silu"`, `"gelu"` or `"gelu_tanh"`. A pair sets the parameter
        of `leaky_relu` (0.01 by default) or `elu` (1).
    gate
        A factor in the shape of `x`. With `"silu"` this is SwiGLU, and with `"gelu"` GeGLU.
    alpha, beta
        Scale the result, and what `out` holds. With `beta=0`, `out` is not read.
    out, dtype
        The array to write to, which may be `x` or `gate`, and the result's type.

    Examples
    --------
    >>> tk.activation([-2, 3], ("leaky_relu", 0.25))
    array([-0.5,  3. ])
    """
    function = activation_function("kind", kind)
    result = _tensorkit.activation(function, x, gate, alpha, beta, out, dtype, False)
    if result is not None:
        return result
    factor = None
    if gate is None:
        (source,), result_type = float_operands(out, dtype, x=x)
    else:
        (source, factor), result_type = float_operands(out, dtype, x=x, gate=gate)
        require_shape("gate", factor, source.shape, "that of x")
    alpha, beta = number("alpha", alpha), number("beta", beta)
    result = destination(out, source.shape, result_type, (source, factor), beta, True)
    with threads_of(x, gate, out):
        _tensorkit.activation(function, source, factor, alpha, beta, result, None, True)
    return delivered(result, out)


def activation_backward(
    dy: ArrayLike,
    kind: Activation,
    *,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    gate: ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `alpha * f'(x) * gate * dy + beta * out`.

    At a kink the slope is that of the flat or left side, and at infinity it is the limit.

    Parameters
    ----------
    dy
        The gradient of the forward result.
    kind
        As for `activation`.
    x, y
        The forward input or, failing that, its result `y = f(x)`, in the shape of `dy`. `silu`,
        the two GELUs and a negative parameter need `x`.
    gate
        As given to `activation`. Its own gradient is `activation(x, kind, gate=dy)`.
    alpha, beta
        Scale the result, and what `out` holds. With `beta=0`, `out` is not read.
    out, dtype
        The array to write to, and the result's type.

    Examples
    --------
    >>> tk.activation_backward([1, 1], "sigmoid", y=[0.5, 1])
    array([0.25, 0.  ])
    """
    function = activation_function("kind", kind)
    if x is None and y is None:
        raise ArgumentError("activation_backward needs x or y, got neither")
    if x is None and not _tensorkit.has_slope_from_y(function):
        raise ArgumentError(f"y does not determine the slope of kind {kind!r}: pass x")
    name, given = ("y", y) if x is None else ("x", x)
    if x is None or y is None:
        result = _tensorkit.activation_backward(
            function, dy, given, x is None, gate, alpha, beta, out, dtype, False
        )
        if result is not None:
            return result
    operands = {name: given} if gate is None else {name: given, "gate": gate}
    (grad, at, *rest), result_type = float_operands(out, dtype, dy=dy, **operands)
    factor = rest[0] if rest else None
    if factor is not None:
        require_shape("gate", factor, grad.shape, "that of dy")
    require_shape(name, at, grad.shape, "that of dy")
    if x is not None and y is not None:
        require_shape("y", as_array("y", y), grad.shape, "that of dy")
    alpha, beta = number("alpha", alpha), number("beta", beta)
    result = destination(out, grad.shape, result_type, (grad, at, factor), beta, True)
    with threads_of(dy, given, gate, out):
        _tensorkit.activation_backward(
            function, grad, at, x is None, factor, alpha, beta, result, None, True
        )
    return delivered(result, out)


def elementwise(
    x0: ArrayLike,
    x1: ArrayLike,
    op: str,
    *,
    alpha0: float = 1.0,
    alpha1: float = 1.0,
    beta: float = 0.0,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `op(alpha0 * x0, alpha1 * x1) + beta * out`.

    Parameters
    ----------
    x0, x1
        They broadcast by NumPy's rules, and are not expanded in memory.
    op
        `"add"`, `"sub"`, `"mul"`, `"div"`, `"min"` or `"max"`. The last two pass NaN on.
    alpha0, alpha1, beta
        Scale the operands, and what `out` holds. With `beta=0`, `out` is not read.
    out, dtype
        The array to write to, which may be an operand, and the result's type.

    Examples
    --------
    >>> weights, gradient = np.array([1.0, 2.0]), np.array([10.0, -10.0])
    >>> tk.elementwise(weights, gradient, "sub", alpha1=0.1, out=weights)
    array([0., 3.])
    """
    operation = _OPERATIONS.get(op) if type(op) is str else None
    if operation is None:
        operation = choice("op", op, _OPERATIONS)
    result = _tensorkit.elementwise(operation, x0, x1, alpha0, alpha1, beta, out, dtype, False)
    if result is not None:
        return result
    (first, second), result_type = float_operands(out, dtype, x0=x0, x1=x1)
    shape = broadcast("x0 and x1", first.shape, second.shape)
    alpha0, alpha1, beta = number("alpha0", alpha0), number("alpha1", alpha1), number("beta", beta)
    result = destination(out, shape, result_type, (first, second), beta, True)
    with threads_of(x0, x1, out):
        _tensorkit.elementwise(operation, first, second, alpha0, alpha1, beta, result, None, True)
    return delivered(result, out)
