"""Tells whether a fused kernel may stand in for a module, and whether PyG is rewriting one."""

import sys
import traceback
from typing import Any

import torch
from torch.nn.modules import module as _global

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_GLOBAL_HOOKS = tuple(f"_global{hooks}" for hooks in _HOOKS)


def has_hooks(module: torch.nn.Module) -> bool:
    return any(getattr(module, hooks) for hooks in _HOOKS) or any(
        getattr(_global, hooks) for hooks in _GLOBAL_HOOKS
    )


def is_unchanged(module: torch.nn.Module, name: str, method: Any) -> bool:
    """Whether neither a subclass nor the instance has replaced a method."""
    return getattr(type(module), name) is method and name not in module.__dict__


def is_in_to_hetero() -> bool:
    """PyG tells a module nothing as it copies it for each type, so only the stack can say."""
    return any(
        frame.f_globals.get("__name__", "").startswith("torch_geometric.nn.to_hetero")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
