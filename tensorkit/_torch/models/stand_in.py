"""A `forward` for one module, which runs on the kernels when it can and in torch otherwise."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ..threads import torch_threads
from .readable import is_unobserved, outside_graphs
from .snapshot import Snapshot
from .stored import reduced


class Plan(Protocol):
    """What is known of a module, for as long as the module does not change."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """The module's result, or None, with nothing changed, for a call that torch must take."""


class StandIn:
    """Set as a module's own `forward`, which leaves its class, name and hooks as they were."""

    def __init__(self, module: nn.Module, planner: Callable[[Any], Plan | None]) -> None:
        self.module, self._planner = module, planner
        self._known: tuple[Snapshot, Plan | None] | None = None

    def plan(self) -> Plan | None:
        known = self._known
        if known is None or not known[0].is_current():
            plan = self._planner(self.module)
            known = self._known = Snapshot(self.module), plan
        return known[1]

    def can_plan(self) -> bool:
        return is_unobserved()

    def in_torch(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)

    @outside_graphs
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        plan = self.plan() if self.can_plan() else None
        if plan:
            with torch_threads:
                result = plan.run(*args, **kwargs)
            if result is not None:
                return result
        return self.in_torch(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self.module).forward.__get__(self.module))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("forward", self.module)


def class_name(instance: object) -> str:
    """Names a class exactly, with no need to import it."""
    cls = type(instance)
    return f"{cls.__module__}.{cls.__qualname__}"


def has_own_forward(module: nn.Module) -> bool:
    """Whether somebody else has given this instance a `forward`."""
    forward = vars(module).get("forward")
    if isinstance(forward, StandIn):
        return forward.module is not module
    return forward is not None and forward != type(module).forward.__get__(module)


def is_patched(module: nn.Module) -> bool:
    """Whether its class's `forward` comes from another file than the class that holds it."""
    owner = next(cls for cls in type(module).__mro__ if "forward" in vars(cls))
    return bool(vars(owner)["forward"].__module__ != owner.__module__)


def agrees(ours: Tensor | None, theirs: Tensor, tolerance: float) -> bool:
    if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return bool((ours.double() - theirs).norm() <= tolerance * theirs.double().norm())


def probe_values(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Leaves torch's random numbers as they were."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, dtype=torch.float32).to(dtype)
