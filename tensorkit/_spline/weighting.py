"""The weighting of edges by their basis, and its gradients."""

from typing import Any, NoReturn

from .._args.arrays import (
    float_operands,
    require_rank,
    require_shape,
)
from .._args.foreign import threads_of
from .._args.indices import integer_array, packed_indices, require_indices
from .._args.output import new_array
from .._args.types import Array, ArrayLike, DType
from .._native import _tensorkit
from ..errors import ArgumentError, BoundsError, ShapeError
from .checks import (
    MAX_INDEX,
    MAX_SPLINES,
    with_contiguous_rows,
)


def _weighting_operands(weight_index: Any, **floats: Any) -> tuple[list[Array], Array, DType]:
    arrays, result_type = float_operands(None, None, **floats)
    x, weight, basis = arrays[:3]
    index = integer_array("weight_index", weight_index)
    require_rank("x", x, "edges", "in")
    require_rank("weight", weight, "weights", "in", "out")
    require_rank("basis", basis, "edges", "splines")
    if weight.shape[1] != x.shape[1]:
        raise ShapeError(
            f"weight must take the {x.shape[1]} channels of x, got shape {weight.shape}"
        )
    require_shape("basis", basis, (len(x), basis.shape[1]), "a row for each row of x")
    require_shape("weight_index", index, basis.shape, "that of basis")
    if len(weight) > MAX_INDEX:
        raise ArgumentError(f"weight must have at most 2**31 - 1 matrices, got {len(weight)}")
    if basis.shape[1] > MAX_SPLINES:
        raise ArgumentError(f"basis must have at most 2**20 splines, got shape {basis.shape}")
    arrays[0] = with_contiguous_rows(x)
    return arrays, index, result_type


def _refuse_weight_index(index: Array, weight: Array) -> NoReturn:
    require_indices("weight_index", index, len(weight), "weights")
    raise BoundsError("weight_index changed while it was being read")


def spline_weighting(
    x: ArrayLike, weight: ArrayLike, basis: ArrayLike, weight_index: ArrayLike
) -> Array:
    """Compute each edge's message: `sum(basis[e, s] * x[e] @ weight[weight_index[e, s]])` over s.

    Parameters
    ----------
    x
        E x in: a row for each edge.
    weight
        K x in x out.
    basis, weight_index
        E x S, as from `spline_basis`. Indices are of any integer type, in `[0, K)`.

    Examples
    --------
    >>> tk.spline_weighting([[2]], [[[10]], [[20]]], [[0.75, 0.25]], [[0, 1]])
    array([[25.]])
    """
    (rows, weights, values), index, result_type = _weighting_operands(
        weight_index, x=x, weight=weight, basis=basis
    )
    result = new_array((len(rows), weights.shape[2]), result_type)
    with threads_of(x, weight, basis):
        if not _tensorkit.spline_weighting(rows, weights, values, packed_indices(index), result):
            _refuse_weight_index(index, weights)
    return result


def weighting_gradients(
    grad_out: Any, x: Any, weight: Any, basis: Any, weight_index: Any, wanted: tuple[bool, ...]
) -> list[Any]:
    """The gradients of x, weight and basis, with None for each that is not wanted."""
    (rows, weights, values, grad), index, result_type = _weighting_operands(
        weight_index, x=x, weight=weight, basis=basis, grad_out=grad_out
    )
    require_shape("grad_out", grad, (len(rows), weights.shape[2]), "that of the forward result")
    of_x, of_weight, of_basis = (
        new_array(array.shape, result_type) if wants else None
        for array, wants in zip((rows, weights, values), wanted, strict=True)
    )
    with threads_of(grad_out, x, weight, basis):
        if not _tensorkit.spline_weighting_backward(
            grad, rows, weights, values, packed_indices(index), of_x, of_weight, of_basis
        ):
            _refuse_weight_index(index, weights)
    return [of_x, of_weight, of_basis]


def spline_weighting_backward(
    grad_out: ArrayLike, x: ArrayLike, weight: ArrayLike, basis: ArrayLike, weight_index: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients of `spline_weighting`: `(grad_x, grad_weight, grad_basis)`.

    Parameters
    ----------
    grad_out
        E x out.
    x, weight, basis, weight_index
        As given to `spline_weighting`.

    Examples
    --------
    >>> tk.spline_weighting_backward([[1]], [[2]], [[[10]], [[20]]], [[0.75, 0.25]], [[0, 1]])[2]
    array([[20., 40.]])
    """
    of_x, of_weight, of_basis = weighting_gradients(
        grad_out, x, weight, basis, weight_index, (True, True, True)
    )
    return of_x, of_weight, of_basis
