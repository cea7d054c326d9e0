"""Runs a prepacked dense layer over an array larger than memory, on a local Dask cluster.

Needs dask[array,distributed].
"""

# mypy: allow-untyped-calls

import argparse
from typing import Any

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, progress
from dask.utils import format_bytes
from numpy.typing import NDArray

import tensorkit as tk

INPUTS, OUTPUTS, CHUNK_ROWS = 256, 8, 25_000


def local_cluster(workers: int, threads: int, memory_limit: str) -> Any:
    """Each worker runs one task at a time, on `threads` of tensorkit's threads."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        env={"OMP_NUM_THREADS": threads},
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
    )


def dense_layer(x: Any, weights: tk.PrepackedMatrix, bias: NDArray[Any]) -> Any:
    """A row's result ignores the other rows, so any chunking gives the bits of one call."""
    rows = x.rechunk({1: -1})
    return rows.map_blocks(
        tk.gemm,
        b=weights,
        bias=bias,
        activation="gelu",
        chunks=(rows.chunks[0], weights.shape[1]),
        meta=tk.gemm(np.empty((0, weights.shape[0]), x.dtype), weights),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help="of 1 KiB each")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--memory-limit", default="500MB", help="for each worker")
    parser.add_argument("--format", help="quantises the weights, such as q8_0 or q4_k")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    floats = rng.normal(0, INPUTS**-0.5, (INPUTS, OUTPUTS)).astype(np.float32)
    weights = tk.prepack(floats, format=args.format)
    bias = rng.normal(size=OUTPUTS)
    # Chunks are made when they are needed. da.from_zarr would read real ones in the same way.
    x = da.random.default_rng(0).random((args.rows, INPUTS), np.float32, chunks=(CHUNK_ROWS, -1))
    print(f"{format_bytes(x.nbytes)} through {args.workers} workers of {args.memory_limit} each")

    with (
        local_cluster(args.workers, args.threads, args.memory_limit) as cluster,
        Client(cluster) as client,
    ):
        y = dense_layer(x, weights, bias)
        # Only small results are computed, since one worker joins each, and holds it twice to do so.
        # Samples are copied, since a view would keep its whole chunk in memory.
        samples = [array[::1009].map_blocks(np.copy) for array in (x, y)]
        futures = client.compute([*samples, y.mean(0, np.float64)])
        progress(futures)
        inputs, outputs, means = client.gather(futures)

    np.testing.assert_array_equal(outputs, tk.gemm(inputs, weights, bias, "gelu"))
    print(f"\nthe mean of each output: {means.round(3)}")
    print(f"{len(inputs)} rows from across the result are the same bits as from one call")


if __name__ == "__main__":
    main()
