"""Products with quantised weights. Every time includes the rounding of `a`."""

import math
import statistics
from collections.abc import Iterator
from functools import partial

import limits
import numpy as np
import onnx
import report
from harness import Array, Call, Case, best_medians, normal
from peers import ORT, ort_graph

import tensorkit as tk

FORMATS = tk.FORMATS
LAYERS = ((576, 1536), (2048, 2048), (4096, 4096))


def matmul_n_bits(x: Array, blocks: Array, format: str) -> Call:
    """ONNX Runtime on the same codes and scales. Its codes are unsigned, with neighbours paired."""
    n, k = len(blocks), x.shape[1]
    parts = blocks.reshape(n, k // 32, -1)
    scales, codes = parts[..., :2].copy().view("<f2").astype(np.float32).ravel(), parts[..., 2:]
    if format == "q4_0":
        codes = np.concatenate([codes & 15, codes >> 4], -1)
        codes, bits = codes[..., ::2] | codes[..., 1::2] << 4, 4
    else:
        codes, bits = codes ^ 128, 8
    names = ["value0", "codes", "scales"]
    sizes = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": 4}
    node = onnx.helper.make_node("MatMulNBits", names, ["result"], None, None, "com.microsoft")
    node.attribute.extend(onnx.helper.make_attribute(*item) for item in sizes.items())
    return ort_graph(x, [node], list(map(onnx.numpy_helper.from_array, (codes, scales), names[1:])))


def layers() -> Iterator[Case]:
    for format in ("q4_0", "q8_0"):
        for k, n in (*LAYERS, (576, 49152)):
            blocks = tk.quantize(normal(n, k), format)
            packed = tk.prepack_blocks(blocks, format)
            for m in (1, 4, 32, 256) if (k, n) in LAYERS else (1,):
                x = normal(m, k)
                yield Case(
                    f"{format} {m} x {k}→{n}",
                    partial(tk.gemm, x, packed),
                    {ORT: matmul_n_bits(x, blocks, format)},
                    tolerance=2e-3,  # a value halfway between two codes may go either way
                    bytes_moved=blocks.nbytes + 4 * (k + n) if m == 1 else 0,
                )


def _share_of_memory_speed(format: str, rounds: int) -> tuple[float, float]:
    """At one row of 400 MB of weights; and the speed of prepacking those, on one thread."""
    some = tk.quantize(normal(256, 4096), format)
    blocks = np.tile(some, (400_000_000 // some.nbytes, 1))
    threads = tk.get_num_threads()
    tk.set_num_threads(1)
    prepacking = best_medians({"": partial(tk.prepack_blocks, blocks, format)}, 1)[""]
    tk.set_num_threads(threads)
    call = partial(tk.gemm, normal(1, 4096), tk.prepack_blocks(blocks, format))
    # The memory's speed drifts, so it is measured anew beside each turn.
    shares = [
        blocks.nbytes / best_medians({"": call}, 1)[""] / limits.read_speed(blocks.nbytes)
        for _ in range(rounds)
    ]
    return statistics.median(shares), blocks.nbytes / prepacking


def formats(rounds: int) -> str:
    """Each format against our own floats: their time over the format's.

    Against q8_0, it is the worst of the three layers.
    """
    kept = {"float32": {"dtype": "f4"}, "float16": {"dtype": "f2"}}
    kept |= {format: {"format": format} for format in FORMATS}
    cells: dict[str, list[str]] = {format: [] for format in FORMATS}
    header, against_q8_0 = ["format"], dict.fromkeys(FORMATS, math.inf)
    for m, k, n, baseline in (
        (1, 4096, 4096, "float16"),
        *((256, k, n, "float32") for k, n in LAYERS),
    ):
        x, weight = normal(m, k), normal(k, n)
        calls: dict[str, Call] = {
            name: partial(tk.gemm, x, tk.prepack(weight, **kept[name]))  # type: ignore[arg-type]
            for name in (baseline, *FORMATS)
        }
        seconds = best_medians(calls, rounds, pause=0)
        header.append(f"{m} x {k}→{n}, against {baseline}")
        for format in FORMATS:
            cells[format].append(report.ratio(seconds[baseline] / seconds[format]))
            if m > 1:
                against_q8_0[format] = min(against_q8_0[format], seconds["q8_0"] / seconds[format])
    header.append("256 rows, against `q8_0`")
    for format in FORMATS:
        cells[format].append(report.ratio(against_q8_0[format]))
        share, prepacking = _share_of_memory_speed(format, rounds)
        cells[format] += [f"{share:.0%}", f"{prepacking / 1e9:.1f} GB/s"]
    header += ["one row of 400 MB, of the memory's speed", "`prepack_blocks`, one thread"]
    return report.table(header, ([f"`{name}`", *row] for name, row in cells.items()))
