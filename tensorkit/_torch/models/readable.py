"""Decides whether kernels may read a call's tensors."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..tensors import holds_its_values, is_untraced

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def outside_graphs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of it, without importing the compiler until it is called."""
    return torch._disable_dynamo(function)  # type: ignore[attr-defined,no-any-return,unused-ignore]


def is_plain(value: Any) -> TypeGuard[Tensor]:
    """Whether it is a dense CPU tensor whose memory holds its values, and nothing else."""
    return (type(value) is Tensor or type(value) is torch.nn.Parameter) and holds_its_values(value)


def is_readable(value: Any) -> bool:
    """Whether a kernel may read it behind autograd's back."""
    return is_plain(value) and not (value.requires_grad and torch.is_grad_enabled())


def holds_floats(value: Any) -> bool:
    return is_plain(value) and value.dtype in FLOATS and value.numel() > 0


def is_float_input(value: Any) -> bool:
    return holds_floats(value) and not (value.requires_grad and torch.is_grad_enabled())


def wants_gradients(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_unobserved() -> bool:
    """Whether no tracer, mode, transform or autocast expects to see torch's operators."""
    return (
        is_untraced()
        and not torch._C._is_torch_function_mode_enabled()
        and not torch.is_autocast_enabled("cpu")
        and forward_ad._current_level < 0
    )
