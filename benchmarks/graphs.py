"""The graphs that the spline benchmarks use."""

from pathlib import Path

import numpy as np
from harness import Array


def mesh() -> tuple[Array, Array]:
    """A triangulated torus the size of a FAUST body scan: 6,890 nodes and 41,328 edges."""
    nodes = np.arange(65 * 106).reshape(65, 106)
    steps = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1)]
    sources = np.stack([np.roll(nodes, step, (0, 1)).ravel() for step in steps], axis=1).ravel()
    edges = np.stack([sources, np.repeat(nodes.ravel(), len(steps))])[:, :41_328]
    return edges, np.random.default_rng(0).random((edges.shape[1], 3), np.float32)


def pixel_grid(side: int) -> tuple[Array, Array]:
    """Each pixel gets an edge from its 8 neighbours, whose offset is the pseudo-coordinate."""
    nodes = np.arange(side * side).reshape(side, side)
    offsets = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    count = sum((side - abs(i)) * (side - abs(j)) for i, j in offsets)
    edges, pseudo, done = np.empty((2, count), np.int64), np.empty((count, 2), np.float32), 0
    for i, j in offsets:
        targets = nodes[max(-i, 0) : side - max(i, 0), max(-j, 0) : side - max(j, 0)].ravel()
        these = slice(done, done := done + len(targets))
        edges[:, these] = targets + i * side + j, targets
        pseudo[these] = (i + 1) / 2, (j + 1) / 2
    return edges, pseudo


def images(count: int, side: int, reach: int = 2) -> tuple[Array, Array]:
    """A batch of pixel grids. Each pixel gets an edge from the whole square around it."""
    steps = np.arange(-reach, reach + 1)
    row, column, down, right = np.meshgrid(*[np.arange(side)] * 2, steps, steps, indexing="ij")
    inside = (np.minimum(row + down, column + right) >= 0) & (
        np.maximum(row + down, column + right) < side
    )
    targets = (row * side + column)[inside]
    edges = np.stack([targets + (down * side + right)[inside], targets])
    offsets = np.stack([right[inside], down[inside]], axis=1)
    pseudo = (offsets / (2 * reach) + 0.5).astype(np.float32)
    batch = np.hstack([edges + image * side**2 for image in range(count)])
    return batch, np.tile(pseudo, (count, 1))


def neighbours(nodes: int, degree: int, dims: int, window: int) -> tuple[Array, Array]:
    """Each node gets `degree` edges from its own run of `window` nodes, at random offsets."""
    random = np.random.default_rng(0)
    targets = np.repeat(np.arange(nodes), degree)
    sources = (targets // window * window + random.integers(window, size=len(targets))) % nodes
    return np.stack([sources, targets]), random.random((len(targets), dims), np.float32)


def cora(path: Path) -> tuple[Array, Array, Array]:
    """The edges, each target's in-degree over the largest, and the word features."""
    with np.load(path) as data:
        edges, words = data["edge_index"], data["x"].astype(np.float32)
    degrees = np.bincount(edges[1])
    return edges, (degrees[edges[1], None] / degrees.max()).astype(np.float32), words
