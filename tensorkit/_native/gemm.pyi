from .._args.types import Array

class Prepacked:
    def nbytes(self) -> int: ...
    def unpack(self, out: Array) -> None: ...
    def unpack_blocks(self, blocks: Array) -> None: ...

def prepack(b: Array, of_type: Array, /) -> Prepacked: ...
def prepack_blocks(format: int, compute: int, k: int, blocks: Array, /) -> Prepacked: ...
def prepack_quantized(format: int, compute: int, b: Array, /) -> Prepacked | None: ...
def gemm(
    a: object,
    b: object,
    packed_b: Prepacked | None,
    bias: object,
    function: tuple[int, float],
    trans_a: object,
    trans_b: object,
    alpha: object,
    beta: object,
    out: object,
    is_checked: bool,
    /,
) -> Array | None: ...
