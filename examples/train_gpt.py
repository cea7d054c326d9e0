"""Trains a small GPT on the characters of a text file, with NumPy and tensorkit alone.

Needs tqdm, for the progress bar. The losses have the same bits on any number of threads.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import trange

import tensorkit as tk

Array = NDArray[Any]
# Each layer returns its result, and a function from that result's gradient to its input's.
Backward = Callable[[Array], Array]

HEAD_WIDTH = 32
MOMENTUM, SQUARES_MOMENTUM, EPS = 0.9, 0.99, 1e-8


def shapes_of(letters: int, length: int, width: int, layers: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"letters": (letters, width), "places": (length, width)}
    dense = {"head": (width, letters)}
    for layer in range(layers):
        dense[f"{layer}.qkv"], dense[f"{layer}.mix"] = (width, 3 * width), (width, width)
        dense[f"{layer}.up"], dense[f"{layer}.down"] = (width, 4 * width), (4 * width, width)
    for name, (inputs, outputs) in dense.items():
        shapes |= {name: (inputs, outputs), f"{name}.bias": (outputs,)}
        if not name.endswith(("mix", "down")):
            shapes |= {f"{name}.scale": (inputs,), f"{name}.shift": (inputs,)}
    return shapes


class GPT:
    """The weights are views of one array, and so are their gradients: Adam is then a few calls."""

    def __init__(self, letters: int, length: int, width: int, layers: int, seed: int) -> None:
        shapes = shapes_of(letters, length, width, layers)
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        self.all_weights, self.all_grads, self.velocity, self.squares = np.zeros((4, ends[-1]), "f")

        def views(flat: Array) -> dict[str, Array]:
            parts = zip(shapes.items(), np.split(flat, ends[:-1]), strict=True)
            return {name: part.reshape(shape) for (name, shape), part in parts}

        self.weights, self.grads = views(self.all_weights), views(self.all_grads)
        self.length, self.layers, self.steps = length, layers, 0
        random = np.random.default_rng(seed)
        for name, weight in self.weights.items():
            if weight.ndim == 2:
                weight[...] = random.normal(0, 0.02, weight.shape)
            elif name.endswith("scale"):
                weight[...] = 1

    def dense(self, name: str, x: Array, residual: Array | None = None) -> tuple[Array, Backward]:
        weight = self.weights[name]
        y = tk.gemm(x, weight, self.weights[f"{name}.bias"])
        if residual is not None:
            tk.elementwise(y, residual, "add", out=y)

        def backward(dy: Array) -> Array:
            tk.gemm(x, dy, trans_a=True, out=self.grads[name])
            tk.gemm(np.ones(len(dy), np.float32), dy, out=self.grads[f"{name}.bias"])
            return tk.gemm(dy, weight, trans_b=True)

        return y, backward

    def norm_and_dense(self, name: str, x: Array) -> tuple[Array, Backward]:
        scale, shift = f"{name}.scale", f"{name}.shift"
        y, through_dense = self.dense(
            name, tk.layer_norm(x, self.weights[scale], self.weights[shift])
        )

        def backward(dy: Array) -> Array:
            dx, dscale, dshift = tk.layer_norm_backward(through_dense(dy), x, self.weights[scale])
            self.grads[scale][...], self.grads[shift][...] = dscale, dshift
            return dx

        return y, backward

    def attend(self, layer: int, x: Array, batch: int) -> tuple[Array, Backward]:
        def by_head(rows: Array) -> Array:
            return rows.reshape(batch, len(x) // batch, -1, HEAD_WIDTH).swapaxes(1, 2)

        qkv, through_qkv = self.norm_and_dense(f"{layer}.qkv", x)
        q, k, v = np.split(by_head(qkv), 3, axis=1)
        mixed = np.empty_like(x)
        tk.attention(q, k, v, causal=True, out=by_head(mixed))
        y, through_mix = self.dense(f"{layer}.mix", mixed, x)

        def backward(dy: Array) -> Array:
            grads = tk.attention_backward(by_head(through_mix(dy)), q, k, v, causal=True)
            # The gradients take the place of q, k and v, which are no longer needed.
            for grad, place in zip(grads, (q, k, v), strict=True):
                tk.activation(grad, None, out=place)
            return tk.elementwise(through_qkv(qkv), dy, "add", out=dy)

        return y, backward

    def feed_forward(self, layer: int, x: Array) -> tuple[Array, Backward]:
        hidden, through_up = self.norm_and_dense(f"{layer}.up", x)
        y, through_down = self.dense(f"{layer}.down", tk.activation(hidden, "gelu"), x)

        def backward(dy: Array) -> Array:
            tk.activation_backward(through_down(dy), "gelu", x=hidden, out=hidden)
            return tk.elementwise(through_up(hidden), dy, "add", out=dy)

        return y, backward

    def logits(self, ids: Array) -> tuple[Array, list[Backward]]:
        """Takes a batch of sequences, and gives a row for each of their letters."""
        x = self.weights["letters"][ids]
        tk.elementwise(x, self.weights["places"][: ids.shape[1]], "add", out=x)
        x, tape = x.reshape(ids.size, -1), []
        for layer in range(self.layers):
            x, through_attention = self.attend(layer, x, len(ids))
            x, through_feed_forward = self.feed_forward(layer, x)
            tape += [through_attention, through_feed_forward]
        x, through_head = self.norm_and_dense("head", x)
        return x, [*tape, through_head]

    def find_gradients(self, ids: Array, next_ids: Array) -> float:
        """Returns the mean loss."""
        grad, tape = self.logits(ids)
        losses = tk.cross_entropy(grad, next_ids.ravel(), grad=grad, alpha=1 / ids.size)
        while tape:
            grad = tape.pop()(grad)
        one_hot = np.zeros((ids.size, len(self.weights["letters"])), np.float32)
        one_hot[np.arange(ids.size), ids.ravel()] = 1
        tk.gemm(one_hot, grad, trans_a=True, out=self.grads["letters"])
        ones = np.ones(len(ids), np.float32)
        tk.gemm(ones, grad.reshape(len(ids), -1), out=self.grads["places"].ravel())
        return float(losses.mean())

    def take_adam_step(self, rate: float) -> None:
        self.steps += 1
        grads, velocity, squares = self.all_grads, self.velocity, self.squares
        tk.activation(grads, None, alpha=1 - MOMENTUM, beta=MOMENTUM, out=velocity)
        decay = SQUARES_MOMENTUM
        tk.elementwise(grads, grads, "mul", alpha0=1 - decay, beta=decay, out=squares)
        sizes = np.sqrt(squares, out=grads)
        tk.elementwise(sizes, EPS, "add", alpha0=(1 - decay**self.steps) ** -0.5, out=sizes)
        step = -rate / (1 - MOMENTUM**self.steps)
        tk.elementwise(velocity, sizes, "div", alpha0=step, beta=1, out=self.all_weights)

    def sample(self, first: int, count: int, random: np.random.Generator) -> list[int]:
        ids = [first]
        while len(ids) < count:
            logits = self.logits(np.array([ids[-self.length :]]))[0][-1]
            ids.append(random.choice(len(logits), p=tk.softmax(logits, dtype=np.float64)))
        return ids


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, got {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=positive, default=2000)
    parser.add_argument("--batch", type=positive, default=16)
    parser.add_argument(
        "--length", type=positive, default=64, help="the letters that it looks back"
    )
    parser.add_argument("--heads", type=positive, default=4, help=f"each is {HEAD_WIDTH} wide")
    parser.add_argument("--layers", type=positive, default=4)
    parser.add_argument("--rate", type=float, default=2e-3, help="the highest learning rate")
    parser.add_argument("--seed", type=positive, default=1)
    parser.add_argument("--losses", type=Path, help="a file to write each step's loss to")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
        if options.losses:
            options.losses.touch()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(
            f"{error}" if isinstance(error, OSError) else f"the text is not UTF-8: {error}"
        )
    if len(text) <= options.length:
        parser.error(f"the text has {len(text)} characters, and needs more than --length")

    letters, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(ids, options.length + 1)
    width = options.heads * HEAD_WIDTH
    model = GPT(len(letters), options.length, width, options.layers, options.seed)
    random, losses = np.random.default_rng(options.seed), []
    for step in (bar := trange(options.steps, unit="step")):
        batch = windows[random.integers(len(windows), size=options.batch)]
        losses.append(model.find_gradients(batch[:, :-1], batch[:, 1:]))
        # The rate rises over the first twentieth of the steps, and then falls to 0.
        done = (step + 0.5) / options.steps
        model.take_adam_step(options.rate * min(20 * done, 1 - done))
        bar.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)

    if options.losses:
        np.savetxt(options.losses, losses, "%.9g")
    print(f"The loss fell from {losses[0]:.3f} to {np.mean(losses[-20:]):.3f}. A sample:\n")
    print("".join(map(chr, letters[model.sample(ids[0], 400, random)])))


if __name__ == "__main__":
    main()
