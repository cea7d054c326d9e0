"""An OpenMP runtime that binds the main thread does not confine tensorkit's workers."""

import ast
import ctypes.util
import importlib.util
import os

import pytest
from support import output_of

CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs Linux, and two CPUs")

# A worker has its CPUs once it has run, and it has run once it sleeps.
REPORT = """
import numpy as np, pathlib, time, tensorkit as tk
others, default = set(os.listdir("/proc/self/task")), tk.get_num_threads()
tk.set_num_threads(2)
tk.activation(np.ones(10**6), "tanh")
(worker,) = set(os.listdir("/proc/self/task")) - others
for _ in range(3):
    time.sleep(0.02)
    while ") S " not in pathlib.Path(f"/proc/self/task/{worker}/stat").read_text():
        time.sleep(0.02)
print((default, sorted(os.sched_getaffinity(0)), sorted(os.sched_getaffinity(int(worker)))))
"""


@pytest.fixture
def load_openmp():
    path = ctypes.util.find_library("gomp") or pytest.skip("needs libgomp")
    return f"import ctypes; ctypes.CDLL({path!r})"


def report(*steps, **variables):
    """The default number of threads, the main thread's CPUs, and a worker's."""
    code = "\n".join(["import os", *steps, REPORT])
    return ast.literal_eval(
        output_of(code, TENSORKIT_NUM_THREADS=None, OMP_NUM_THREADS=None, **variables)
    )


@pytest.mark.parametrize("first", ["", "import tensorkit"], ids=["openmp first", "openmp last"])
def test_workers_use_the_cpus_of_the_process(load_openmp, first):
    default, main, worker = report(first, load_openmp, OMP_PROC_BIND="true")
    assert main == CPUS[:1]
    assert (default, worker) == (report()[0], CPUS)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_the_runtime_that_torch_brings():
    assert report("import torch", OMP_PROC_BIND="true")[1:] == (CPUS[:1], CPUS)


def test_places_bind_as_well(load_openmp):
    assert report(load_openmp, OMP_PLACES="threads")[1:] == (CPUS[:1], CPUS)


@pytest.mark.parametrize("order", [1, -1], ids=["as by taskset", "afterwards"])
def test_the_users_own_mask_holds(load_openmp, order):
    steps = [f"os.sched_setaffinity(0, {CPUS[-1:]})", load_openmp][::order]
    assert report(*steps, OMP_PROC_BIND="true") == (1, CPUS[-1:], CPUS[-1:])


def test_the_first_call_may_come_from_a_bound_openmp_thread(load_openmp):
    first_call = """
import numpy as np, tensorkit as tk
openmp = ctypes.CDLL("libgomp.so.1")
def region(_):
    if openmp.omp_get_thread_num() == 1:
        before = set(os.listdir("/proc/self/task"))
        found.append(tk.get_num_threads())
        tk.set_num_threads(2)
        tk.activation(np.ones(10**6), "tanh")
        found.extend(set(os.listdir("/proc/self/task")) - before)
found = []
openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(region), None, 2, 0)
import time
while ") S " not in open(f"/proc/self/task/{found[1]}/stat").read():
    time.sleep(0.02)
print((found[0], None, sorted(os.sched_getaffinity(int(found[1])))))
raise SystemExit
"""
    assert report(load_openmp, first_call, OMP_PROC_BIND="true")[::2] == (report()[0], CPUS)


def test_the_default_does_not_depend_on_who_asks_first():
    pinned = f"""
import threading, tensorkit
pin_and_ask = lambda: (os.sched_setaffinity(0, {CPUS[:1]}), tensorkit.get_num_threads())
thread = threading.Thread(target=pin_and_ask)
thread.start(), thread.join()
"""
    assert report(pinned)[0] == report()[0]


def test_an_unused_llvm_runtime_does_not_bind_the_caller():
    path = ctypes.util.find_library("omp") or pytest.skip("needs LLVM's libomp")
    assert report(f"import ctypes; ctypes.CDLL({path!r})", OMP_PROC_BIND="true")[1:] == (CPUS, CPUS)
