"""Peak memory, on Linux. Each measurement is a new process, which has nothing to reuse."""

import re
import subprocess
import sys
import time
from pathlib import Path

import graphs
import numpy as np
import report
from harness import normal

import tensorkit as tk

SIDE = 10_000


def _megabytes(field: str) -> float:
    kilobytes = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kilobytes) * 1024 / 1e6


def _in_new_process(*arguments: object) -> list[float]:
    command = [sys.executable, __file__, str(tk.get_num_threads()), *map(str, arguments)]
    return list(map(float, subprocess.check_output(command).split()))


def _print_extra_memory(dtype: str, step: int) -> None:
    """The most that any of these calls adds to the peak, on 10^8 elements."""
    x, out = (np.full((SIDE, step * SIDE), 1, dtype)[:, ::step] for _ in range(2))
    thin = np.full((SIDE, 8), 1, dtype)
    before = _megabytes("VmRSS")
    tk.activation(x, "gelu", out=out)
    tk.activation(out, "tanh", out=out)
    tk.activation_backward(x, "gelu", x=x, out=out)
    tk.elementwise(x, x[0], "mul", beta=1, out=out)
    tk.softmax(x, axis=0, out=out)
    tk.softmax(x.reshape(-1), out=out.reshape(-1))
    tk.layer_norm(x, x[0], x[1], out=out)
    tk.transpose(x, out=out)
    tk.gemm(thin, thin, trans_b=True, out=out)
    tk.gemm(x, thin, out=out[:, :8])
    print(_megabytes("VmHWM") - before)


def with_out(_rounds: int) -> str:
    rows = [
        (dtype, layout, f"{_in_new_process('out', dtype, step)[0]:.1f} MB")
        for dtype in ("float32", "float16")
        for layout, step in (("contiguous", 1), ("every other column", 2))
    ]
    return report.table(("10⁸ elements of", "layout", "extra memory, worst call"), rows)


def _print_grid_costs(side: int, jitter: bool) -> None:
    edges, pseudo = graphs.pixel_grid(side)
    if jitter:  # off the knots, so that no spline is 0
        pseudo *= 0.9
        pseudo += 0.03
    x, grad, weight = normal(side**2, 32), normal(side**2, 32), normal(25, 32, 32)
    before, start = _megabytes("VmRSS"), time.perf_counter()
    graph = tk.SplineGraph(edges, pseudo, 5, num_nodes=side**2)
    results = (
        tk.spline_conv(x, graph, weight, weight[0], weight[0, 0]),
        tk.spline_conv_backward(grad, x, graph, weight, weight[0]),
    )
    print(len(pseudo), time.perf_counter() - start, _megabytes("VmHWM") - before)
    del results


def large_graphs(rounds: int) -> str:
    rows: list[tuple[str, ...]] = []
    for name, jitter in (("on the knots", 0), ("between knots", 1)):
        small, large = (
            min(_in_new_process("grid", side, jitter) for _ in range(rounds))
            for side in (317, 1000)
        )
        for side, (edges, seconds, extra) in ((317, small), (1000, large)):
            costs = report.duration(seconds), f"{extra:.0f} MB"
            rows.append((f"{side}², {name}", f"{edges:,.0f}", *costs))
        rows.append(("ratio", *(f"{a / b:.1f}" for a, b in zip(large, small, strict=True))))
    header = ("pixel grid, 32→32", "edges", "build, forward and backward", "memory added")
    return report.table(header, rows)


if __name__ == "__main__":
    tk.set_num_threads(int(sys.argv[1]))
    if sys.argv[2] == "out":
        _print_extra_memory(sys.argv[3], int(sys.argv[4]))
    else:
        _print_grid_costs(int(sys.argv[3]), sys.argv[4] == "1")
