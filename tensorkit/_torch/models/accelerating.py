"""The one call."""

import fnmatch
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from torch import nn

from ..._ops.prepack import prepack
from ...errors import ArgumentError, DTypeError
from .checkpoints import unpack_in_state_dict
from .config_view import ConfigView, has_sinks, takes_our_attention
from .dense import is_dense, plan_dense
from .formats import KEEPING, Keeping
from .loss import Loss, takes_our_loss
from .norms import is_norm, plan_norm
from .packing import pack_weights, return_freed_memory
from .stand_in import StandIn, has_own_forward
from .stand_ins import has_stand_in, stand_in_for
from .weight import PackedWeight

Model = TypeVar("Model", bound=nn.Module)

_SKIP = "_tensorkit_skip"  # an attribute of the model, which pickles hold


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        hint = ": pass its .model" if isinstance(getattr(model, "model", None), nn.Module) else ""
        raise DTypeError(f"model must be a torch.nn.Module, got {type(model).__name__}{hint}")


def checked_keeping(format: str | None, compute: str | None) -> Keeping:
    """As `prepack` spells them, which is also who checks them."""
    sample = prepack(np.zeros((1, 1), np.float32), format=format, compute=compute)
    return Keeping(sample.format, sample.compute)


def _checked_patterns(skip: Any) -> tuple[str, ...]:
    is_single = isinstance(skip, str) or not isinstance(skip, Iterable)
    patterns = [skip] if is_single else list(skip)
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise DTypeError(f"skip must hold names of submodules, got {type(pattern).__name__}")
    return tuple(sorted(set(patterns)))


def _skipped(model: nn.Module, patterns: tuple[str, ...]) -> set[nn.Module]:
    named = dict(model.named_modules(remove_duplicate=False))
    roots = []
    for pattern in patterns:
        matches = [module for name, module in named.items() if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            near = next((name for name in named if fnmatch.fnmatchcase(name, f"*{pattern}")), None)
            raise ArgumentError(
                f"skip has {pattern!r}, which matches no submodule's whole name"
                + (f": {'*' + pattern!r} would match {near!r}" if near else "")
            )
        roots += matches
    return {module for root in roots for module in root.modules()}


def _adapters(model: nn.Module) -> set[nn.Module]:
    """PEFT's are there to be trained, swapped and merged."""
    return {
        part
        for module in model.modules()
        for name, child in module.named_children()
        if name in getattr(type(module), "adapter_layer_names", ())
        for part in child.modules()
    }


def _refuse_other_arguments(
    model: nn.Module, skipped: set[nn.Module], asked: Keeping, patterns: tuple[str, ...]
) -> None:
    for name, module in model.named_modules():
        before = vars(module).get(KEEPING, asked[:2])
        if before != asked[:2] and (module is model or module not in skipped):
            raise ArgumentError(
                f"{name or 'model'} was accelerated with format={before[0]!r} and"
                f" compute={before[1]!r}, got {asked.format!r} and {asked.compute!r}:"
                " load the model again to change them"
            )
    if (before := vars(model).get(_SKIP, patterns)) != patterns:
        raise ArgumentError(
            f"model was accelerated with skip={before}, got {patterns}:"
            " load the model again to change it"
        )


def _wants_stand_in(module: nn.Module, skipped: set[nn.Module]) -> bool:
    if not has_stand_in(module) or has_own_forward(module):
        return False
    if isinstance(vars(module).get("forward"), StandIn) or not skipped.isdisjoint(module.modules()):
        return False
    if is_dense(module):
        return plan_dense(module) is not None
    if is_norm(module):
        return plan_norm(module) is not None
    return any(isinstance(parameter, PackedWeight) for parameter in module.parameters())


def install(
    model: nn.Module, asked: Keeping, patterns: tuple[str, ...], skipped: set[nn.Module]
) -> bool:
    """All that follows the packing. False if nothing in the model runs on the kernels."""
    left_alone = skipped | _adapters(model)
    modules = [module for module in model.modules() if module not in left_alone]
    for module in modules:
        if takes_our_attention(module):
            vars(module)["config"] = ConfigView(module.config, has_sinks(module))
        if takes_our_loss(module):
            module.loss_function = Loss(module)  # type: ignore[assignment]
        if _wants_stand_in(module, skipped):
            vars(module)["forward"] = stand_in_for(module)
    ours = (StandIn, ConfigView)
    if not any(isinstance(value, ours) for m in model.modules() for value in vars(m).values()):
        return False
    for module in modules:
        vars(module)[KEEPING] = asked[:2]
    vars(model).update({KEEPING: asked[:2], _SKIP: patterns})
    for module in modules:  # so that the first call is as quick as the rest
        if isinstance(forward := vars(module).get("forward"), StandIn) and forward.can_plan():
            forward.plan()
    return_freed_memory()
    return True


def accelerate(
    model: Model,
    format: str | None = None,
    *,
    compute: str | None = None,
    skip: str | Iterable[str] = (),
) -> Model:
    """Make a model run on tensorkit's kernels, in place, and return it.

    The weights of dense layers are packed and frozen, and their floats are freed. Attention, norms
    and known transformer blocks run on the kernels too, and everything else stays in torch. A
    second call changes nothing, and raises if its arguments differ.

    Parameters
    ----------
    model
        Any module on the CPU: one from transformers, a `SentenceTransformer`, or your own.
    format
        `None` keeps the weights' type, and so the results. One of `quantize`'s formats makes the
        model smaller and faster. Routers, classifiers and a language model's head stay more exact.
    compute
        The least precision that will do, as for `prepack`. `"bfloat16"` holds for attention too.
    skip
        Submodules to leave alone, as `fnmatch` patterns of the names in `model.named_modules()`.
        A pattern that matches nothing is an error.

    Examples
    --------
    >>> import torch
    >>> from tensorkit.torch import accelerate
    >>> model = accelerate(torch.nn.Sequential(torch.nn.Linear(64, 256)), "q8_0")
    >>> model(torch.ones(3, 64)).shape
    torch.Size([3, 256])
    """
    require_module(model)
    asked, patterns = checked_keeping(format, compute), _checked_patterns(skip)
    skipped = _skipped(model, patterns)
    _refuse_other_arguments(model, skipped, asked, patterns)
    if _SKIP in vars(model):
        return model

    try:
        pack_weights(model, skipped | _adapters(model), asked)
    finally:  # a model that ran out of memory half way can still be saved
        unpack_in_state_dict(model)
    if not install(model, asked, patterns, skipped):
        warnings.warn(
            f"accelerate changed nothing in this {type(model).__name__}: it found no dense layer,"
            " norm or attention that it knows, on the CPU and not skipped",
            stacklevel=2,
        )
    return model
