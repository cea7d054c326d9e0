"""A stack of experts in one call, against a loop over them: of our own gemm, and of torch's."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import Array, Call, Case, normal

import tensorkit as tk

EXPERTS, CHOSEN, INPUTS, OUTPUTS = 128, 8, 2048, 768


def _in_a_loop(multiply: Any, x: Any, ids: Array, result: Any) -> Any:
    """One token needs no sorting. More are sorted, so that each expert is read once."""
    if len(x) == 1:
        for place, expert in enumerate(ids[0].tolist()):
            multiply(x, expert, result[:, place])
        return result
    order = np.argsort(ids, axis=None, kind="stable")
    experts, starts = np.unique(ids.ravel()[order], return_index=True)
    rows, products = x[order // CHOSEN], result.reshape(-1, OUTPUTS)
    for expert, start, end in zip(experts, starts, [*starts[1:], ids.size], strict=True):
        multiply(rows[start:end], expert, products[start:end])
    return products[np.argsort(order)].reshape(result.shape)


def _our_loop(matrices: list[tk.PrepackedMatrix], x: Array, ids: Array) -> Array:
    def multiply(rows: Array, expert: int, out: Array) -> None:
        tk.gemm(rows, matrices[expert], out=out)

    result: Array = _in_a_loop(multiply, x, ids, np.empty((*ids.shape, OUTPUTS), np.float32))
    return result


def _torch_loop(weights: torch.Tensor, x: Array, ids: Array) -> Any:
    def multiply(rows: torch.Tensor, expert: int, out: torch.Tensor) -> None:
        torch.mm(rows, weights[expert].T, out=out)

    return _in_a_loop(multiply, torch.from_numpy(x), ids, torch.empty(*ids.shape, OUTPUTS))


def _in_turn(multiply: Callable[[Array], Any], choices: Array) -> Call:
    turns = itertools.cycle(list(choices))
    return lambda: multiply(next(turns))


def _at_once(stack: tk.PrepackedMatrix, x: Array, ids: Array) -> Array:
    return tk.gemm(x[:, None], stack, experts=ids)


def stacks() -> Iterator[Case]:
    """One token's experts stay in the cache if each call has the same. In a model they do not."""
    random, weights = np.random.default_rng(0), normal(EXPERTS, OUTPUTS, INPUTS)
    for format in (None, "q8_0", "q4_0"):
        pack = partial(tk.prepack, trans_b=True, format=format)
        stack, matrices = pack(weights), list(map(pack, weights))
        for tokens, turns, note in (1, 1, ""), (1, 64, ", others each call"), (256, 1, ""):
            x = normal(tokens, INPUTS)
            choices = random.random((turns, tokens, EXPERTS)).argsort()[..., :CHOSEN].copy()
            loops = {"a loop of gemm": partial(_our_loop, matrices, x)}
            if not format:
                loops["a loop in torch"] = partial(_torch_loop, torch.from_numpy(weights), x)
            shape = f"{tokens} x {CHOSEN} of {EXPERTS}, {INPUTS}→{OUTPUTS}"
            yield Case(
                f"{format or 'float32'}, {shape}{note}",
                _in_turn(partial(_at_once, stack, x), choices),
                {name: _in_turn(loop, choices) for name, loop in loops.items()},
            )
