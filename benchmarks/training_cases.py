"""Gradients, and a whole step of a small GPT, against torch."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import Array, Case, normal
from torch import Tensor
from torch.nn import functional

import tensorkit as tk

# batch, heads, key heads, tokens, d
ATTENTION_SHAPES = [(16, 4, 4, 64, 32), (1, 8, 8, 1024, 64), (1, 9, 3, 128, 64), (4, 4, 4, 512, 32)]
ROW_SHAPES = [(1024, 128), (512, 768), (2048, 4096)]
LETTERS, WIDTH, LAYERS = 65, 128, 4


def _leaves(*arrays: Array) -> list[Tensor]:
    return [torch.from_numpy(array).requires_grad_() for array in arrays]


def _attend(dy: Array, *qkv: Array) -> Any:
    return tk.attention(*qkv, causal=True), *tk.attention_backward(dy, *qkv, causal=True)


@torch.enable_grad()
def _attend_in_torch(dy: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Any:
    y = functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=q.shape != k.shape
    )
    return y.detach(), *torch.autograd.grad(y, (q, k, v), dy)


def attention() -> Iterator[Case]:
    for batch, heads, key_heads, tokens, d in ATTENTION_SHAPES:
        (dy, q), (k, v) = normal(2, batch, heads, tokens, d), normal(2, batch, key_heads, tokens, d)
        yield Case(
            f"{batch}x{heads} heads on {key_heads}, {tokens}x{d}, causal",
            partial(_attend, dy, q, k, v),
            {"torch": partial(_attend_in_torch, torch.from_numpy(dy), *_leaves(q, k, v))},
        )


def _norm_cases(rows: int, width: int) -> Iterator[Case]:
    """torch is timed on its backward pass alone, with what its forward pass has saved."""
    (dy, x), (weight, bias) = normal(2, rows, width), normal(2, width)
    tx, tweight, tbias = leaves = _leaves(x, weight, bias)
    with torch.enable_grad():
        centered = functional.layer_norm(tx, (width,), tweight, tbias)
        scaled = functional.rms_norm(tx, (width,), tweight, 1e-5)
    back = partial(torch.autograd.grad, grad_outputs=torch.from_numpy(dy), retain_graph=True)
    for ours, theirs in (
        (tk.layer_norm_backward, partial(back, centered, leaves)),
        (tk.rms_norm_backward, partial(back, scaled, leaves[:2])),
    ):
        name, call = f"{ours.__name__} {rows}x{width}", partial(ours, dy, x, weight)
        yield Case(name, call, {"torch": theirs}, bytes_moved=3 * x.nbytes)


def _cross_entropy_case(rows: int, classes: int) -> Case:
    logits, labels = normal(rows, classes), np.random.default_rng(0).integers(classes, size=rows)
    (leaf,), targets = _leaves(logits), torch.from_numpy(labels)

    def ours() -> Any:
        grad = np.empty_like(logits)
        return tk.cross_entropy(logits, labels, grad=grad, alpha=1 / rows).mean(), grad

    @torch.enable_grad()
    def in_torch() -> Any:
        loss = functional.cross_entropy(leaf, targets)
        return loss.detach(), *torch.autograd.grad(loss, leaf)

    name = f"cross_entropy {rows}x{classes}"
    return Case(name, ours, {"torch": in_torch}, bytes_moved=2 * logits.nbytes)


def rows() -> Iterator[Case]:
    for shape in ROW_SHAPES:
        yield from _norm_cases(*shape)
    for shape in ((1024, LETTERS), (256, 1000), (128, 49_152)):
        yield _cross_entropy_case(*shape)


def gpt_loss_in_torch(weights: dict[str, Tensor], ids: Tensor, next_ids: Tensor) -> Tensor:
    """The model of examples/train_gpt.py."""

    def dense(name: str, x: Tensor) -> Tensor:
        if f"{name}.scale" in weights:
            scale, shift = weights[f"{name}.scale"], weights[f"{name}.shift"]
            x = functional.layer_norm(x, x.shape[-1:], scale, shift)
        return functional.linear(x, weights[name].T, weights[f"{name}.bias"])

    x = functional.embedding(ids, weights["letters"]) + weights["places"]
    for layer in range(sum(name.endswith("qkv") for name in weights)):
        q, k, v = torch.unflatten(dense(f"{layer}.qkv", x), -1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(f"{layer}.mix", mixed.transpose(1, 2).flatten(2))
        x = x + dense(f"{layer}.down", functional.gelu(dense(f"{layer}.up", x)))
    return functional.cross_entropy(dense("head", x).flatten(0, 1), next_ids.flatten())


def _gpt_case(model: Any, batch: int) -> Case:
    """Both take an Adam step on new letters. The first step's losses are compared."""
    weights = dict(zip(model.weights, _leaves(*map(np.copy, model.weights.values())), strict=True))
    adam = torch.optim.Adam(weights.values(), 1e-4, (0.9, 0.99), fused=True)
    draws = [np.random.default_rng(0) for _ in range(2)]

    def ours() -> Any:
        ids = draws[0].integers(LETTERS, size=(batch, model.length + 1))
        loss = model.find_gradients(ids[:, :-1], ids[:, 1:])
        model.take_adam_step(1e-4)
        return np.float32(loss)

    @torch.enable_grad()
    def in_torch() -> Any:
        ids = torch.from_numpy(draws[1].integers(LETTERS, size=(batch, model.length + 1)))
        adam.zero_grad()
        loss = gpt_loss_in_torch(weights, ids[:, :-1], ids[:, 1:])
        torch.autograd.backward(loss)
        adam.step()
        return loss.detach()

    return Case(f"{batch}x{model.length} letters, width {WIDTH}", ours, {"torch": in_torch})


def gpt_steps() -> Iterator[Case]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train_gpt.py"))
    for batch, length in ((16, 64), (4, 512)):
        yield _gpt_case(example["GPT"](LETTERS, length, WIDTH, LAYERS, 0), batch)
