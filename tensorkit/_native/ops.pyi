from .._args.types import Array
from .layout import *  # noqa: F403
from .quick_ops import *  # noqa: F403

def activation_kinds() -> list[tuple[str, float | None]]: ...
def has_slope_from_y(function: tuple[int, float]) -> bool: ...
def activation(
    function: tuple[int, float],
    alpha: float,
    x: Array,
    gate: Array | None,
    beta: float,
    out: Array,
    /,
) -> None: ...
def activation_backward(
    function: tuple[int, float],
    alpha: float,
    x_or_y: Array,
    is_y: bool,
    dy: Array,
    beta: float,
    out: Array,
    /,
) -> None: ...
def elementwise(
    op: int, alpha0: float, x0: Array, alpha1: float, x1: Array, beta: float, out: Array, /
) -> None: ...
def softmax(x: Array, axis: int, out: Array, /) -> None: ...
def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float, out: Array, /
) -> None: ...
def rms_norm(x: Array, weight: Array | None, eps: float, out: Array, /) -> None: ...
def rotary(x: Array, cos: Array, sin: Array, interleaved: bool, out: Array, /) -> None: ...
def top_k(x: Array, axis: int, largest: bool, values: Array, indices: Array, /) -> None: ...
