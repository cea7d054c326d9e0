from .._args.types import Array

class Prepacked:
    def __init__(self, b: Array, of_type: Array) -> None: ...
    def nbytes(self) -> int: ...
    def unpack(self, out: Array) -> None: ...

def gemm(
    a: Array,
    b: Array,
    packed_b: Prepacked | None,
    bias: Array | None,
    function: tuple[int, float],
    alpha: float,
    beta: float,
    out: Array,
    /,
) -> None: ...
