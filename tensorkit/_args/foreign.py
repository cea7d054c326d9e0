"""What is not a NumPy float array: takes torch's tensors, and finds the remedy for the rest."""

from typing import Any

from ..errors import ArgumentError, DTypeError
from .types import Array, DType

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


def tensor_as_array(torch: Any, name: str, tensor: Any) -> Array:
    """A view of a torch tensor."""
    if not tensor.is_cpu:
        raise ArgumentError(
            f"{name} must be on the CPU, got a tensor on {tensor.device}: use .cpu()"
        )
    if tensor.layout != torch.strided:
        raise DTypeError(f"{name} must be dense, got a {tensor.layout} tensor: use .to_dense()")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name} requires grad, but would get no gradient: use .detach() or torch.no_grad()"
        )
    try:
        resolved = tensor.resolve_conj().resolve_neg()
        if tensor.dtype is torch.bfloat16:
            return resolved.view(torch.int16).numpy().view(_bfloat16(name))  # type: ignore[no-any-return]
        return resolved.numpy()  # type: ignore[no-any-return]
    except DTypeError:
        raise
    except (TypeError, RuntimeError) as error:
        raise DTypeError(
            f"{name} is a {tensor.dtype} tensor that NumPy cannot view: {error}"
        ) from None


def _bfloat16(name: str) -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError(f"{name} is bfloat16, which needs the ml_dtypes package") from None
    return ml_dtypes.bfloat16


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
    kind = type(value).__name__
    if kind == "PrepackedMatrix":
        return f"a {kind}, which can only be gemm's b: use .to_numpy()"
    return f"a {kind}" + (": use .toarray()" if hasattr(value, "toarray") else "")
