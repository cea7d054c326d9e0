"""Measure tensorkit against its peers, and print the tables of docs/performance.md."""

import argparse
import os
import platform
import re
from functools import partial
from importlib import metadata
from pathlib import Path

# These hold OpenBLAS to an older kernel, and it reads them as NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import attention_cases
import gemm_cases
import layout_cases
import limits
import memory
import minilm_cases
import peers
import pointwise_cases
import report
import row_cases
import spline_cases
import splinecnn_cases
import sweeps
from harness import OURS, Family, Result, measure

import tensorkit as tk

PEER_PACKAGES = ("numpy", "torch", "onnxruntime", "numexpr", "scipy")
STUDIES = {
    "threads": sweeps.threads,
    "cliffs": sweeps.cliffs,
    "memory with out": memory.with_out,
    "attention's memory": attention_cases.extra_memory,
    "graph building": splinecnn_cases.graph_building,
    "large graphs": memory.large_graphs,
}


def families(cora: Path | None) -> list[Family]:
    return [
        Family("plain gemm", 1.05, 0.9, gemm_cases.plain),
        Family("awkward gemm", 1.05, 0.9, gemm_cases.awkward),
        Family("dense layer", 1.25, 1.0, gemm_cases.layers),
        Family("half weights", 1.3, 1.0, gemm_cases.half_weights),
        Family("small calls", 1.5, 1.0, gemm_cases.small_calls),
        Family("activations", 1.2, 0.7, pointwise_cases.activations),
        Family("scaled elementwise, gradients", 1.5, 1.0, pointwise_cases.elementwise),
        Family("softmax, layer norm", 1.0, None, pointwise_cases.rows),
        Family("rms_norm, rotary", 3, None, row_cases.norms_and_rotations),
        Family("top_k", 4, None, row_cases.top_k),
        Family("awkward rows and values", 1.5, 0.8, row_cases.awkward),
        Family("attention", 1.5, 1.1, attention_cases.fused),
        Family("transpose", 3, 1.5, layout_cases.transposes),
        Family("broadcast, pack", 2, 0.95, layout_cases.broadcasts_and_packs),
        Family("all-MiniLM-L6-v2", 1.2, 1.0, minilm_cases.end_to_end),
        Family("SplineCNN, against plain PyTorch", 4, 1.3, splinecnn_cases.against_plain_torch),
        Family("SplineCNN, against Conv2d", 0.5, None, splinecnn_cases.against_conv2d),
        Family("spline basis", 20, 8, spline_cases.basis),
        Family("spline conv, against SciPy", 2.5, 1.2, partial(spline_cases.against_scipy, cora)),
        Family("spline conv, against torch", 300, None, partial(spline_cases.against_torch, cora)),
        Family("spline training in torch", 100, None, partial(spline_cases.training, cora)),
    ]


def smollm_families() -> list[Family]:
    """Adds their studies too. llama.cpp takes long to build, so it is imported only on request."""
    import llama_cases

    STUDIES["SmolLM2 perplexity"] = llama_cases.perplexity
    STUDIES["SmolLM2 memory"] = llama_cases.private_memory
    return [
        Family("SmolLM2 prompt", 2.2, 1.3, llama_cases.prompts),
        Family("SmolLM2 decoding", 1.2, 1.0, llama_cases.decoding),
    ]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    info = tk.runtime_info()
    return (
        f"{names[0] if names else platform.machine()}, {info['isa']}, {info['num_threads']} threads"
    )


def run_family(family: Family, rounds: int) -> list[Result]:
    print(f"\n### {family.name}\n\n{report.table(report.SHAPE_HEADER)}")
    results = []
    for case in family.cases():
        result = measure(case, rounds)
        if least := limits.least_seconds(case):
            result.share_of_limit = least / result.seconds[OURS]
        print(report.shape_row(family, result), flush=True)
        results.append(result)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the sections whose names hold one of these")
    parser.add_argument("--threads", type=int, default=tk.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cora", type=Path, help="cora.npz, for its two convolution layers")
    parser.add_argument("--chart", type=Path, help="the picture to draw")
    parser.add_argument("--llama", action="store_true", help="race llama-cpp-python on SmolLM2")
    options = parser.parse_args()
    known = families(options.cora) + (smollm_families() if options.llama else [])
    words = options.only or [""]
    chosen = [f for f in known if any(word in f.name for word in words)]
    studies = [name for name in STUDIES if any(word in name for word in words)]
    if not chosen and not studies:
        names = [family.name for family in known] + list(STUDIES)
        parser.error(f"no section matches; they are: {'; '.join(names)}")

    peers.use_threads(options.threads)
    print(f"{machine()}. FMA peak {limits.peak_flops() / 1e9:.0f} GFLOPS in float32.")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PEER_PACKAGES) + ".")
    measured = [(family, run_family(family, options.rounds)) for family in chosen]
    for name in studies:
        print(f"\n### {name}\n\n{STUDIES[name](options.rounds)}", flush=True)
    if measured:
        print(f"\n### summary\n\n{report.summary(measured)}")
    if measured and options.chart:
        report.draw_chart(measured, machine(), options.chart)


if __name__ == "__main__":
    main()
