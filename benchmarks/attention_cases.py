"""Fused attention, against torch's and ONNX Runtime's."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import memory
import numpy as np
import onnx
import report
import torch
from harness import Array, Call, Case, normal
from peers import ORT, ort_session

import tensorkit as tk

# batch, heads, key heads, queries, keys, d, causal
SHAPES = [
    (8, 12, 12, 128, 128, 32, False),
    (1, 12, 12, 512, 512, 64, False),
    (1, 9, 3, 2048, 2048, 64, True),
    (1, 32, 8, 1, 4096, 128, False),
    (32, 12, 12, 20, 20, 32, False),
    (4, 12, 12, 197, 197, 64, False),
    (1, 16, 16, 729, 729, 72, False),
    (1, 32, 8, 512, 512, 128, True),
    (1, 9, 3, 1, 256, 64, False),
    (8, 12, 12, 1, 1024, 64, False),
]
# Keys and values in float16, as a cache often is. The peers need the queries in it too.
HALF_SHAPES = [(1, 32, 8, 1, 4096, 128, False), (1, 9, 3, 1024, 1024, 64, True)]
LONG = 16_384


def _in_onnx_runtime(q: Array, k: Array, v: Array, causal: bool) -> Call:
    feed = {"q": q, "k": k, "v": v}
    value = partial(
        onnx.helper.make_tensor_value_info, elem_type=onnx.helper.np_dtype_to_tensor_dtype(q.dtype)
    )
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Attention", list(feed), ["out"], is_causal=int(causal))],
        "attention",
        [value(name, shape=array.shape) for name, array in feed.items()],
        [value("out", shape=None)],
    )
    opset = onnx.helper.make_opsetid("", 23)
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=10)
    session = ort_session(model.SerializeToString())
    return lambda: session.run(None, feed)[0]


def _with_heads_as_queries(attend: Call, shape: tuple[int, ...]) -> Call:
    return lambda: attend().reshape(shape)


def _peers(q: Array, k: Array, v: Array, causal: bool) -> dict[str, Call]:
    in_torch = partial(
        torch.nn.functional.scaled_dot_product_attention,
        torch.from_numpy(q),
        torch.from_numpy(k),
        torch.from_numpy(v),
        is_causal=causal,
        enable_gqa=q.shape[1] != k.shape[1],
    )
    return {"torch": in_torch, ORT: _in_onnx_runtime(q, k, v, causal)}


def fused() -> Iterator[Case]:
    typed = [(*shape, "f4") for shape in SHAPES] + [(*shape, "f2") for shape in HALF_SHAPES]
    for batch, heads, key_heads, queries, keys, d, causal, dtype in typed:
        q = normal(batch, heads, queries, d, dtype=dtype)
        k, v = normal(2, batch, key_heads, keys, d, dtype=dtype)

        peers = _peers(q, k, v, causal)
        if heads != key_heads and not causal:
            # A peer reads each key only once if it is given a group's heads as more queries.
            for name, call in _peers(q.reshape(batch, key_heads, -1, d), k, v, False).items():
                peers[f"{name}, regrouped"] = _with_heads_as_queries(call, q.shape)
        yield Case(
            f"{batch}x{heads} heads on {key_heads}, {queries}x{keys}x{d}"
            + ", causal" * causal
            + ", float16" * (dtype == "f2"),
            partial(tk.attention, q, k, v, causal=causal),
            peers,
            tolerance=1e-4 if dtype == "f4" else 1e-2,
            flops=4.0 * q.size * keys / (2 if causal else 1),
            bytes_moved=2 * q.nbytes + k.nbytes + v.nbytes,
        )


def _print_extra_memory(cache_type: str) -> None:
    q, out = (np.full((2, LONG, 128), 1, np.float32) for _ in range(2))
    k, v = (np.full((1, LONG, 128), 1, cache_type) for _ in range(2))
    mask = np.full(LONG, True)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = memory._megabytes("VmRSS")
    tk.attention(q, k, v, mask, causal=True, out=out)
    tk.attention(q[:, -1:], k, v, out=out[:, -1:])
    print(memory._megabytes("VmHWM") - before)


def extra_memory(_rounds: int) -> str:
    """Each measurement is a new process, which has nothing to reuse."""
    threads, rows = tk.get_num_threads(), []
    for cache_type in "float32", "float16":
        added = subprocess.check_output([sys.executable, __file__, str(threads), cache_type])
        rows.append((cache_type, f"{float(added) / threads:.2f} MB"))
    return report.table((f"cache for {LONG:,} queries and keys", "extra memory a thread"), rows)


if __name__ == "__main__":
    tk.set_num_threads(int(sys.argv[1]))
    _print_extra_memory(sys.argv[2])
