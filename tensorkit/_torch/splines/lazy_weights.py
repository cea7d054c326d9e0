"""Weights that wait for their input channels, as PyTorch Geometric's do."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter

from ...errors import ArgumentError


class LazyWeight(torch.nn.Module):
    """A module whose `weight` has the input channels on axis 1, and waits for them if unknown."""

    weight: Parameter

    def __init__(self, first_axis: int, in_channels: int, *last_axes: int) -> None:
        super().__init__()
        self._other_axes = [first_axis, *last_axes]
        if in_channels > 0:
            self.weight = Parameter(torch.empty(first_axis, in_channels, *last_axes))
        else:
            self.weight = UninitializedParameter()  # type: ignore[assignment]

    def _is_lazy(self) -> bool:
        return isinstance(self.weight, UninitializedParameter)

    def _materialize(self, in_channels: int) -> None:
        if isinstance(self.weight, UninitializedParameter):
            self.weight.materialize((self._other_axes[0], in_channels, *self._other_axes[1:]))
            self._reset_weight()

    def _reset_weight(self) -> None:
        if not self._is_lazy():
            out_channels = self._other_axes[-1]
            bound = math.sqrt(out_channels / self.weight.numel())
            torch.nn.init.uniform_(self.weight, -bound, bound)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A weight that has no shape yet cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self._is_lazy())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **more: Any) -> None:
        stored = state_dict.get(prefix + "weight")
        has_shape = isinstance(stored, Tensor) and not isinstance(stored, UninitializedParameter)
        if has_shape and stored.dim() > 1:
            self._materialize(stored.shape[1])
        super()._load_from_state_dict(state_dict, prefix, *args, **more)


class RootWeight(LazyWeight):
    """A dense layer with no bias. `SplineConv` fuses its `weight`, out x in, into its own pass."""

    __jit_unused_properties__: ClassVar = ["in_channels", "out_channels"]
    bias = None

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(out_channels, in_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset_weight()

    @property
    def in_channels(self) -> int:
        return -1 if self._is_lazy() else self.weight.shape[1]

    @property
    def out_channels(self) -> int:
        return self._other_axes[0]

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # type: ignore[attr-defined]
            self._materialize(x.size(-1))
        return torch.nn.functional.linear(x, self.weight)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias=False"


def for_each_dimension(name: str, value: Any, dims: int) -> list[Any]:
    """As in PyTorch Geometric, the last value is repeated and extra ones are dropped."""
    values: list[Any] = torch.as_tensor(value, device="cpu").reshape(-1).tolist()
    if dims > 0 and not values:
        raise ArgumentError(f"{name} must have at least one value, got {value!r}")
    return (values + values[-1:] * dims)[:dims]
