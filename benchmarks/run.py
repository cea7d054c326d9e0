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
import expert_cases
import gemm_cases
import layout_cases
import limits
import memory
import minilm_cases
import model_cases
import neighbours
import peers
import pointwise_cases
import precision_cases
import quantized_cases
import report
import row_cases
import scaling
import spline_cases
import splinecnn_cases
import sweeps
import training_cases
from harness import OURS, Family, Result, measure

import tensorkit as tk

PEER_PACKAGES = ("numpy", "torch", "onnxruntime", "numexpr", "scipy")
STUDIES = {
    "threads": sweeps.threads,
    "quantised formats": quantized_cases.formats,
    "predicted scaling": scaling.predicted,
    "awkward neighbours": neighbours.compared,
    "cliffs": sweeps.cliffs,
    "memory with out": memory.with_out,
    "attention's memory": attention_cases.extra_memory,
    "graph building": splinecnn_cases.graph_building,
    "large graphs": memory.large_graphs,
    **model_cases.STUDIES,
}


def families(cora: Path | None) -> list[Family]:
    return [
        Family("plain gemm", gemm_cases.plain),
        Family("awkward gemm", gemm_cases.awkward),
        Family("dense layer", gemm_cases.layers),
        Family("half weights", gemm_cases.half_weights),
        Family("quantised layer", quantized_cases.layers),
        Family("units: bfloat16 layer", precision_cases.bfloat16_layers),
        Family("units: six products", partial(precision_cases.split_layers, "bfloat16x6")),
        Family("units: three products", partial(precision_cases.split_layers, "bfloat16x3")),
        Family("units: blocks in int8", partial(precision_cases.quantised_layers, "int8")),
        Family("units: blocks in bfloat16", partial(precision_cases.quantised_layers, "bfloat16")),
        Family("units: bfloat16 attention", precision_cases.bfloat16_attention),
        Family("experts", expert_cases.stacks),
        Family("small calls", gemm_cases.small_calls),
        Family("activations", pointwise_cases.activations),
        Family("scaled elementwise, gradients", pointwise_cases.elementwise),
        Family("softmax, layer norm", pointwise_cases.rows),
        Family("rms_norm, rotary", row_cases.norms_and_rotations),
        Family("top_k", row_cases.top_k),
        Family("awkward rows and values", row_cases.awkward),
        Family("attention", attention_cases.fused),
        Family("attention, forward and backward", training_cases.attention),
        Family("norm gradients, cross_entropy", training_cases.rows),
        Family("a step of a small GPT", training_cases.gpt_steps),
        Family("transpose", layout_cases.transposes),
        Family("broadcast, pack", layout_cases.broadcasts_and_packs),
        Family("all-MiniLM-L6-v2", minilm_cases.end_to_end),
        *model_cases.FAMILIES,
        Family("SplineCNN, against plain PyTorch", splinecnn_cases.against_plain_torch),
        Family("SplineCNN, against Conv2d", splinecnn_cases.against_conv2d),
        Family("spline conv, against SciPy", partial(spline_cases.against_scipy, cora)),
        # That package is far slower than plain PyTorch, so it would flatter the summary.
        Family("basis, against torch-spline-conv", spline_cases.basis, False),
        Family("conv, against torch-spline-conv", partial(spline_cases.against_torch, cora), False),
        Family("training, against torch-spline-conv", partial(spline_cases.training, cora), False),
    ]


def smollm_families() -> list[Family]:
    """Adds their studies too. llama.cpp takes long to build, so it is imported only on request."""
    import gguf_files
    import llama_cases

    STUDIES["SmolLM2 perplexity"] = llama_cases.perplexity
    STUDIES["SmolLM2 memory"] = llama_cases.private_memory
    files = [gguf_files.gguf_file(kind) for kind in ("Q8_0", "Q4_K_M", "Q2_K")]
    STUDIES["cost of load_gguf"] = lambda _: model_cases.cost_of_load_gguf(files)
    return [
        Family("SmolLM2 prompt", llama_cases.prompts),
        Family("SmolLM2 decoding", llama_cases.decoding),
    ]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    names = [
        f"{name} (family {family})"
        for family, name in re.findall(r"cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)", text)
    ]
    info = tk.runtime_info()
    return (
        f"{names[0] if names else platform.machine()}, {info['isa']}, {info['num_threads']} threads"
    )


def cpu_ticks() -> tuple[int, int]:
    """The time that the host has taken from this virtual machine, and all time. Linux tells it."""
    stat = Path("/proc/stat")
    ticks = list(map(int, stat.read_text().split()[1:9])) if stat.exists() else [0]
    return ticks[-1], sum(ticks)


def run_family(family: Family, rounds: int) -> list[Result]:
    print(f"\n### {family.name}\n\n{report.table(report.SHAPE_HEADER)}")
    results = []
    for case in family.cases():
        limits.least_seconds(case)  # on both sides, since neighbours share the last cache
        result = measure(case, rounds)
        if least := limits.least_seconds(case):
            result.share_of_limit = least / result.seconds[OURS]
        print(report.shape_row(result), flush=True)
        results.append(result)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the sections whose names hold one of these")
    parser.add_argument("--threads", type=int, default=tk.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cora", type=Path, help="cora.npz, for its two convolution layers")
    parser.add_argument("--csv", type=Path, help="a table of every shape, to add to or renew")
    parser.add_argument("--chart", type=Path, help="the picture to draw of that table")
    parser.add_argument("--scaling-chart", type=Path, help="the picture of the predicted scaling")
    parser.add_argument("--llama", action="store_true", help="race llama-cpp-python on SmolLM2")
    options = parser.parse_args()
    STUDIES["predicted scaling"] = partial(scaling.predicted, chart=options.scaling_chart)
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
    stolen_before, ticks_before = cpu_ticks()
    measured = [(family, run_family(family, options.rounds)) for family in chosen]
    for name in studies:
        print(f"\n### {name}\n\n{STUDIES[name](options.rounds)}", flush=True)
    rows = report.shape_records(measured, machine())
    if options.csv:
        rows = report.renew_csv(options.csv, rows, [family.name for family in known])
    ratios = report.ratios_by_family(rows, {f.name for f in known if not f.in_summary})
    if ratios:
        print(f"\n### summary\n\n{report.summary(ratios)}")

    stolen, ticks = cpu_ticks()
    if ticks > ticks_before:
        print(
            f"\nThe host stole {(stolen - stolen_before) / (ticks - ticks_before):.1%} of the time."
        )
    if ratios and options.chart:
        report.draw_chart(ratios, options.chart)


if __name__ == "__main__":
    main()
