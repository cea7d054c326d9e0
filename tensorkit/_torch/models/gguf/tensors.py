"""Converts the tensors of a GGUF file. Blocks run along a row, so rows can move as they are."""

import gguf
import ml_dtypes
import numpy as np

from ...._args.formats import FORMATS
from ...._args.types import Array
from ...._ops.prepack import PrepackedMatrix, prepack, prepack_blocks
from ...._ops.quantize import quantize
from .file import StoredTensor

Kind = gguf.GGMLQuantizationType
_FLOATS = {Kind.F32: np.float32, Kind.F16: np.float16, Kind.BF16: ml_dtypes.bfloat16}
_ROWS_AT_ONCE = 256


def is_ours(kind: Kind) -> bool:
    return kind in _FLOATS or kind.name.lower() in FORMATS


def as_floats(tensor: StoredTensor) -> Array:
    return np.array(gguf.dequantize(tensor.data, tensor.kind), np.float32)


def in_q8_0(tensor: StoredTensor) -> StoredTensor:
    rows = tensor.data.reshape(-1, tensor.data.shape[-1])
    parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
    blocks = np.concatenate([quantize(gguf.dequantize(p, tensor.kind), "q8_0") for p in parts])
    return StoredTensor(tensor.shape, Kind.Q8_0, blocks.reshape(*tensor.shape[:-1], -1))


def joined(gate: StoredTensor, up: StoredTensor, interleaves: bool) -> StoredTensor:
    """Each expert's rows of both: in turns, or all the gate's first."""
    experts, rows, *rest = gate.shape
    data = np.stack([gate.data, up.data], axis=2 if interleaves else 1)
    shape = (experts, 2 * rows)
    return StoredTensor((*shape, *rest), gate.kind, data.reshape(*shape, *gate.data.shape[2:]))


def in_halves(tensor: StoredTensor, head_width: int) -> StoredTensor:
    """A Llama's file turns neighbours in pairs, and transformers the two halves of a head."""
    pairs = tensor.data.reshape(-1, head_width // 2, 2, *tensor.data.shape[1:])
    return tensor._replace(data=pairs.swapaxes(1, 2).reshape(tensor.data.shape))


def packed(tensor: StoredTensor, compute: str | None) -> PrepackedMatrix:
    if tensor.kind not in _FLOATS:
        return prepack_blocks(tensor.data, tensor.kind.name.lower(), compute=compute)
    floats = tensor.data.view(_FLOATS[tensor.kind])
    return prepack(floats, trans_b=True, compute=None if compute == "int8" else compute)
