"""examples/llama_model.py against llama.cpp, on the same GGUF files of SmolLM2-135M.

Needs llama-cpp-python, built from source so that it uses all that this CPU has.
"""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
import report
from gguf_files import KINDS, gguf_file  # first, since it puts the examples on the path
from harness import Array, Case

import tensorkit as tk

# isort: split
from chat import MODEL, Conversation, model_folder
from llama_model import Llama
from llama_weights import read_gguf

CAPACITY, PASSAGE, PASSAGES = 1024, 512, 8

# Each rounds activations to 8 bits in its own way, and 30 layers magnify the difference.
TOLERANCE = 0.1


@cache
def english() -> list[int]:
    """Chapters of the Python language reference, which come with Python."""
    chapters = ("objects", "execmodel", "exceptions", "customization", "import")
    text = " ".join(" ".join(topics[name].split()) for name in chapters)
    return list(Conversation(model_folder(MODEL, with_weights=False)).tokenizer.encode(text).ids)


@cache
def ours(kind: str) -> Llama:
    return Llama(read_gguf(gguf_file(kind)), "f16", CAPACITY)


def theirs(kind: str, flash_attention: bool, all_logits: bool = False) -> llama_cpp.Llama:
    return llama_cpp.Llama(
        str(gguf_file(kind)),
        n_ctx=CAPACITY,
        n_threads=tk.get_num_threads(),
        n_threads_batch=tk.get_num_threads(),
        flash_attn=flash_attention,
        logits_all=all_logits,
        no_perf=True,
        verbose=False,
    )


def _feed_ours(model: Llama, kept: int, ids: Sequence[int]) -> Array:
    model.length = kept
    return model.feed(ids)


def _feed_theirs(model: llama_cpp.Llama, kept: int, ids: Sequence[int]) -> Array:
    """Through the C interface, as llama-bench does, so that it pays for almost no Python."""
    llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(model.ctx), 0, kept, -1)
    for at in range(0, len(ids), model.n_batch):
        piece = ids[at : at + model.n_batch]
        tokens = (llama_cpp.llama_token * len(piece))(*piece)
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(tokens, len(piece))):
            raise RuntimeError("llama.cpp could not decode")
    logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
    return np.ctypeslib.as_array(logits, (1, model.n_vocab()))


def _cases(*shapes: tuple[str, int, int]) -> Iterator[Case]:
    for kind in KINDS:
        feeders = {
            "llama.cpp": partial(_feed_theirs, theirs(kind, False)),
            "llama.cpp, flash attention": partial(_feed_theirs, theirs(kind, True)),
        }
        feed = partial(_feed_ours, ours(kind))
        for name, kept, count in shapes:
            for feeder in (feed, *feeders.values()) if kept else ():
                feeder(0, english()[:kept])
            ids = english()[kept : kept + count]
            peers = {peer: partial(feeder, kept, ids) for peer, feeder in feeders.items()}
            yield Case(f"{kind}, {name}", partial(feed, kept, ids), {**peers}, TOLERANCE)


def prompts() -> Iterator[Case]:
    return _cases(("256 tokens", 0, 256), ("1,024 tokens", 0, 1024))


def decoding() -> Iterator[Case]:
    return _cases(("one token after 256", 256, 1))


def _surprise(logits: Array, ids: Sequence[int]) -> float:
    """The mean negative log-likelihood of each token after the first."""
    return -float(np.log(tk.softmax(logits)[np.arange(len(ids) - 1), ids[1:]]).mean())


def perplexity(_rounds: int) -> str:
    rows = []
    for kind in KINDS:
        model, peer, surprises = ours(kind), theirs(kind, False, all_logits=True), []
        for ids in np.reshape(english()[: PASSAGES * PASSAGE], (PASSAGES, PASSAGE)).tolist():
            model.length = peer.n_tokens = 0
            peer.eval(ids)
            both = model.feed(ids, all_logits=True), peer.scores
            surprises.append([_surprise(logits[: PASSAGE - 1], ids) for logits in both])
        mine, other = np.exp(np.mean(surprises, axis=0))
        rows.append((kind, f"{mine:.3f}", f"{other:.3f}", f"{mine / other - 1:+.2%}"))
    title = f"perplexity on {PASSAGES}x{PASSAGE} tokens"
    return report.table((title, "tensorkit", "llama.cpp", "difference"), rows)


def _private_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def private_memory(_rounds: int) -> str:
    """Each is loaded in a new process. The mapped file is shared, and does not count.

    What reading the file's header leaves on the heap does count. The cache holds one token.
    """
    rows = []
    for kind in KINDS:
        size = gguf_file(kind).stat().st_size
        added = int(subprocess.check_output([sys.executable, __file__, kind]))
        rows.append((kind, f"{size / 1e6:.0f} MB", f"{added / 1e6:.0f} MB", f"{added / size:.2f}"))
    return report.table(("file", "its size", "private memory added", "ratio"), rows)


if __name__ == "__main__":
    before = _private_bytes()
    loaded = Llama(read_gguf(gguf_file(sys.argv[1])), "f16", capacity=1)
    loaded.feed([0])
    print(_private_bytes() - before)
