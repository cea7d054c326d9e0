from .._args.types import Array

def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    window: int | None,
    scale: float | None,
    softcap: float | None,
    out: Array,
) -> None: ...
def usual_attention(
    q: object,
    k: object,
    v: object,
    mask: object,
    causal: object,
    window: object,
    scale: object,
    softcap: object,
    out: object,
    /,
) -> Array | None: ...
