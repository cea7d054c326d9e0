"""Finds who watches a module's calls."""

from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module


def has_global_hooks() -> bool:
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def forward_hooks(module: nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def recorder_of(hook: Any) -> Any:
    """Where a hook of transformers' own looks to see whether this call records outputs.

    Those hooks stay for good after one call with `output_hidden_states`, but then lie idle.
    """
    if getattr(hook, "__module__", None) != "transformers.utils.output_capturing":
        return None
    return hook.__globals__.get("_active_collector")


def is_watched(module: nn.Module) -> bool:
    """Whether a hook will look at the result of this call."""
    recorders = map(recorder_of, forward_hooks(module))
    return has_global_hooks() or any(r is None or r.get() for r in recorders)
