"""Dense layers that take the same input, as q, k and v do."""

import itertools
from typing import Any

import numpy as np

from ..._args.types import Array
from ..._ops.gemm import gemm
from .dense import Dense
from .store import join


def _kind(layer: Dense) -> Any:
    matrix, bias_type = layer.store.whole, None if layer.bias is None else layer.bias.dtype.name
    return matrix.format, matrix.compute, matrix.dtype, matrix.shape[0], bias_type


class _Joined:
    def __init__(self, layers: list[Dense]) -> None:
        self.layers = layers
        join([layer.store for layer in layers])
        self.parts: list[Any] = [layer.store.held for layer in layers]
        self.biases: list[Any] = [layer.bias for layer in layers if layer.bias is not None]

    def __call__(self, x: Array) -> list[Array]:
        parts = self.parts
        if [layer.store.held for layer in self.layers] != parts:
            self.parts = []  # one was written to or used by itself, so let go of the joint matrix
            return [layer(x) for layer in self.layers]
        y = gemm(x, parts[0].whole, np.concatenate(self.biases) if self.biases else None)
        return [y[:, start:end] for _, start, end in parts]


class Siblings:
    """Neighbours that are kept in the same way can share one product."""

    def __init__(self, layers: list[Dense]) -> None:
        self.layers = layers
        self._groups: list[Dense | _Joined] = list(layers)

    def join(self) -> None:
        stores = [layer.store for layer in self.layers]
        if len(set(stores)) == len(stores) and all(store.is_transposed for store in stores):
            runs = [list(run) for _, run in itertools.groupby(self.layers, _kind)]
            self._groups = [_Joined(run) if len(run) > 1 else run[0] for run in runs]

    def __call__(self, x: Array) -> list[Array]:
        results: list[Array] = []
        for group in self._groups:
            results += group(x) if isinstance(group, _Joined) else [group(x)]
        return results
