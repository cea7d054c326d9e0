"""The torch operators for spline convolution.

The backward pass uses the forward one's graph, whether or not the cache still has it.
Operators exchange only tensors, so the forward one also returns a *ticket*: a one-byte tensor whose
memory belongs to an object that holds the graph, for as long as autograd keeps the ticket. A ticket
that was copied on the way, as by a hook on saved tensors, finds nothing, and the cache is asked.
"""

import inspect
import weakref
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._args.types import Array
from ..._spline.conv import spline_conv, spline_conv_backward
from ..._spline.graph import SplineGraph
from ...errors import ShapeError
from ..tensors import (
    as_arrays,
    as_tensor,
    is_plain_eager,
    promoted_type,
    refuse_tangents,
    require_dense_cpu,
    spread,
)
from ..threads import torch_threads
from . import graph_cache

# The leading arguments of the forward operator: those that have gradients, by their `wrt` names.
_DIFFERENTIABLE = ("x", "x", "weight", "root_weight", "bias", "pseudo")


class _TicketMemory(np.ndarray[Any, Any]):
    graph: SplineGraph


_tickets: weakref.WeakValueDictionary[int, _TicketMemory] = weakref.WeakValueDictionary()


def _ticket_for(graph: SplineGraph) -> Tensor:
    memory = _TicketMemory(1, np.uint8)
    memory[0], memory.graph = 0, graph
    ticket = torch.from_numpy(memory)
    _tickets[ticket.data_ptr()] = memory
    return ticket


def _find_graph(
    pseudo: Tensor,
    edge_index: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int,
    num_nodes: tuple[int, int],
    aggr: str,
    flow: str,
) -> SplineGraph:
    edges, points, sizes, opens = as_arrays(
        edge_index=edge_index, pseudo=pseudo, kernel_size=kernel_size, is_open_spline=is_open_spline
    )
    with torch_threads:
        return graph_cache.graph_for(edges, points, sizes, opens, degree, num_nodes, aggr, flow)


def _target_count(x: Tensor, x_target: Tensor | None, num_targets: int) -> int:
    """-1 takes the count from the tensors. A trace would keep any other number as a constant."""
    return (x if x_target is None else x_target).shape[0] if num_targets == -1 else num_targets


def _features(source: Array, target: Array | None, num_targets: int) -> Any:
    """Without `x_target`, `x` serves both ends, and gets one gradient for both."""
    is_shared = target is None and (source.ndim != 2 or len(source) == num_targets)
    return source if is_shared else (source, target)


def _forward(
    x: Tensor,
    x_target: Tensor | None,
    weight: Tensor,
    root_weight: Tensor | None,
    bias: Tensor | None,
    pseudo: Tensor,
    edge_index: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int,
    num_targets: int,
    aggr: str,
    flow: str,
) -> tuple[Tensor, Tensor]:
    source, target, *parameters = as_arrays(
        x=x, x_target=x_target, weight=weight, root_weight=root_weight, bias=bias
    )
    num_targets = _target_count(x, x_target, num_targets)
    counts = (len(source), num_targets)
    graph = _find_graph(pseudo, edge_index, kernel_size, is_open_spline, degree, counts, aggr, flow)
    weights, root, offsets = parameters
    try:
        with torch_threads:
            result = spline_conv(
                _features(source, target, num_targets), graph, weights, root, offsets
            )
    finally:
        graph_cache.trim()
    return as_tensor(result), _ticket_for(graph)


_conv = torch.library.custom_op("tensorkit::spline_conv", _forward, mutates_args=())


@_conv.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    given = inspect.signature(_forward).bind(*arguments).arguments
    require_dense_cpu(**{name: t for name, t in given.items() if isinstance(t, Tensor)})
    x = given["x"]
    shape = (_target_count(x, given["x_target"], given["num_targets"]), given["weight"].shape[-1])
    dtype = promoted_type(x, given["x_target"], given["weight"], given["root_weight"])
    return x.new_empty(shape, dtype=dtype), x.new_empty(1, dtype=torch.uint8)


def _backward(
    grad: Tensor,
    wanted: Sequence[bool],
    ticket: Tensor,
    x: Tensor,
    x_target: Tensor | None,
    weight: Tensor,
    root_weight: Tensor | None,
    pseudo: Tensor,
    edge_index: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int,
    aggr: str,
    flow: str,
) -> list[Tensor]:
    of_result, source, target, weights, root = as_arrays(
        grad=grad, x=x, x_target=x_target, weight=weight, root_weight=root_weight
    )
    counts = (len(source), len(of_result))
    memory = _tickets.get(ticket.data_ptr())
    if memory is None:
        graph = _find_graph(
            pseudo, edge_index, kernel_size, is_open_spline, degree, counts, aggr, flow
        )
    else:
        graph = memory.graph
    features = _features(source, target, counts[1])
    wrt = list(compress(_DIFFERENTIABLE, wanted))
    with torch_threads:
        of_x, *others = spline_conv_backward(of_result, features, graph, weights, root, wrt=wrt)
    graph_cache.trim()
    of_both = of_x if isinstance(of_x, tuple) else (of_x, None)
    return [as_tensor(gradient) for gradient in compress((*of_both, *others), wanted)]


_conv_backward = torch.library.custom_op(
    "tensorkit::spline_conv_backward",
    _backward,
    mutates_args=(),
    schema="(Tensor grad, bool[] wanted, Tensor ticket, Tensor x, Tensor? x_target, Tensor weight,"
    " Tensor? root_weight, Tensor pseudo, Tensor edge_index, Tensor kernel_size,"
    " Tensor is_open_spline, SymInt degree, str aggr, str flow) -> Tensor[]",
)


@_conv_backward.register_fake
def _(grad: Tensor, wanted: Sequence[bool], ticket: Tensor, *saved: Any) -> list[Tensor]:
    *operands, pseudo = saved[:5]
    like_bias = grad.new_empty(grad.shape[1])
    dtype = promoted_type(grad, *operands)
    likes = compress((*operands, like_bias, pseudo), wanted)
    return [like.new_empty(like.shape, dtype=dtype) for like in likes]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *operands, bias = inputs[:5]
    *of_graph, degree, _, aggr, flow = inputs[5:]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], *operands, *of_graph)
    ctx.options = degree, aggr, flow
    ctx.bias_is_row = bias is not None and bias.dim() == 2


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if grad is not None:
        wanted = ctx.needs_input_grad[: len(_DIFFERENTIABLE)]
        saved = ctx.saved_tensors
        # With gradients on, it is the operator that refuses a second derivative.
        is_direct = not torch.is_grad_enabled() and is_plain_eager((grad, *saved))
        kernel = _backward if is_direct else _conv_backward
        found = kernel(grad, wanted, *saved, *ctx.options)
        gradients[: len(wanted)] = spread(found, wanted)
    of_bias = gradients[4]
    if ctx.bias_is_row and of_bias is not None:
        gradients[4] = of_bias[None]
    return tuple(gradients)


_conv.register_autograd(_differentiate, setup_context=_save)


class _SplineConv(torch.autograd.Function):
    """The same kernels without the dispatcher, which costs as much as a small layer does."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        output = _forward(*arguments)
        _save(ctx, arguments, output)
        return output

    backward = staticmethod(_differentiate)


def convolve(
    operands: tuple[Tensor, Tensor | None, Tensor, Tensor | None, Tensor | None],
    graph: tuple[Tensor, Tensor, Tensor, Tensor],
    options: tuple[int, int, str, str],
) -> Tensor:
    """Takes the operator's arguments in three groups, in a form that TorchScript can compile."""
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        refuse_tangents(operands + graph)
        if is_plain_eager(operands + graph):
            direct: Tensor = _SplineConv.apply(*operands, *graph, *options)[0]  # type: ignore[no-untyped-call]
            return direct
    result: Tensor = torch.ops.tensorkit.spline_conv(*operands, *graph, *options)[0]
    return result


def convolve_into(
    operands: tuple[Tensor, Tensor | None, Tensor, Tensor | None, Tensor | None],
    graph: tuple[Tensor, Tensor, Tensor, Tensor],
    options: tuple[int, str, str],
    is_pair: bool,
    num_targets: int | None,
) -> Tensor:
    """The targets are the rows of x_target; without it, `num_targets` or else the rows of x."""
    source, target, weight, root, bias = operands
    # With no channels, x_target gives only its rows, and a trace can follow those.
    if not is_pair:
        target = None
    elif target is not None:
        if root is None:
            target = source.new_empty((target.size(0), 0))
    elif num_targets is not None:
        if num_targets < 0:
            raise ShapeError(f"size[1] must not be negative, got {num_targets}")
        target = source.new_empty((num_targets, 0))
    degree, aggr, flow = options
    return convolve((source, target, weight, root, bias), graph, (degree, -1, aggr, flow))
