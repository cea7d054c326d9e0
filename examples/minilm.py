"""Embed sentences with all-MiniLM-L6-v2 on tensorkit, and print their cosine similarities.

Needs huggingface_hub, safetensors and tokenizers. The first run downloads 90 MB.
"""

import argparse
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensorkit as tk

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH, MAX_TOKENS, EPS = 6, 12, 384, 256, 1e-12
HEAD_WIDTH = WIDTH // HEADS

Array = NDArray[Any]


class Layer:
    """One BERT layer, with its weights prepacked."""

    def __init__(self, tensors: dict[str, Array], prefix: str, format: str | None) -> None:
        def pair(*names: str) -> tuple[Array, Array]:
            weight = np.concatenate([tensors[f"{prefix}.{name}.weight"] for name in names])
            return weight, np.concatenate([tensors[f"{prefix}.{name}.bias"] for name in names])

        def dense(*names: str) -> tuple[tk.PrepackedMatrix, Array]:
            weight, bias = pair(*names)
            return tk.prepack(weight, trans_b=True, format=format), bias

        self.qkv = dense("attention.self.query", "attention.self.key", "attention.self.value")
        self.project = dense("attention.output.dense")
        self.attention_norm = pair("attention.output.LayerNorm")
        self.expand = dense("intermediate.dense")
        self.contract = dense("output.dense")
        self.output_norm = pair("output.LayerNorm")

    def update(self, x: Array, is_token: Array | None) -> None:
        """Run the layer in place on x, which is sentences x tokens x WIDTH."""
        sentences, tokens, _ = x.shape
        # Each head is a strided view, and attention reads and writes those where they lie.
        qkv = tk.gemm(x, *self.qkv).reshape(sentences, tokens, 3, HEADS, HEAD_WIDTH)
        query, key, value = qkv.transpose(2, 0, 3, 1, 4)
        context = np.empty((sentences, tokens, HEADS, HEAD_WIDTH), x.dtype)
        tk.attention(query, key, value, is_token, out=context.swapaxes(1, 2))

        # beta=1 adds what x holds, which is the residual connection.
        tk.gemm(context.reshape(x.shape), *self.project, beta=1.0, out=x)
        tk.layer_norm(x, *self.attention_norm, eps=EPS, out=x)
        tk.gemm(tk.gemm(x, *self.expand, "gelu"), *self.contract, beta=1.0, out=x)
        tk.layer_norm(x, *self.output_norm, eps=EPS, out=x)


class MiniLM:
    def __init__(self, format: str | None = None) -> None:
        tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
        self.words = tensors["embeddings.word_embeddings.weight"]
        first_segment = tensors["embeddings.token_type_embeddings.weight"][0]
        self.positions = tensors["embeddings.position_embeddings.weight"] + first_segment
        self.norm = tensors["embeddings.LayerNorm.weight"], tensors["embeddings.LayerNorm.bias"]
        self.layers = [Layer(tensors, f"encoder.layer.{i}", format) for i in range(LAYERS)]

    def embed(self, ids: Array, mask: Array) -> Array:
        x = self.words[ids]
        tk.elementwise(x, self.positions[: ids.shape[1]], "add", out=x)
        tk.layer_norm(x, *self.norm, eps=EPS, out=x)
        is_token = None if mask.all() else mask.astype(bool)[:, None, None]
        for layer in self.layers:
            layer.update(x, is_token)
        return pool(x, mask)


def pool(states: Array, mask: Array) -> Array:
    """The mean over each sentence's real tokens, scaled to unit length."""
    sums = tk.gemm(mask[:, None].astype(states.dtype), states)[:, 0]
    return tk.elementwise(sums, np.linalg.norm(sums, axis=1, keepdims=True), "div")


def tokenize(sentences: list[str]) -> tuple[Array, Array]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encoded = tokenizer.encode_batch(sentences)
    return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+", help=f"each is cut to {MAX_TOKENS} tokens")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=["q8_0", "q5_0", "q4_0", "q6_k", "q4_k"],
        help="quantise the dense layers as they load (default: keep float32)",
    )
    options = parser.parse_args()
    sentences = options.sentences
    embeddings = MiniLM(options.format).embed(*tokenize(sentences))
    similarities = tk.gemm(embeddings, embeddings, trans_b=True)
    for row, sentence in zip(similarities, sentences, strict=True):
        print(*(f"{value:6.3f}" for value in row), "", sentence)


if __name__ == "__main__":
    main()
