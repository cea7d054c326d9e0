"""A plain Llama on tensorkit. Its logits have the same bits however the tokens are fed to it."""

import itertools
from collections.abc import Sequence

import numpy as np
from llama_weights import FLOAT_FORMATS, LAYER_TENSORS, Array, Tensor, Weights
from tqdm import tqdm

import tensorkit as tk

CHUNK = 256  # a prompt goes through in pieces this long, whose buffers stay in the CPU's cache


def prepacked(tensors: Sequence[Tensor], format: str) -> tk.PrepackedMatrix:
    """Dense layers side by side. Floats are turned into `format`; blocks stay as they are."""
    rows = np.concatenate([t.data for t in tensors]) if len(tensors) > 1 else tensors[0].data
    if tensors[0].block_format:
        return tk.prepack_blocks(rows, tensors[0].block_format)
    if format in FLOAT_FORMATS:
        return tk.prepack(rows, trans_b=True, dtype=FLOAT_FORMATS[format])
    return tk.prepack(rows, trans_b=True, format=format)


def fused(tensors: Sequence[Tensor], format: str) -> list[tuple[tk.PrepackedMatrix, slice]]:
    """Layers with one input, joined where their formats agree, each with its output columns."""
    runs = itertools.groupby(tensors, lambda tensor: tensor.block_format)
    matrices = [prepacked(list(run), format) for _, run in runs]
    edges = itertools.pairwise(itertools.accumulate((m.shape[1] for m in matrices), initial=0))
    return [(matrix, slice(*edge)) for matrix, edge in zip(matrices, edges, strict=True)]


class Layer:
    def __init__(self, tensors: Sequence[Tensor], format: str) -> None:
        attention_norm, q, k, v, project, norm, gate, up, down = tensors
        self.attention_norm = attention_norm.data.astype(np.float32)
        self.qkv = fused([q, k, v], format)
        self.project = prepacked([project], format)
        self.norm = norm.data.astype(np.float32)
        self.gate_and_up = fused([gate, up], format)
        self.down = prepacked([down], format)


class Llama:
    """The model, and its cache of the `length` tokens so far. Lower `length` to forget some."""

    def __init__(self, weights: Weights, format: str, capacity: int) -> None:
        names = [[f"blk.{i}.{n}.weight" for n in LAYER_TENSORS] for i in range(weights.layers)]
        tensors = weights.tensors
        self.layers = [
            Layer([tensors[name] for name in layer], format)
            for layer in tqdm(names, "loading", unit="layer", leave=False)
        ]
        self.words = tensors["token_embd.weight"]
        self.norm = tensors["output_norm.weight"].data.astype(np.float32)
        # Fewer than 8 bits here cost much accuracy.
        output_format = format if format in FLOAT_FORMATS else "q8_0"
        self.output = prepacked([tensors.get("output.weight", self.words)], output_format)

        self.heads, self.kv_heads = weights.heads, weights.kv_heads
        self.eps, self.interleaved = weights.eps, weights.interleaved
        self.head_width = d = self.layers[0].project.shape[0] // self.heads
        speeds = weights.rotary_base ** (np.arange(0, d, 2) / -d) / weights.rotary_divisors
        angles = np.arange(capacity)[:, None, None] * speeds
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        self.cache = np.empty((weights.layers, 2, self.kv_heads, capacity, d), np.float16)
        self.length = 0

    def feed(self, ids: Sequence[int], all_logits: bool = False) -> Array:
        """Append tokens. Returns a row of logits for the last one, or for each."""
        if self.length + len(ids) > len(self.cos):
            raise ValueError(f"the cache holds only {len(self.cos)} tokens")
        states = [self._run_layers(ids[at : at + CHUNK]) for at in range(0, len(ids), CHUNK)]
        x = np.concatenate(states) if all_logits else states[-1][-1:]
        return tk.gemm(tk.rms_norm(x, self.norm, eps=self.eps), self.output)

    def _run_layers(self, ids: Sequence[int]) -> Array:
        table, block_format = self.words
        rows = table[list(ids)]
        x = tk.dequantize(rows, block_format) if block_format else rows.astype(np.float32)
        tokens, heads, kv_heads, d = len(ids), self.heads, self.kv_heads, self.head_width
        start, end = self.length, self.length + tokens
        cos, sin, eps = self.cos[start:end], self.sin[start:end], self.eps

        # Every layer uses the same buffers, and the same views of them.
        normed = np.empty_like(x)
        qkv = np.empty((tokens, (heads + 2 * kv_heads) * d), np.float32)
        by_head = qkv.reshape(tokens, -1, d)
        q_and_k, q = by_head[:, : heads + kv_heads], by_head[:, :heads].swapaxes(0, 1)
        k_and_v = by_head[:, heads:].reshape(tokens, 2, kv_heads, d).transpose(1, 2, 0, 3)
        context = np.empty((tokens, heads * d), np.float32)
        context_by_head = context.reshape(tokens, heads, d).swapaxes(0, 1)
        inner = self.layers[0].down.shape[0]
        gate_and_up = np.empty((tokens, 2 * inner), np.float32)
        gate, up = gate_and_up[:, :inner], gate_and_up[:, inner:]

        fresh, keys, values = (
            self.cache[..., start:end, :],
            *self.cache[..., :end, :].swapaxes(0, 1),
        )
        for layer, new, k, v in zip(self.layers, fresh, keys, values, strict=True):
            tk.rms_norm(x, layer.attention_norm, eps=eps, out=normed)
            for matrix, columns in layer.qkv:
                tk.gemm(normed, matrix, out=qkv[:, columns])
            tk.rotary(q_and_k, cos, sin, interleaved=self.interleaved, out=q_and_k)
            tk.activation(k_and_v, "identity", out=new)  # converts faster than NumPy does
            tk.attention(q, k, v, causal=True, out=context_by_head)
            tk.gemm(context, layer.project, beta=1.0, out=x)  # beta=1 is the residual connection

            tk.rms_norm(x, layer.norm, eps=eps, out=normed)
            for matrix, columns in layer.gate_and_up:
                tk.gemm(normed, matrix, out=gate_and_up[:, columns])
            tk.activation(gate, "silu", gate=up, out=gate)
            tk.gemm(gate, layer.down, beta=1.0, out=x)
        self.length = end
        return x
