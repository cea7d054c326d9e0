from .._args.types import Array

def quick_activation(
    function: tuple[int, float],
    x: object,
    gate: object,
    alpha: object,
    beta: object,
    out: object,
    dtype: object,
    /,
) -> Array | None: ...
def quick_elementwise(
    op: int,
    x0: object,
    x1: object,
    alpha0: object,
    alpha1: object,
    beta: object,
    out: object,
    dtype: object,
    /,
) -> Array | None: ...
def quick_softmax(x: object, axis: object, out: object, dtype: object, /) -> Array | None: ...
def quick_layer_norm(
    x: object, weight: object, bias: object, eps: object, out: object, dtype: object, /
) -> Array | None: ...
def quick_rms_norm(
    x: object, weight: object, eps: object, out: object, dtype: object, /
) -> Array | None: ...
def quick_rotary(
    x: object, cos: object, sin: object, interleaved: object, out: object, dtype: object, /
) -> Array | None: ...
def quick_top_k(
    x: object, k: object, axis: object, largest: object, /
) -> tuple[Array, Array] | None: ...
