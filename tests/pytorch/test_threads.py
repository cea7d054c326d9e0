"""Calls from torch run on torch's threads, with the bits that our own give."""

import sys
import textwrap

import pytest
from support import output_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not torch.backends.openmp.is_available(),
    reason="needs Linux, and OpenMP in torch",
)

SETUP = """
import ctypes, multiprocessing, os, signal, threading
import numpy as np, torch
signal.alarm(300)
torch.set_num_threads(3)
x = torch.randn(1500, 300)
(x + x).tanh()  # starts torch's threads

def count():
    return len(os.listdir("/proc/self/task"))

def new_threads(call):
    before = count()
    call()
    return count() - before
"""
LAYER = """
import tensorkit as tk
from tensorkit.torch import SplineConv
conv, edges, pseudo = SplineConv(300, 8, 2, 5), torch.randint(1500, (2, 9000)), torch.rand(9000, 2)

def layer(_=None):
    y = conv(x, edges, pseudo)
    (grad,) = torch.autograd.grad(y.sum(), conv.weight)
    results = tk.gemm(x, x, trans_b=True), y.detach().numpy(), grad.numpy()
    return b"".join(result.tobytes() for result in results)

def ours():
    return tk.gemm(x.numpy(), x.numpy(), trans_b=True).tobytes()
"""


def run(code, setup=SETUP + LAYER, **variables):
    unset = {"TENSORKIT_NUM_THREADS": None, "OMP_NUM_THREADS": "4"}
    return output_of(setup + textwrap.dedent(code), **unset | variables)


def test_tensors_take_torchs_threads_and_arrays_our_own():
    code = """
        print(new_threads(layer), new_threads(ours), layer().startswith(ours()))

        def busy_threads():
            files = [f"/proc/self/task/{task}/schedstat" for task in tasks]
            ticks = lambda: [open(file).read().split()[0] for file in files]
            before = ticks()
            layer()
            time.sleep(0.5)
            return sum(old != new for old, new in zip(before, ticks()))

        import time
        tasks = os.listdir("/proc/self/task")
        for threads in (3, 1):
            torch.set_num_threads(threads)
            time.sleep(0.5)
            print(busy_threads())
    """
    assert run(code, OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1").split() == [
        "0",
        "3",
        "True",
        "3",
        "1",
    ]


def test_a_count_that_was_set_holds_and_a_lifted_limit_does_not():
    pytest.importorskip("threadpoolctl")
    code = """
        import threadpoolctl
        with threadpoolctl.threadpool_limits(1, "tensorkit"):
            print(new_threads(ours))
        print(new_threads(layer))
        tk.set_num_threads(5)
        print(new_threads(layer))
    """
    assert run(code).split() == ["0", "0", "4"]
    assert run("print(new_threads(layer))", TENSORKIT_NUM_THREADS="6") == "5"


def test_the_same_bits_from_workers_python_threads_and_parallel_regions():
    code = """
        want, found = layer(), []
        loader = torch.utils.data.DataLoader(
            range(2), num_workers=2, collate_fn=layer, multiprocessing_context="fork"
        )
        found += loader
        callers = [threading.Thread(target=lambda: found.append(layer())) for _ in range(3)]
        [caller.start() for caller in callers], [caller.join() for caller in callers]
        region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: found.append(layer()))
        ctypes.CDLL(torch._C.__file__).GOMP_parallel(region, None, 2, 0)
        print(len(found), set(found) == {want})
    """
    assert run(code) == "7 True"


def test_openmp_may_give_fewer_threads_than_were_asked_for():
    assert run("print(layer().startswith(ours()))", OMP_THREAD_LIMIT="2") == "True"


@pytest.mark.parametrize("imports", ["import tensorkit", ""], ids=["loaded before", "loaded after"])
def test_a_forked_child_uses_our_own_threads(imports):
    """OpenMP would wait for ever for the threads that the parent had."""
    code = f"""
        {imports}
        if os.fork() == 0:
            signal.alarm(100)
            import tensorkit as tk
            print(new_threads(lambda: tk.gemm(x, x, trans_b=True)), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(code, SETUP) == "2"
