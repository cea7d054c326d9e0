"""Puts our kernels into autograd's graph."""

from typing import Any, Protocol

import torch
from torch import Tensor

from ..._args.types import Array
from ..tensors import as_tensor, optional_view, spread, viewed
from ..threads import torch_threads
from .products import product
from .readable import holds_floats, is_float_input, is_unobserved, wants_gradients
from .store import Store


class Operation(Protocol):
    """A function of some tensors, any of which may be None."""

    def forward(self, *operands: Any) -> Array: ...

    def backward(self, dy: Array, *operands: Any) -> tuple[Array | None, ...]: ...

    def in_torch(self, *tensors: Any) -> Tensor:
        """The same function, for second derivatives and batched gradients."""


class _Recorded(torch.autograd.Function):
    """Keeps only the operands for the way back."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, *tensors: Any) -> Tensor:
        ctx.operation = operation
        ctx.save_for_backward(*tensors)
        return as_tensor(operation.forward(*map(optional_view, tensors)))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        is_differentiated = torch.is_grad_enabled()
        if not is_differentiated and is_unobserved() and is_float_input(dy):
            with torch_threads:
                found = ctx.operation.backward(viewed(dy), *map(optional_view, tensors))
            return None, *(as_tensor(d) if w else None for d, w in zip(found, wanted, strict=True))
        with torch.enable_grad():
            # Views, or an operand that was given twice would get the sum of its gradients twice.
            tensors = [t if t is None else t.view_as(t) for t in tensors]
            y = ctx.operation.in_torch(*tensors)
        inputs = [t for t, wants in zip(tensors, wanted, strict=True) if wants]
        gradients = torch.autograd.grad(y, inputs, dy, create_graph=is_differentiated)
        return None, *spread(gradients, wanted)


def applied(operation: Operation, *tensors: Tensor | None) -> Tensor:
    with torch_threads:
        if wants_gradients(*tensors):
            return _Recorded.apply(operation, *tensors)  # type: ignore[no-any-return,no-untyped-call]
        return as_tensor(operation.forward(*map(optional_view, tensors)))


class _Product(torch.autograd.Function):
    """The weights are frozen, so the way back needs no input, only their transpose."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, store: Store, bias: Any, trans_b: bool, experts: Array | None
    ) -> Tensor:
        y = product(x, store, optional_view(bias), trans_b, experts)
        ctx.known = store.copy(), trans_b, experts  # a later write to the weight changes the store
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        """autograd sums a gradient over the axes along which its operand was broadcast."""
        store, trans_b, experts = ctx.known
        dx = None
        if ctx.needs_input_grad[0] and is_unobserved() and holds_floats(dy):
            dx = multiplied(dy, store, None, not trans_b, experts)
        elif ctx.needs_input_grad[0]:
            weights = store.unpacked(dy.dtype)
            weights = weights if experts is None else weights[torch.from_numpy(experts)]
            weights = weights.mT if store.is_transposed == trans_b else weights
            dx = (dy.unsqueeze(-2) @ weights).squeeze(-2)
        return dx, None, dy if ctx.needs_input_grad[2] else None, None, None


def multiplied(
    x: Tensor,
    store: Store,
    bias: Tensor | None = None,
    trans_b: bool = False,
    experts: Array | None = None,
) -> Tensor:
    """`product`, with gradients if they are wanted."""
    if not wants_gradients(x, bias):
        return product(x, store, optional_view(bias), trans_b, experts)
    if experts is not None and bias is not None and bias.requires_grad:
        y = multiplied(x, store, None, trans_b, experts)
        return y + bias[torch.from_numpy(experts)].to(y.dtype)
    return _Product.apply(x, store, bias, trans_b, experts)  # type: ignore[no-any-return,no-untyped-call]
