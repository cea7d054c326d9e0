"""How large calls are predicted to scale, and how well that prediction holds on real threads."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import report
import simulation
import splinecnn_cases
from harness import Call, best_medians, normal

import tensorkit as tk

THREADS = [1, 2, 4, 8, 16, 32, 64]


def _spline_step(layer: splinecnn_cases.Layer) -> Call:
    """Builds the graph if it changes with each batch, and takes the gradients in training."""
    x, grad, module = layer.x.detach().numpy(), layer.grad.numpy(), layer.module
    state = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
    weight, bias, root = state["weight"], state["bias"], state["lin.weight"].T
    build = partial(tk.SplineGraph, *layer.graph, layer.size, num_nodes=len(x), aggr=layer.aggr)
    kept = build()

    def step() -> None:
        graph = build() if layer.new_graphs else kept
        tk.spline_conv(x, graph, weight, root_weight=root, bias=bias)
        if layer.trains:
            tk.spline_conv_backward(grad, x, graph, weight, root_weight=root)

    return step


def calls() -> Iterator[tuple[str, Call]]:
    a, b = normal(2048, 2048), normal(2048, 2048)
    yield "gemm 2048x2048x2048", partial(tk.gemm, a, b)
    x, weight = normal(512, 4096), normal(4096, 4096)
    yield "prepacked 512x4096x4096", partial(tk.gemm, x, tk.prepack(weight))
    packed = tk.prepack(weight, format="q4_0")
    yield "q4_0 512x4096x4096", partial(tk.gemm, x, packed)
    packed = tk.prepack(normal(4096, 14336), format="q8_0")
    yield "q8_0 1x4096x14336", partial(tk.gemm, x[:1], packed)
    q, (k, v) = normal(1, 9, 2048, 64), normal(2, 1, 3, 2048, 64)
    yield "causal attention, 2048 tokens", partial(tk.attention, q, k, v, causal=True)
    q, (k, v) = normal(1, 32, 1, 128), normal(2, 1, 8, 8192, 128, dtype=np.float16)
    yield "decoding attention, 8192 keys", partial(tk.attention, q, k, v)
    for layer in splinecnn_cases.layers():
        yield layer.name, _spline_step(layer)


def _draw(speed_ups: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(THREADS, THREADS, color="black", linewidth=0.8, label="perfect scaling")
    for index, (name, values) in enumerate(speed_ups.items()):
        axes.plot(THREADS, values, "--" if index >= 6 else "-", marker=".", label=name)
    axes.set(xlabel="threads", ylabel="predicted speed-up over one thread", xticks=THREADS[2:])
    axes.set_title("A simulation, which ignores memory bandwidth", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def _on_two_threads(call: Call, rounds: int) -> float:
    threads = tk.get_num_threads()
    tk.set_num_threads(2)
    seconds = best_medians({"real": call}, rounds)["real"]
    tk.set_num_threads(threads)
    return seconds


def predicted(rounds: int, chart: Path | None = None) -> str:
    rows, speed_ups = [], {}
    for name, call in calls():
        on = simulation.forecasts(call, THREADS, rounds)
        alone = on[1].seconds
        speed_ups[name] = [alone / on[threads].seconds for threads in THREADS]
        figures = (
            *(alone / on[threads].seconds for threads in (16, 64)),
            on[64].summed_seconds / alone,
            _on_two_threads(call, rounds) / on[2].seconds,
        )
        rows.append((name, report.duration(alone), *(f"{figure:.3g}" for figure in figures)))
    if chart:
        _draw(speed_ups, chart)
    header = ("work", "1 thread", "speed-up on 16", "on 64", "all tasks on 64 / on 1")
    return report.table((*header, "real / predicted time on 2"), rows)
