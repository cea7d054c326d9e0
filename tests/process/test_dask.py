"""examples/dask_layer.py. Dask changes its process's environment, so each test has its own."""

import importlib.util
import runpy
import subprocess
import sys

import pytest
from scenarios import run
from support import TESTS, assert_same_bits, random

import tensorkit as tk

EXAMPLE = TESTS.parent / "examples" / "dask_layer.py"
pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("distributed"), reason="needs dask[array,distributed]"
)


def layer_and_thread_limits_on_a_cluster():
    import dask.array as da
    import threadpoolctl
    from dask.distributed import Client

    example = runpy.run_path(str(EXAMPLE))
    x, weights, bias = random((3000, 500)), tk.prepack(random((500, 70), seed=1)), random(70)
    chunked = da.from_array(x, chunks=((1, 2, 7, 990, 2000), (100, 400)))
    with example["local_cluster"](2, 3, "1GB") as cluster, Client(cluster) as client:
        got = example["dense_layer"](chunked, weights, bias).compute()
        assert_same_bits(got, tk.gemm(x, weights, bias, "gelu"))
        assert list(client.run(tk.get_num_threads).values()) == [3, 3]
        client.run(lambda: bool(threadpoolctl.threadpool_limits(1)))
        assert list(client.run(tk.get_num_threads).values()) == [1, 1]


def test_workers_give_the_bits_of_one_call_and_respect_their_thread_limit():
    run(layer_and_thread_limits_on_a_cluster, TENSORKIT_NUM_THREADS=None)


@pytest.mark.parametrize(
    "options",
    [["--rows=60000", "--format=q4_k"], pytest.param([], marks=pytest.mark.slow)],
    ids=str,
)
def test_the_example(options):
    command = [sys.executable, EXAMPLE, *options]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=900)
    assert "the same bits" in output
    assert "Unmanaged memory" not in output
