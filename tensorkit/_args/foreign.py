"""What is not a NumPy float array: takes torch's tensors, and finds the remedy for the rest."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._native import _tensorkit
from ..errors import ArgumentError, DTypeError
from .types import Array, DType

_OWN_THREADS = nullcontext()
_AS_BFLOAT16 = "if it holds bfloat16 bits, use .view(ml_dtypes.bfloat16)"
_CONVERT = "convert it with .astype(np.float32)"
_REMEDIES = {
    "u1": f"if it holds quantised blocks, use prepack_blocks or dequantize; else {_CONVERT}",
    "u2": f"{_AS_BFLOAT16}; else {_CONVERT}",
    "i2": f"{_AS_BFLOAT16}; else {_CONVERT}",
    "V2": _AS_BFLOAT16,  # what np.save makes of bfloat16
    "c8": "pass its .real or .imag",
    "c16": "pass its .real or .imag",
}


def threads_of(*operands: object) -> AbstractContextManager[None]:
    """Inside `with`, calls run on torch's threads if an operand is a tensor."""
    for operand in operands:
        if operand is not None and type(operand) is not np.ndarray and is_tensor(operand):
            from .._torch.threads import torch_threads

            return torch_threads
    return _OWN_THREADS


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")  # if it was never imported, there is no tensor
    return isinstance(value, getattr(torch, "Tensor", ()))


def tensor_as_array(name: str, tensor: Any) -> Array:
    """A view of a torch tensor."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ArgumentError(
            f"{name} must be on the CPU, got a tensor on {tensor.device}: use .cpu()"
        )
    if tensor.is_nested:
        remedy = "pass each part of .unbind(), or use .to_padded_tensor(0)"
        raise DTypeError(f"{name} must be rectangular, got a nested tensor: {remedy}")
    if tensor.layout != torch.strided:
        raise DTypeError(f"{name} must be dense, got a {tensor.layout} tensor: use .to_dense()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name} requires grad, but would get no gradient: use .detach() or torch.no_grad()"
        )
    try:
        resolved = tensor.resolve_conj().resolve_neg()
        if tensor.dtype is torch.bfloat16:
            halves: Array = _view(resolved.view(torch.int16)).view(_bfloat16(name))
            return halves
        return _view(resolved)
    except DTypeError:
        raise
    except (TypeError, RuntimeError, BufferError) as error:
        raise DTypeError(
            f"{name} is a {tensor.dtype} tensor that NumPy cannot view: {error}"
        ) from None


def _view(tensor: Any) -> Array:
    from .._torch.tensors import holds_its_values, viewed

    return viewed(tensor) if holds_its_values(tensor) else tensor.numpy()


def tensor_as_output(name: str, tensor: Any) -> Array:
    """A writable view. Autograd is told of the write, as by any operator that works in place."""
    array, torch = tensor_as_array(name, tensor), sys.modules["torch"]
    if tensor.is_neg() or tensor.is_conj():
        raise ArgumentError(f"{name} must hold its values, got a lazily negated or conjugated view")
    torch.autograd.graph.increment_version(tensor)
    _tensorkit.make_writable(array)
    return array


def numpy_type(dtype: Any) -> Any:
    """NumPy's type for one of torch's. Anything else stays as it is."""
    if not isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        return dtype
    name = str(dtype).removeprefix("torch.")
    return _bfloat16("dtype") if name == "bfloat16" else name


def _bfloat16(name: str) -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError(f"{name} is bfloat16, which needs the ml_dtypes package") from None
    return ml_dtypes.bfloat16


def refuse_prepacked(name: str, value: object) -> None:
    """NumPy would wrap it in an array of one object. It is known by name, since it imports this."""
    if type(value).__name__ == "PrepackedMatrix":
        for_blocks = ", or .to_blocks() for its blocks" if name == "blocks" else ""
        raise DTypeError(
            f"{name} must be an array, got a PrepackedMatrix, which can only be gemm's b: use"
            f" .to_numpy() for its weights{for_blocks}"
        )


def remedy_for(dtype: DType) -> str:
    return _REMEDIES.get(dtype.str[1:], _CONVERT)


def described(name: str, value: Any, array: Array) -> str:
    """What came instead of floats, and what to do about it. `array` is what NumPy made of it."""
    is_sequence = isinstance(value, (tuple, list))
    if isinstance(value, str) or (is_sequence and len(value) == 2 and isinstance(value[0], str)):
        remedy = f": to name an activation, write activation={value!r}" if name == "bias" else ""
        return f"{value!r}{remedy}"
    if is_sequence:
        return f"values of type {array.dtype}"
    if value is None:
        return "None"
    if array.ndim or not array.dtype.hasobject or hasattr(value, "__array__"):
        return f"{array.dtype}: {remedy_for(array.dtype)}"
    return f"a {type(value).__name__}" + (": use .toarray()" if hasattr(value, "toarray") else "")
