"""Measures the activations' worst errors. Running this file prints the manual's tables.

tests/c/sweep does the same for every float32, which is too many for Python.
"""

import functools

import mpmath
import numpy as np
import oracles
from support import BF16, F16, F32, F64, eps, finfo

import tensorkit as tk
from tensorkit._native import _tensorkit

GELUS = ("gelu", "gelu_tanh")


def _sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def _gelu_tanh(x):
    cubic = x + mpmath.mpf("0.044715") * x**3
    return x * _sigmoid(2 * mpmath.sqrt(2 / mpmath.pi) * cubic)


_EXACT = {
    "identity": lambda x: x,
    "relu": lambda x: max(x, 0),
    "relu6": lambda x: min(max(x, 0), 6),
    "leaky_relu": lambda x: x if x > 0 else 0.01 * x,
    "elu": lambda x: x if x > 0 else mpmath.expm1(x),
    "sigmoid": _sigmoid,
    "tanh": mpmath.tanh,
    "softsign": lambda x: x / (1 + abs(x)),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "gelu_tanh": _gelu_tanh,
}


def _difference_quotient(f, x):
    """Steps away from 0, so as not to cross the kink there."""
    step = mpmath.mpf(2) ** -80 * mpmath.sign(x)
    return (f(x + step) - f(x)) / step


@functools.cache
def inputs(dtype, count):
    """Every finite value of a half type, or about `count` values of a wider one."""
    if dtype == F64:
        random = np.random.default_rng(0)
        sizes = [random.uniform(0, reach, count // 5) for reach in (1, 6, 40, 750)]
        sizes.append(10 ** random.uniform(-300, 20, count // 5))
        return np.concatenate(sizes) * random.choice([-1, 1], count // 5 * 5)
    step = 2**32 // count + 1 if dtype == F32 else 1
    values = np.arange(0, 256**dtype.itemsize, step).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(invalid="ignore"):
        return values[np.isfinite(values)]


@functools.lru_cache(maxsize=2)
def truth(kind, dtype, count, slope):
    """The true results, as float64 and what float64 leaves over."""
    x = inputs(dtype, count)
    if dtype != F64:
        return (oracles.slope if slope else oracles.activation)(x, kind), 0.0
    with mpmath.workprec(200):
        f, points = _EXACT[kind], [mpmath.mpf(value) for value in x.tolist()]
        exact = [_difference_quotient(f, at) if slope else f(at) for at in points]
        return np.array([(float(y), float(y - float(y))) for y in exact]).T


def worst_error(function, kind, dtype, count, slope=False):
    """In ULP for values and in eps for slopes, leaving out the errors that the bounds leave out."""
    high, low = truth(kind, dtype, count, slope)
    with np.errstate(all="ignore"):
        miss = np.abs(oracles.wide(function(inputs(dtype, count), kind)) - high - low)
    uncounted = 1e-290 if dtype == F64 else 1e-30
    if kind in GELUS and not slope:
        uncounted = eps(F64 if dtype == F64 else F32) / 8
    size = np.maximum(np.abs(high), float(finfo(dtype).tiny))
    unit = eps(dtype) * (1 if slope else np.ldexp(0.5, np.frexp(size)[1]))
    return float(np.max(np.where(miss <= uncounted, 0, miss) / unit))


def slope_of(x, kind):
    return tk.activation_backward(np.ones_like(x), kind, x=x)


def _torch(x, kind):
    import torch

    name, options = ("gelu", {"approximate": "tanh"}) if kind == "gelu_tanh" else (kind, {})
    return getattr(torch.nn.functional, name)(torch.from_numpy(x), **options).numpy()


def _onnxruntime(x, kind):
    import onnx.parser
    import onnxruntime

    graph = {
        "leaky_relu": "y = LeakyRelu(x)",
        "silu": "s = Sigmoid(x) y = Mul(x, s)",
        "gelu_tanh": 'y = Gelu<approximate="tanh">(x)',
    }.get(kind, f"y = {kind.title()}(x)")
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> f (float[N] x) => (float[N] y) {{ {graph} }}'
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def _on_every_isa(function, *arguments):
    errors = []
    for isa in tk.runtime_info()["available_isas"]:
        _tensorkit.select_isa(isa)
        errors.append(worst_error(function, *arguments))
    return max(errors)


def _print_table(columns):
    print("| kind |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for kind in oracles.KINDS[3:]:
        errors = [measure(kind) for measure in columns.values()]
        cells = [f"{error:.2f}" if error < 100 else f"{error:.2g}" for error in errors]
        print(f"| `{kind}` |", " | ".join(cells), "|", flush=True)
    print()


def main():
    _print_table(
        {
            "tensorkit": lambda kind: _on_every_isa(tk.activation, kind, F32, 2**23),
            "torch": lambda kind: worst_error(_torch, kind, F32, 2**23),
            "ONNX Runtime": lambda kind: worst_error(_onnxruntime, kind, F32, 2**23),
        }
    )
    _print_table(
        {
            f"{dtype} {'slope' if slope else 'value'}": lambda kind, dtype=dtype, slope=slope: (
                _on_every_isa(slope_of if slope else tk.activation, kind, dtype, 25_000, slope)
            )
            for dtype in (F64, F16, BF16)
            for slope in (False, True)
        }
    )


if __name__ == "__main__":
    main()
