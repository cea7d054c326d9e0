"""Models from the hub after `accelerate`, with Python's time included.

Memory is measured in a new process, which runs this file with a function's name and arguments.
"""

import copy
import gc
import importlib.util
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import report
import torch
import transformers
from harness import OURS, Array, Call, Case, Family, best_medians
from huggingface_hub import hf_hub_download

from tensorkit.torch import accelerate, load_gguf, summary

MINILM, MPNET = (f"sentence-transformers/all-{name}-v2" for name in ("MiniLM-L6", "mpnet-base"))
GPT2, SMOLLM = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FLOAT_MODELS = {
    "MiniLM": ("AutoModel", MINILM, [(1, 20), (16, 64)]),
    "mpnet": ("AutoModel", MPNET, [(1, 20), (16, 64)]),
    "ViT": ("AutoModelForImageClassification", "google/vit-base-patch16-224", [(1, 0), (4, 0)]),
    "GPT-2": ("AutoModelForCausalLM", GPT2, [(1, 256)]),
    "SmolLM2": ("AutoModelForCausalLM", SMOLLM, [(1, 256)]),
}
LEAST_COSINE = 0.999


def _load(class_name: str, name: str, dtype: torch.dtype = torch.float32) -> Any:
    return getattr(transformers, class_name).from_pretrained(name, dtype=dtype)


def _english(name: str, batch: int, tokens: int) -> torch.Tensor:
    """Chapters of the Python language reference, which come with Python."""
    words = " ".join(topics[chapter] for chapter in ("objects", "execmodel", "import")).split()
    texts = [" ".join(words[row * 41 :][:tokens]) for row in range(batch)]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor(tokenizer(texts, truncation=True, max_length=tokens).input_ids)


@torch.no_grad()
def _first_result(model: Any, x: torch.Tensor) -> Any:
    return model(x)[0]


def float_models(only: tuple[str, ...] = tuple(FLOAT_MODELS)) -> Iterator[Case]:
    for label in only:
        class_name, name, shapes = FLOAT_MODELS[label]
        eager = copy.deepcopy(_load(class_name, name))
        ours = accelerate(copy.deepcopy(eager))
        for batch, tokens in shapes:
            x = _english(name, batch, tokens) if tokens else torch.randn(batch, 3, 224, 224)
            yield Case(
                f"{label}, {batch}x{tokens} tokens" if tokens else f"{label}, {batch}x224x224",
                partial(_first_result, ours, x),
                {"torch": partial(_first_result, eager, x)},
                tolerance=2e-5,
            )


def _pooled(states: Array) -> Array:
    sums: Array = states.sum(axis=1)
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums


def _embedders(ids: torch.Tensor, models: dict[str, Any]) -> dict[str, Call]:
    mask = torch.ones_like(ids)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
    arrays = {name: tensor.numpy() for name, tensor in feed.items()}

    @torch.no_grad()
    def embed(model: Any) -> Array:
        if isinstance(model, torch.nn.Module):
            return _pooled(model(**feed)[0].float().numpy())
        return _pooled(model(arrays)[0])

    return {name: partial(embed, model) for name, model in models.items()}


def _minilms() -> dict[str, Any]:
    from peers import ORT, ort_session

    floats, integers = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    models = {
        OURS: accelerate(_load("AutoModel", MINILM), "q8_0"),
        "torch": _load("AutoModel", MINILM),
        "torch bfloat16": _load("AutoModel", MINILM, torch.bfloat16),
        ORT: partial(ort_session(floats).run, None),
        f"{ORT} int8": partial(ort_session(integers).run, None),
    }
    if importlib.util.find_spec("openvino") is None:
        print("OpenVINO does not race: pip install --no-deps openvino", file=sys.stderr)
        return models
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    return models | {"OpenVINO": openvino.Core().compile_model(floats, "CPU", settings)}


def _embedding_shapes() -> Iterator[tuple[str, dict[str, Call], dict[str, float]]]:
    """Each contender's call, and its least cosine with torch's float32 embedding."""
    models = _minilms()
    for batch, tokens in (1, 20), (8, 128), (32, 40):
        calls = _embedders(_english(MINILM, batch, tokens), models)
        exact = calls["torch"]()
        cosines = {name: float((call() * exact).sum(axis=1).min()) for name, call in calls.items()}
        if cosines[OURS] < LEAST_COSINE:
            raise AssertionError(f"tensorkit's cosine is only {cosines[OURS]}")
        yield f"{batch}x{tokens} tokens", calls, cosines


def embeddings() -> Iterator[Case]:
    """In q8_0, against the peers that keep the cosine too."""
    for shape, calls, cosines in _embedding_shapes():
        ours = calls.pop(OURS)
        peers = {name: call for name, call in calls.items() if cosines[name] >= LEAST_COSINE}
        yield Case(shape, ours, peers, tolerance=0.1)


def every_embedder(rounds: int) -> str:
    rows = []
    for shape, calls, cosines in _embedding_shapes():
        for name, seconds in best_medians(calls, rounds).items():
            rows.append((shape, name, report.duration(seconds), f"{cosines[name]:.4f}"))
    return report.table(("shape", "contender", "time", "least cosine"), rows)


def generation() -> Iterator[Case]:
    """Near ties make the texts part ways, so only their lengths are compared."""
    ids = _english(SMOLLM, 1, 32)

    def generate(model: Any) -> Array:
        options = {"max_new_tokens": 64, "eos_token_id": None, "do_sample": False}
        return np.array(model.generate(ids, attention_mask=torch.ones_like(ids), **options).shape)

    load = partial(_load, "AutoModelForCausalLM", SMOLLM)
    peers: dict[str, Call] = {
        "torch": partial(generate, load()),
        "torch bfloat16": partial(generate, load(torch.bfloat16)),
    }
    for label, dtype in ("float32", torch.float32), ("bfloat16", torch.bfloat16):
        ours = accelerate(load(dtype), "q8_0")
        yield Case(f"q8_0 from {label}, 64 tokens after 32", partial(generate, ours), peers)


def _lora_step(dtype: torch.dtype, format: str | None) -> Call:
    """Rank 8 on every dense layer but the head, with AdamW. Without a format, in torch alone."""
    import peft

    model = copy.deepcopy(_load("LlamaForCausalLM", SMOLLM, dtype))  # out of its mapped file
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear")).train()
    if format:
        accelerate(model, format)
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    ids = _english(SMOLLM, 1, 128)

    @torch.enable_grad()
    def step() -> Any:
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def lora_steps() -> Iterator[Case]:
    ours, theirs = _lora_step(torch.float32, "q8_0"), _lora_step(torch.float32, None)
    yield Case("SmolLM2 in q8_0, 128 tokens", ours, {"torch": theirs}, tolerance=0.01)


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def _with_peak(call: Call) -> tuple[Any, int]:
    """Its result, and the most private memory that was seen while it ran."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        while not wait([running], 0.001).done:
            peak = max(peak, _resident("RssAnon"))
    return running.result(), max(peak, _resident("RssAnon"))


def _accelerating(format: str, dtype: str) -> tuple[float, ...]:
    before = _resident("RssAnon")
    model = _load("LlamaForCausalLM", SMOLLM, getattr(torch, dtype))
    start = time.perf_counter()
    accelerate(model, format)
    seconds = time.perf_counter() - start
    model.generate(torch.arange(100, 132)[None], max_new_tokens=8, do_sample=False)
    gc.collect()
    return seconds, _resident("RssAnon") - before, int(summary(model).split()[-1].replace(",", ""))


def _training(format: str, dtype: str) -> tuple[float, ...]:
    import peft  # noqa: F401

    before = _resident("VmRSS")
    step = _lora_step(getattr(torch, dtype), format)
    gc.collect()
    loading = _resident("VmHWM") - before
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    step(), step()
    return loading, _resident("VmHWM") - before


def _opening(path: str) -> tuple[float, ...]:
    import gguf  # noqa: F401

    before, start = _resident("RssAnon"), time.perf_counter()
    model, peak = _with_peak(partial(load_gguf, path))
    seconds = time.perf_counter() - start
    model.generate(torch.arange(100, 132)[None], max_new_tokens=8, do_sample=False)
    return seconds, peak - before, _resident("RssAnon") - before


def _in_new_process(function: Callable[..., Any], *arguments: str) -> list[float]:
    command = [sys.executable, __file__, function.__name__, *arguments]
    return list(map(float, subprocess.check_output(command).split()))


def _megabytes(*sizes: float) -> list[str]:
    return [f"{size / 1e6:.0f} MB" for size in sizes]


def cost_of_the_call(_rounds: int) -> str:
    """SmolLM2's private memory beyond the imports, after loading and eight tokens."""
    rows = []
    for format, dtype in ("q4_0", "bfloat16"), ("q4_0", "float32"), ("q8_0", "bfloat16"):
        seconds, added, packed = _in_new_process(_accelerating, format, dtype)
        sizes = *_megabytes(packed, added), f"{added / packed:.2f}"
        rows.append((format, dtype, report.duration(seconds), *sizes))
    header = "format", "loaded as", "the call", "weights", "private memory added", "ratio"
    return report.table(header, rows)


def lora_memory(_rounds: int) -> str:
    """Peaks of resident memory beyond the imports."""
    rows = []
    for dtype in "float32", "bfloat16":
        ours, theirs = (_in_new_process(_training, format, dtype) for format in ("q4_0", ""))
        rows.append((dtype, *_megabytes(*ours, *theirs), f"{ours[1] / theirs[1]:.2f}"))
    header = (
        "activations",
        "q4_0, loading",
        "q4_0, steps",
        "torch, loading",
        "torch, steps",
        "ratio",
    )
    return report.table(header, rows)


def cost_of_load_gguf(paths: list[Path]) -> str:
    """Private memory beyond the imports: the peak, and what is left after eight tokens."""
    rows = []
    for path in paths:
        (seconds, peak, after), size = _in_new_process(_opening, str(path)), path.stat().st_size
        sizes = *_megabytes(size, after, peak), f"{peak / size:.2f}"
        rows.append((path.name, report.duration(seconds), *sizes))
    return report.table(("file", "the call", "size", "afterwards", "peak", "ratio"), rows)


FAMILIES = [
    Family("float models", float_models),
    Family("embeddings", embeddings),
    Family("generate", generation),
    Family("a LoRA step", lora_steps),
]
STUDIES = {
    "every embedder": every_embedder,
    "cost of accelerate": cost_of_the_call,
    "LoRA's memory": lora_memory,
}


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    importlib.import_module("torch._dynamo")  # as transformers does on first use
    importlib.import_module("transformers.models.llama.modeling_llama")
    print(*globals()[sys.argv[1]](*sys.argv[2:]))
