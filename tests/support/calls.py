"""One call of every function, for the tests of what all of them promise."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
from support import F32

import tensorkit as tk

SPLINE = {"kernel_size": [3, 4], "is_open_spline": [True, False], "degree": 1}
GRADIENTS = tk.SplineConvGrads._fields


def uniform(shape, dtype=F32, seed=0):
    """Values in [0, 1], which suit every argument."""
    return np.random.default_rng(seed).random(shape).astype(dtype)


def indices(shape, count):
    return np.random.default_rng(0).integers(count, size=shape)


@dataclass(frozen=True)
class Call:
    """`shapes` names the float operands, with a letter for each axis. `rest` gives the others."""

    function: Callable
    shapes: dict[str, str]
    rest: Callable = field(default=lambda n: {})
    is_arithmetic: bool = True

    def operands(self, n, dtype=F32):
        sizes = {"n": n, "e": 4 * n, "d": 2, "s": 4, "k": 12}
        return {
            name: uniform([sizes[axis] for axis in axes], dtype, seed)
            for seed, (name, axes) in enumerate(self.shapes.items())
        }

    def at_size(self, n):
        """The function of the operands alone."""
        return functools.partial(self.function, **self.rest(n))

    def ready(self, n, dtype=F32):
        """The function of no arguments."""
        return functools.partial(self.at_size(n), **self.operands(n, dtype))

    def takes(self, parameter):
        return parameter in inspect.signature(self.function).parameters


def _graph(n, aggr):
    return tk.SplineGraph(
        indices((2, 4 * n), n), uniform((4 * n, 2)), **SPLINE, num_nodes=n, aggr=aggr
    )


def _through_a_new_graph(edge_index, num_nodes, pseudo, x, weight):
    graph = tk.SplineGraph(edge_index, pseudo, **SPLINE, num_nodes=num_nodes)
    return tk.spline_conv(x, graph, weight)


def _through_prepack(b):
    return tk.prepack(b).to_numpy()


def _cross_entropy_and_gradient(logits, labels):
    losses = tk.cross_entropy(logits, labels)
    grad = np.empty(np.shape(logits), losses.dtype)
    return tk.cross_entropy(logits, labels, grad=grad), grad


def _pack_three(first, second, third, out=None):
    return tk.pack([first, second, third], -1, out=out)


_WEIGHTING = {"x": "en", "weight": "knn", "basis": "es"}
_CONV = {"x": "nn", "weight": "knn", "root_weight": "nn"}
CALLS = {
    "gemm": Call(tk.gemm, {"a": "nn", "b": "nn", "bias": "n"}, lambda n: {"activation": "tanh"}),
    "gemm row": Call(tk.gemm, {"a": "n", "b": "nn", "bias": "n"}),
    "gemm column": Call(tk.gemm, {"a": "nn", "b": "n"}),
    "gemm transposed": Call(tk.gemm, {"a": "snn", "b": "nn"}, lambda n: {"trans_b": True}),
    "gemm prepacked": Call(
        tk.gemm, {"a": "nn"}, lambda n: {"b": tk.prepack(uniform((n, n)), dtype="f2")}
    ),
    "gemm quantised": Call(
        tk.gemm, {"a": "nn"}, lambda n: {"b": tk.prepack(uniform((n, n)), format="q4_k")}
    ),
    "gemm dequantised": Call(
        tk.gemm,
        {"a": "nn"},
        lambda n: {"b": tk.prepack(uniform((n, n)), format="q6_k", compute="float32")},
    ),
    "gemm back through weights": Call(
        tk.gemm,
        {"a": "nn"},
        lambda n: {"b": tk.prepack(uniform((n, n)), format="q4_0"), "trans_b": True},
    ),
    "gemm experts": Call(
        tk.gemm,
        {"a": "nn", "bias": "n"},
        lambda n: {"b": tk.prepack(uniform((3, n, n)), format="q8_0"), "experts": indices(n, 3)},
    ),
    "prepack": Call(_through_prepack, {"b": "nn"}),
    "activation": Call(tk.activation, {"x": "nn"}, lambda n: {"kind": "gelu"}),
    "slope from x": Call(
        tk.activation_backward, {"dy": "nn", "x": "nn"}, lambda n: {"kind": "silu"}
    ),
    "slope from y": Call(
        tk.activation_backward, {"dy": "nn", "y": "nn"}, lambda n: {"kind": "tanh"}
    ),
    "elementwise": Call(tk.elementwise, {"x0": "nn", "x1": "nn"}, lambda n: {"op": "mul"}),
    "elementwise row": Call(tk.elementwise, {"x0": "n", "x1": "nn"}, lambda n: {"op": "sub"}),
    "softmax": Call(tk.softmax, {"x": "nn"}),
    "softmax columns": Call(tk.softmax, {"x": "nn"}, lambda n: {"axis": 0}),
    "layer_norm": Call(tk.layer_norm, {"x": "nn", "weight": "n", "bias": "n"}),
    "gated activation": Call(tk.activation, {"x": "nn", "gate": "nn"}, lambda n: {"kind": "silu"}),
    "rms_norm": Call(tk.rms_norm, {"x": "nn", "weight": "n"}),
    "rotary": Call(tk.rotary, {"x": "nns", "cos": "nd", "sin": "nd"}),
    "rotary interleaved": Call(
        tk.rotary, {"x": "nk", "cos": "ns", "sin": "s"}, lambda n: {"interleaved": True}
    ),
    "top_k": Call(tk.top_k, {"x": "ne"}, lambda n: {"k": n}),
    "top_k columns": Call(tk.top_k, {"x": "kn"}, lambda n: {"k": 3, "axis": 0}),
    "attention": Call(
        tk.attention, {"q": "snn", "k": "dnn", "v": "dnn"}, lambda n: {"causal": True}
    ),
    "attention masked": Call(
        tk.attention, {"q": "nn", "k": "en", "v": "en"}, lambda n: {"mask": uniform(4 * n) > 0.3}
    ),
    "attention with sinks": Call(
        tk.attention, {"q": "snn", "k": "dnn", "v": "dnn"}, lambda n: {"sinks": uniform(4)}
    ),
    "attention backward": Call(
        tk.attention_backward,
        {"dy": "snn", "q": "snn", "k": "dnn", "v": "dnn"},
        lambda n: {"causal": True},
    ),
    "gated slope": Call(
        tk.activation_backward, {"dy": "nn", "x": "nn", "gate": "nn"}, lambda n: {"kind": "silu"}
    ),
    "softmax backward": Call(tk.softmax_backward, {"dy": "nn", "y": "nn"}),
    "softmax backward, columns": Call(
        tk.softmax_backward, {"dy": "nn", "y": "nn"}, lambda n: {"axis": 0}
    ),
    "layer_norm backward": Call(tk.layer_norm_backward, {"dy": "snn", "x": "snn", "weight": "n"}),
    "rms_norm backward": Call(tk.rms_norm_backward, {"dy": "en", "x": "en", "weight": "n"}),
    "cross_entropy": Call(
        _cross_entropy_and_gradient, {"logits": "nk"}, lambda n: {"labels": indices(n, 12)}
    ),
    "transpose": Call(tk.transpose, {"x": "nn"}, is_arithmetic=False),
    "broadcast_to": Call(tk.broadcast_to, {"x": "n"}, lambda n: {"shape": (n, n)}, False),
    "pack": Call(_pack_three, {"first": "nn", "second": "nn", "third": "nn"}, is_arithmetic=False),
    "unpack": Call(tk.unpack, {"x": "nns"}, lambda n: {"axis": -1}, False),
    "basis": Call(lambda pseudo: tk.spline_basis(pseudo, **SPLINE, dtype=F32), {"pseudo": "ed"}),
    "basis backward": Call(
        functools.partial(tk.spline_basis_backward, **SPLINE, dtype=F32),
        {"grad_basis": "es", "pseudo": "ed"},
    ),
    "weighting": Call(
        tk.spline_weighting, _WEIGHTING, lambda n: {"weight_index": indices((4 * n, 4), 12)}
    ),
    "weighting backward": Call(
        tk.spline_weighting_backward,
        {"grad_out": "en", **_WEIGHTING},
        lambda n: {"weight_index": indices((4 * n, 4), 12)},
    ),
    "graph": Call(
        _through_a_new_graph,
        {"pseudo": "ed", "x": "nn", "weight": "knn"},
        lambda n: {"edge_index": indices((2, 4 * n), n), "num_nodes": n},
    ),
}
for _aggr in ("mean", "max"):
    CALLS[f"conv {_aggr}"] = Call(
        tk.spline_conv, {**_CONV, "bias": "n"}, lambda n, aggr=_aggr: {"graph": _graph(n, aggr)}
    )
    CALLS[f"conv {_aggr} backward"] = Call(
        tk.spline_conv_backward,
        {"grad_preactivation": "nn", **_CONV},
        lambda n, aggr=_aggr: {"graph": _graph(n, aggr), "wrt": GRADIENTS},
    )


def each_call(condition=lambda call: True):
    chosen = {name: call for name, call in CALLS.items() if condition(call)}
    return pytest.mark.parametrize("call", chosen.values(), ids=chosen)


def each_call_with(parameter):
    return each_call(lambda call: call.takes(parameter))
