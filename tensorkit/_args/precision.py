"""The `compute` argument: the least precision that a caller accepts."""

from ..errors import ArgumentError
from .arrays import FLOAT64
from .scalars import choice
from .types import DType

NAMES = ("int8", "float32", "bfloat16x6", "bfloat16x3", "bfloat16", None)  # by tk_compute
INT8, FLOAT32, BFLOAT16X6, BFLOAT16X3, BFLOAT16, DEFAULT = range(len(NAMES))


def _numbers(*modes: int) -> dict[str, int]:
    return {str(NAMES[mode]): mode for mode in modes}


_OF_FLOATS = _numbers(FLOAT32, BFLOAT16X6, BFLOAT16X3, BFLOAT16)
_OF_BLOCKS = _numbers(INT8, FLOAT32, BFLOAT16)
_OF_ATTENTION = _numbers(FLOAT32, BFLOAT16)


def of_floats(compute: object) -> int:
    if isinstance(compute, str) and compute.lower() == "int8":
        raise ArgumentError(f"compute={compute!r} is for quantised weights, so it needs a format")
    return DEFAULT if compute is None else choice("compute", compute, _OF_FLOATS)


def of_blocks(compute: object) -> int:
    return INT8 if compute is None else choice("compute", compute, _OF_BLOCKS)


def of_attention(compute: object) -> int:
    return FLOAT32 if compute is None else choice("compute", compute, _OF_ATTENTION)


def refuse_float64(mode: int, **types: DType) -> None:
    for name, dtype in types.items():
        if dtype == FLOAT64 and BFLOAT16X6 <= mode <= BFLOAT16:
            raise ArgumentError(
                f"compute={NAMES[mode]!r} is less exact than float64, which is the type of"
                f" {name.replace('_', ' ')}: convert to float32, or leave compute out"
            )
