"""The gradients of softmax and the norms, and the cross entropy."""

from typing import NamedTuple

from .._args.arrays import float_array, float_operands, float_result_type, require_shape
from .._args.foreign import threads_of
from .._args.indices import integer_array, packed_indices, require_indices
from .._args.output import delivered, destination, new_array
from .._args.scalars import number
from .._args.shapes import normalized_axis
from .._args.types import Array, ArrayLike, DTypeLike
from .._native import _tensorkit
from .._stored import stored_by_public_name
from ..errors import ShapeError
from .rows import require_norm_arguments

IGNORED_LABEL = -100


@stored_by_public_name
class LayerNormGrads(NamedTuple):
    """What `layer_norm_backward` returns. `dweight` is `None` if there is no weight."""

    dx: Array
    dweight: Array | None
    dbias: Array


@stored_by_public_name
class RMSNormGrads(NamedTuple):
    """What `rms_norm_backward` returns. `dweight` is `None` if there is no weight."""

    dx: Array
    dweight: Array | None


def softmax_backward(
    dy: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute `y * (dy - sum(dy * y))` along an axis: the gradient of `softmax`'s input.

    Parameters
    ----------
    dy
        The gradient of the forward result.
    y
        That result, in the shape of `dy`.
    axis
        As given to `softmax`.
    out, dtype
        The array to write to, which may be `dy` or `y`, and the result's type.

    Examples
    --------
    >>> tk.softmax_backward([1, 0], [0.5, 0.5])
    array([ 0.25, -0.25])
    """
    result = _tensorkit.softmax_backward(dy, y, axis, out, dtype, False)
    if result is not None:
        return result
    (grad, weights), result_type = float_operands(out, dtype, dy=dy, y=y)
    require_shape("y", weights, grad.shape, "that of dy")
    axis = normalized_axis(axis, grad.ndim)
    result = destination(out, grad.shape, result_type, (grad, weights), 0.0, True)
    with threads_of(dy, y, out):
        _tensorkit.softmax_backward(grad, weights, axis, result, None, True)
    return delivered(result, out)


def _norm_backward(
    centers: bool, dy: ArrayLike, x: ArrayLike, weight: ArrayLike | None, eps: float
) -> tuple[Array, Array | None, Array | None]:
    operands = {"dy": dy, "x": x} if weight is None else {"dy": dy, "x": x, "weight": weight}
    (grad, source, *rest), result_type = float_operands(None, None, **operands)
    scales = rest[0] if rest else None
    require_norm_arguments(source, scales, eps)
    require_shape("dy", grad, source.shape, "that of x")
    dx = new_array(source.shape, result_type)
    dweight = None if scales is None else new_array(scales.shape, result_type)
    dbias = new_array(source.shape[-1:], result_type) if centers else None
    with threads_of(dy, x, weight):
        _tensorkit.norm_backward(centers, grad, source, scales, eps, dx, dweight, dbias)
    return dx, dweight, dbias


def layer_norm_backward(
    dy: ArrayLike, x: ArrayLike, weight: ArrayLike | None = None, *, eps: float = 1e-5
) -> LayerNormGrads:
    """The gradients of `layer_norm`: `(dx, dweight, dbias)`. The last two are summed over the rows.

    Parameters
    ----------
    dy
        The gradient of the forward result.
    x, weight, eps
        As given to `layer_norm`.

    Examples
    --------
    >>> tk.layer_norm_backward([[3, 5]], [[1, 3]], [1, 1], eps=0)
    LayerNormGrads(dx=array([[0., 0.]]), dweight=array([-3.,  5.]), dbias=array([3., 5.]))
    """
    dx, dweight, dbias = _norm_backward(True, dy, x, weight, eps)
    assert dbias is not None
    return LayerNormGrads(dx, dweight, dbias)


def rms_norm_backward(
    dy: ArrayLike, x: ArrayLike, weight: ArrayLike | None = None, *, eps: float = 1e-5
) -> RMSNormGrads:
    """The gradients of `rms_norm`: `(dx, dweight)`. The second is summed over the rows.

    Parameters
    ----------
    dy
        The gradient of the forward result.
    x, weight, eps
        As given to `rms_norm`.

    Examples
    --------
    >>> tk.rms_norm_backward([[4, 0]], [[2, 2]], [1, 1], eps=0)
    RMSNormGrads(dx=array([[ 1., -1.]]), dweight=array([4., 0.]))
    """
    return RMSNormGrads(*_norm_backward(False, dy, x, weight, eps)[:2])


def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, grad: Array | None = None, alpha: float = 1.0
) -> Array:
    """Compute `-log(softmax(logits)[label])` for each row, and in the same pass its gradient.

    No probability is rounded on the way, so both tiny and huge losses are accurate.

    Parameters
    ----------
    logits
        The classes are its last axis. The losses have its type.
    labels
        An integer for each row. -100 gives a loss and a gradient of 0, as in torch.
    grad
        An array that gets `alpha * (softmax - one-hot)`. It may be `logits` itself.
    alpha
        Scales the gradient, and not the losses. For a mean loss it is 1 over the rows.

    Examples
    --------
    >>> tk.cross_entropy([[0, 110], [5, 5]], [0, -100])
    array([110.,   0.])
    """
    source = float_array("logits", logits)
    if not source.shape:
        raise ShapeError("logits must have at least one axis, got shape ()")
    given = integer_array("labels", labels)
    require_shape("labels", given, source.shape[:-1], "one for each row of logits")
    alpha, classes = number("alpha", alpha), packed_indices(given)
    written = None
    if grad is not None:
        grad_type = float_result_type(grad, None, source.dtype, "grad")
        written = destination(grad, source.shape, grad_type, (source, classes), 0.0, True, "grad")
    losses = new_array(given.shape, source.dtype)
    with threads_of(logits, labels, grad):
        if _tensorkit.cross_entropy(source, classes, losses, alpha, written) is None:
            require_indices("labels", given, source.shape[-1], "classes", IGNORED_LABEL)
    if written is not None:
        delivered(written, grad)
    return losses
