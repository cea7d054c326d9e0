"""The seeded choices of one random case."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import Array, Call, Case

Shape = tuple[int, ...]

MOST_ELEMENTS = 2_000_000
TOLERANCES = {np.float16: 3e-2, np.float32: 1e-3, np.float64: 1e-9}


class Draw:
    """One case's choices. It keeps a description of each, which becomes the case's name."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.dtype = self.choice(np.float32, np.float32, np.float32, np.float64, np.float16)
        self.words = [np.dtype(self.dtype).name]

    def choice(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def size(self, most: float, least: float = 1) -> int:
        return round(math.exp(self.random.uniform(math.log(least), math.log(max(most, least)))))

    def shape(self, rank: int = 0, most: float = MOST_ELEMENTS) -> Shape:
        """Sizes whose product is spread evenly in its logarithm. Some are powers of two."""
        shares = self.random.dirichlet(np.ones(rank or self.choice(1, 2, 2, 2, 3, 4)))
        sizes = self.size(most, min(100, most)) ** shares
        return tuple(self.choice(round(n), round(n), 2 ** round(math.log2(n))) for n in sizes)

    def note(self, name: str, value: Any) -> Any:
        self.words.append(f"{name}={value}")
        return value

    def array(self, shape: Shape) -> Array:
        layout = self.choice("packed", "packed", "packed", "permuted", "padded", "stepped")
        order = self.random.permutation(len(shape)) if layout == "permuted" else range(len(shape))
        *outer, last = (shape[axis] for axis in order)
        room = {"padded": last + 3, "stepped": 2 * last}.get(layout, last)
        whole = self.random.random((*outer, room), np.float32) * 6 - 3
        step = 2 if layout == "stepped" else 1
        array = whole.astype(self.dtype)[..., : step * last : step].transpose(np.argsort(order))
        strides = "" if array.flags.c_contiguous else [s // array.itemsize for s in array.strides]
        self.words.append("x".join(map(str, shape)) + str(strides).replace(" ", ""))
        return array

    def against(self, ours: Call, peers: dict[str, Call], exact: bool = False) -> Case:
        return Case(" ".join(self.words), ours, peers, 0 if exact else TOLERANCES[self.dtype])

    def case(self, ours: Call, numpy: Call | None, in_torch: Call, exact: bool = False) -> Case:
        return self.against(ours, {"torch": in_torch} | ({"NumPy": numpy} if numpy else {}), exact)

    def alike(
        self,
        ours: Any,
        numpy: Any,
        in_torch: Any,
        *arrays: Array,
        then: Any = (),
        exact: bool = False,
    ) -> Case:
        """Three functions of the same arrays. Ours takes `then` too, and NumPy may have none."""
        tensors = map(torch.from_numpy, arrays)
        theirs = numpy and partial(numpy, *arrays)
        return self.case(partial(ours, *arrays, *then), theirs, partial(in_torch, *tensors), exact)
