"""Passes CPU tensors to NumPy and back without copying them."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from .._args.types import Array, DType
from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError

_PLAIN_KEYS = functools.reduce(
    operator.or_,
    (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr()
        for name in ("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
    ),
)


def is_untraced() -> bool:
    """Whether no tracer, dispatch mode or transform of functorch is at work on this thread."""
    return torch._C._dispatch_tls_local_include_set().raw_repr() & ~_PLAIN_KEYS == 0  # type: ignore[no-any-return,unused-ignore]


def is_plain_eager(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether the dispatcher would only call the CPU kernel: no tracer, mode or odd tensor."""
    return (
        not torch.compiler.is_compiling()
        and not torch.overrides.has_torch_function(tensors)
        and is_untraced()
        and all(t is None or (isinstance(t, Tensor) and holds_its_values(t)) for t in tensors)
    )


def refuse_tangents(tensors: tuple[Tensor | None, ...]) -> None:
    """torch.library drops an operator's forward-mode tangents, which would read as a slope of 0."""
    if any(isinstance(t, Tensor) and unpack_dual(t).tangent is not None for t in tensors):  # type: ignore[no-untyped-call]
        raise NotImplementedError("tensorkit.torch has no forward-mode derivatives: use backward()")


def require_dense_cpu(**tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if not tensor.is_cpu:
            raise ArgumentError(
                f"{name} must be on the CPU, the only device that tensorkit has kernels for,"
                f" got a tensor on {tensor.device}"
            )
        if tensor.layout != torch.strided:
            raise DTypeError(f"{name} must be a dense tensor, got layout {tensor.layout}")


def holds_its_values(tensor: Tensor) -> bool:
    """Whether it is a dense CPU tensor whose memory is its values, and nothing stands between."""
    return torch._C._dispatch_keys(tensor).raw_repr() & ~_PLAIN_KEYS == 0  # type: ignore[no-any-return,unused-ignore]


class _Exported:
    """Skips the checks of `Tensor.__dlpack__`, which take longer than a small product."""

    __slots__ = ("capsule",)

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule


@functools.cache
def _bfloat16() -> DType:
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def viewed(tensor: Tensor) -> Array:
    """Of a tensor that holds its values. `Tensor.numpy()` would forbid resizing it for good."""
    capsule = torch._C._to_dlpack(tensor)
    if tensor.dtype is torch.bfloat16:
        return np.from_dlpack(_Exported(_tensorkit.relabelled(capsule, False))).view(_bfloat16())
    return np.from_dlpack(_Exported(capsule))


def optional_view(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else viewed(tensor)


def _as_array(name: str, tensor: Tensor) -> Array:
    try:
        return viewed(tensor.resolve_neg())
    except (BufferError, RuntimeError) as error:
        raise DTypeError(f"{name} must be of a type that NumPy has, got {tensor.dtype}") from error


def as_arrays(**tensors: Tensor | None) -> list[Array]:
    """Views of the tensors, in order. A None stays None."""
    require_dense_cpu(**tensors)
    return [t if t is None else _as_array(name, t) for name, t in tensors.items()]  # type: ignore[misc]


def as_tensor(array: Array) -> Tensor:
    """Takes over a new C-contiguous array."""
    if array.dtype.kind == "V":  # torch does not know NumPy's bfloat16
        capsule = _tensorkit.relabelled(array.view(np.int16).__dlpack__(), True)
        tensor = torch._C._from_dlpack(capsule)
    else:
        tensor = torch.from_numpy(array)
    # An empty array has other strides in NumPy than those which torch.compile is promised.
    return tensor if array.size else tensor.new_empty(array.shape)


def promoted_type(*tensors: Tensor | None) -> torch.dtype:
    """torch and tensorkit promote the four float types alike."""
    return functools.reduce(torch.promote_types, (t.dtype for t in tensors if t is not None))


def spread(gradients: Iterable[Tensor], wanted: Iterable[bool]) -> list[Tensor | None]:
    """An operator cannot return None, so a backward one leaves out what is not wanted."""
    remaining = iter(gradients)
    return [next(remaining) if wants else None for wants in wanted]
