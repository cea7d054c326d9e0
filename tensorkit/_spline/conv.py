"""Spline convolution and its gradients."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._args.activations import activation_function
from .._args.arrays import (
    as_array,
    float_array,
    float_operands,
    require_bias,
    require_rank,
    require_shape,
)
from .._args.foreign import threads_of
from .._args.output import delivered, destination, new_array
from .._args.scalars import choice
from .._args.types import Activation, Array, ArrayLike, DType
from .._native import _tensorkit
from .._stored import stored_by_public_name
from ..errors import ArgumentError, ShapeError
from .checks import with_contiguous_rows
from .graph import SplineGraph


@stored_by_public_name
class SplineConvGrads(NamedTuple):
    """The gradients from `spline_conv_backward`, with `None` for those that were not asked for.

    `x` is a pair if the input was one.
    """

    x: Any
    weight: Any
    root_weight: Any
    bias: Any
    pseudo: Any


_GRADIENT_NAMES = {name: name for name in SplineConvGrads._fields}


class _Operands(NamedTuple):
    is_pair: bool
    x_source: Array
    x_target: Array | None
    weight: Array
    root_weight: Array | None
    grad: Array | None
    result_type: DType

    def for_c(self, bias: Array | None = None) -> tuple[Array | None, ...]:
        x_target = None if self.root_weight is None else self.x_target
        return self.x_source, x_target, self.weight, self.root_weight, bias, None


def _require_nodes(name: str, x: Array, count: int, what: str) -> None:
    require_rank(name, x, "nodes", "channels")
    if len(x) != count:
        raise ShapeError(
            f"{name} must have a row for each of the graph's {count} {what}, got shape {x.shape}"
        )


def _checked(
    x: Any, graph: SplineGraph, weight: Any, root_weight: Any, out: Array | None, **grad: Any
) -> _Operands:
    if not isinstance(graph, SplineGraph):
        raise ArgumentError(f"graph must be a SplineGraph, got {type(graph).__name__}")
    sources, targets = graph._num_nodes
    is_pair = isinstance(x, (tuple, list)) and len(x) == 2 and as_array("x[0]", x[0]).ndim == 2
    if not is_pair and sources != targets:
        raise ShapeError(f"x must be a pair (x_source, x_target) for {graph!r}, got one array")
    source_name = "x[0]" if is_pair else "x"
    x_source, x_target = x if is_pair else (x, None)
    result_type = _tensorkit.plain_type(x_source, weight, out, root_weight)
    if result_type is not None and root_weight is not None and root_weight.dtype != weight.dtype:
        result_type = None  # it takes part in promotion
    if result_type is None or is_pair or grad:
        optional = {"x[1]": x_target, "root_weight": root_weight}
        given = {source_name: x_source, "weight": weight, **grad}
        given |= {name: value for name, value in optional.items() if value is not None}
        values, result_type = float_operands(out, None, **given)
        arrays = dict(zip(given, values, strict=True))
        x_source, weight, *_ = values
        x_target, root_weight = map(arrays.get, optional)
        grad = {name: arrays[name] for name in grad}
    x_target = x_target if is_pair else x_source

    _require_nodes(source_name, x_source, sources, "source nodes" if is_pair else "nodes")
    if is_pair and x_target is not None:
        _require_nodes("x[1]", x_target, targets, "target nodes")
    require_rank("weight", weight, "weights", "in", "out")
    wanted = (graph._num_weights, x_source.shape[1], weight.shape[2])
    require_shape("weight", weight, wanted, "for the kernel's size and the channels of x")
    if root_weight is not None:
        if x_target is None:
            raise ArgumentError("root_weight needs x_target, but x[1] is None")
        require_shape(
            "root_weight", root_weight, (x_target.shape[1], wanted[2]), "for x and weight"
        )
    gradient = grad.get("grad_preactivation")
    if gradient is not None:
        require_shape("grad_preactivation", gradient, (targets, wanted[2]), "that of the result")
        gradient = with_contiguous_rows(gradient)
    x_source = with_contiguous_rows(x_source)
    x_target = x_target if is_pair else x_source
    return _Operands(is_pair, x_source, x_target, weight, root_weight, gradient, result_type)


def spline_conv(
    x: ArrayLike | tuple[ArrayLike, ArrayLike | None],
    graph: SplineGraph,
    weight: ArrayLike,
    root_weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    activation: Activation = None,
    *,
    out: Array | None = None,
) -> Array:
    """Run a SplineCNN layer.

    Row i of the result is `activation(messages + x[i] @ root_weight + bias)`, where `messages`
    aggregates the `spline_weighting` of `x[j]` over the edges j -> i, and is 0 if there are none.

    Parameters
    ----------
    x
        nodes x in. For a bipartite graph `(x_source, x_target)`, where `x_target` may be `None` if
        there is no root weight.
    graph
        The edges, their basis and the aggregation.
    weight
        K x in x out, where K is the product of the kernel sizes.
    root_weight
        in x out.
    bias
        Shape `(out,)` or `(1, out)`.
    activation
        Any kind that `activation` takes.
    out
        The array to write to.

    Examples
    --------
    >>> graph = tk.SplineGraph([[0, 1], [1, 0]], [0.0, 0.5], kernel_size=2, num_nodes=2)
    >>> tk.spline_conv([[1], [2]], graph, [[[10]], [[20]]])
    array([[30.],
           [10.]])
    """
    function = activation_function("activation", activation)
    operands = _checked(x, graph, weight, root_weight, out)
    shape = (graph._num_nodes[1], operands.weight.shape[2])
    offsets = None if bias is None else float_array("bias", bias)
    if offsets is not None:
        require_bias(offsets, shape[1])
    inputs = operands.for_c(offsets)
    result = destination(out, shape, operands.result_type, inputs)
    with threads_of(x, weight, out):
        _tensorkit.spline_conv(graph._graph, inputs, function, result)
    return delivered(result, out)


def spline_conv_backward(
    grad_preactivation: ArrayLike,
    x: ArrayLike | tuple[ArrayLike, ArrayLike | None],
    graph: SplineGraph,
    weight: ArrayLike,
    root_weight: ArrayLike | None = None,
    *,
    wrt: Iterable[str] = ("x", "weight", "root_weight", "bias"),
) -> SplineConvGrads:
    """The gradients of `spline_conv`. They are the same bits on any number of threads.

    Ties under `max` share the gradient evenly. At `pseudo = 1` in an open dimension, the slope is
    the one from inside the range.

    Parameters
    ----------
    grad_preactivation
        The gradient of the result before its activation, which `activation_backward` gives.
    x, graph, weight, root_weight
        As given to `spline_conv`.
    wrt
        Which to compute, of `"x"`, `"weight"`, `"root_weight"`, `"bias"` and `"pseudo"`.

    Examples
    --------
    >>> graph = tk.SplineGraph([[0, 1], [1, 0]], [0.0, 0.5], kernel_size=2, num_nodes=2)
    >>> tk.spline_conv_backward([[1], [1]], [[1], [2]], graph, [[[10]], [[20]]], wrt=["pseudo"])
    SplineConvGrads(x=None, weight=None, root_weight=None, bias=None, pseudo=array([10., 20.]))
    """
    names = wrt if np.iterable(wrt) and not isinstance(wrt, str) else [wrt]
    wanted = {choice("wrt", name, _GRADIENT_NAMES) for name in names}
    operands = _checked(x, graph, weight, root_weight, None, grad_preactivation=grad_preactivation)
    assert operands.grad is not None

    def gradient(name: str, shape: tuple[int, ...]) -> Array | None:
        return new_array(shape, operands.result_type) if name in wanted else None

    root, x_target = operands.root_weight, operands.x_target
    of_source = of_target = gradient("x", operands.x_source.shape)
    if operands.is_pair:
        of_target = None if x_target is None else gradient("x", x_target.shape)
        if of_target is not None and root is None:
            of_target.fill(0)
    grads = SplineConvGrads(
        x=(of_source, of_target) if operands.is_pair and "x" in wanted else of_source,
        weight=gradient("weight", operands.weight.shape),
        root_weight=None if root is None else gradient("root_weight", root.shape),
        bias=gradient("bias", operands.weight.shape[2:]),
        pseudo=gradient("pseudo", graph._pseudo_shape),
    )
    of_pseudo = grads.pseudo[:, None] if np.ndim(grads.pseudo) == 1 else grads.pseudo
    outputs = (of_source, None if root is None else of_target, *grads[1:4], of_pseudo)
    with threads_of(grad_preactivation, x, weight):
        _tensorkit.spline_conv_backward(graph._graph, operands.for_c(), operands.grad, outputs)
    return grads
