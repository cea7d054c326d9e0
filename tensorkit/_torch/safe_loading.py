"""Lets `torch.load` open a `PrepackedMatrix` with its defaults, which refuse unlisted names.

Such a pickle holds NumPy arrays. Listing `numpy.ndarray` itself would let any file make an array of
objects out of raw bytes, so that name leads to a class that holds nothing but numbers.
"""

import contextlib
import pickle
from typing import Any

import numpy as np
import torch

from .._stored import rebuild

_TYPES: list[Any] = [np.uint8, np.float16, np.float32, np.float64]
with contextlib.suppress(ImportError):
    import ml_dtypes

    _TYPES.append(ml_dtypes.bfloat16)


class _Numbers(np.ndarray):
    def __new__(cls, *_: Any) -> "_Numbers":
        raise pickle.UnpicklingError("a stored array is never made by calling numpy.ndarray")

    def __setstate__(self, state: Any) -> None:
        version, shape, stored, *rest = state
        if stored.kind not in "biufc" and stored.type not in _TYPES:
            raise pickle.UnpicklingError(f"a stored array must hold numbers, got {stored}")
        # Made anew, since a file can set any flag of a type that it has built.
        dtype = np.dtype(stored.type).newbyteorder(stored.byteorder)
        super().__setstate__((version, shape, dtype, *rest))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _empty_array(*_: Any) -> _Numbers:
    return np.empty(0, np.uint8).view(_Numbers)


def allow_stored_matrices() -> None:
    """Names are given, so that other code that lists NumPy's for a while does not unlist ours."""
    names: dict[str, Any] = {"numpy.ndarray": _Numbers, "numpy.dtype": np.dtype}
    names |= {f"numpy.{core}.multiarray._reconstruct": _empty_array for core in ("core", "_core")}
    names |= {f"ml_dtypes.{kind.__name__}": kind for kind in _TYPES if np.dtype(kind).kind == "V"}
    # No file names these, but torch sets the state only of objects whose class is listed.
    names |= {f"tensorkit.{kind.__name__}": type(np.dtype(kind)) for kind in _TYPES}
    torch.serialization.add_safe_globals([rebuild, *zip(names.values(), names, strict=True)])
