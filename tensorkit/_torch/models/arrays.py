"""Decides whether kernels may read a call's tensors."""

from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..._args.types import Array
from ..tensors import _PLAIN_KEYS, holds_its_values, viewed

# Keeps torch.compile out of a function, without importing the compiler until it is called.
outside_graphs: Any = torch._disable_dynamo  # type: ignore[attr-defined]

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def is_plain(value: Any) -> TypeGuard[Tensor]:
    """Whether it is a dense CPU tensor whose memory holds its values, and nothing else."""
    return (type(value) is Tensor or type(value) is torch.nn.Parameter) and holds_its_values(value)


def is_readable(value: Any) -> bool:
    """Whether a kernel may read it behind autograd's back."""
    return is_plain(value) and not (value.requires_grad and torch.is_grad_enabled())


def is_float_input(value: Any) -> bool:
    return is_readable(value) and value.dtype in FLOATS and value.numel() > 0


def is_unobserved() -> bool:
    """Whether no tracer, mode, transform or autocast expects to see torch's operators."""
    return (
        torch._C._dispatch_tls_local_include_set().raw_repr() & ~_PLAIN_KEYS == 0
        and not torch._C._is_torch_function_mode_enabled()
        and not torch.is_autocast_enabled("cpu")
        and forward_ad._current_level < 0
    )


def optional_view(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else viewed(tensor)
