"""Checks that may crash, hang or cripple their process. A test runs each in a new one."""

import contextlib
import ctypes
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from calls import CALLS, uniform
from support import FLOATS, assert_same_bits, output_of

import tensorkit as tk

THREADED_SIZE = 200


def run(scenario, *arguments, **variables):
    """Gives what the scenario printed. A crash or a hang fails the test, with a traceback."""
    code = (
        "import faulthandler; faulthandler.enable();"
        " faulthandler.dump_traceback_later(800, exit=True);"
        f" from {scenario.__module__} import {scenario.__name__} as scenario;"
        f" scenario(*{arguments!r})"
    )
    return output_of(code, OPENBLAS_NUM_THREADS="1", **variables)


def forked(action):
    """The number that `action` returns in a forked child: 0 for None, and 1 if it raises."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.alarm(600)
    try:
        os._exit(action() or 0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def memory_figure(name):
    """In bytes: VmSize, VmRSS or VmHWM."""
    fields = Path("/proc/self/status").read_text().split()
    return int(fields[fields.index(name + ":") + 1]) * 1024


def thread_ids():
    return set(os.listdir("/proc/self/task"))


@contextlib.contextmanager
def memory_cap(headroom):
    """Lets the address space grow by no more than this."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory_figure("VmSize") + headroom, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def _every_call(n):
    """Each call, and its result on one thread."""
    functions = [call.ready(n) for call in CALLS.values()]
    tk.set_num_threads(1)
    return [(function, function()) for function in functions]


def _check(cases):
    for function, want in cases:
        assert_same_bits(function(), want)


@contextlib.contextmanager
def _in_the_background(action):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        future.result()


def sixteen_callers_while_the_thread_count_changes():
    cases = _every_call(THREADED_SIZE) + _every_call(9)

    def change_the_count():
        tk.set_num_threads(tk.get_num_threads() * 3 % 7)
        time.sleep(0.001)

    with _in_the_background(change_the_count), ThreadPoolExecutor(16) as executor:
        list(executor.map(_check, [cases[3 * i :] + cases[: 3 * i] for i in range(16)]))


def fork_after_and_during_calls():
    cases = _every_call(THREADED_SIZE)
    tk.set_num_threads(4)
    _check(cases)

    def child_and_grandchild():
        _check(cases)
        return forked(lambda: _check(cases))

    assert forked(child_and_grandchild) == 0
    with _in_the_background(cases[0][0]):
        for case in cases:
            assert forked(partial(_check, [case])) == 0
    _check(cases)


def layers_in_other_processes(start_method):
    tk.set_num_threads(4)
    functions = [CALLS[name].ready(THREADED_SIZE) for name in ("gemm prepacked", "conv max")]
    wanted = [function() for function in functions]
    with ProcessPoolExecutor(2, multiprocessing.get_context(start_method)) as executor:
        futures = [executor.submit(function) for function in functions * 2]
        assert_same_bits([future.result() for future in futures], wanted * 2)


def exit_with_daemons_inside_kernels():
    tk.set_num_threads(3)
    started = threading.Semaphore(0)

    def for_ever(function):
        while True:
            function()
            started.release()

    for name in ("gemm prepacked", "conv mean backward", "graph", "pack"):
        threading.Thread(target=for_ever, args=[CALLS[name].ready(300)], daemon=True).start()
    for _ in range(20):
        started.acquire()


def another_thread_runs_during_a_kernel():
    """Looks for a half-written result, which nobody could see if the kernel held the GIL."""
    sys.setswitchinterval(1e-4)
    tk.set_num_threads(1)
    x, out = np.ones(2**22, np.float32), np.zeros(2**22, np.float32)
    with _in_the_background(
        lambda: tk.activation(x, "gelu", alpha=-np.sign(out[0] + 0.1), out=out)
    ):
        for _ in range(10**7):
            first, last = out[:: len(out) - 1].tolist()
            if first != last:
                return
    raise AssertionError("no call was ever seen half done")


def small_calls_with_flat_memory(count):
    functions = [call.ready(4) for call in CALLS.values()]

    def held_after(rounds):
        for _ in range(rounds):
            for function in functions:
                function()
            with contextlib.suppress(tk.BoundsError):
                tk.SplineGraph([[0], [5]], [0.5], 2, num_nodes=2)
        gc.collect()
        arguments = [value for f in functions for value in f.keywords.values()]
        references = sum(sys.getrefcount(a) for a in arguments if isinstance(a, np.ndarray))
        return np.array([memory_figure("VmRSS"), sys.getallocatedblocks(), references])

    # A leak shows in both halves. An allocator that takes one more arena shows in one.
    half = count // (2 * len(functions)) + 1
    growth = np.diff([held_after(rounds) for rounds in (200, half, half)], axis=0)
    assert (abs(growth).min(0) <= [128 << 10, 100, 0]).all(), growth


def idle_workers_use_no_cpu():
    def state_and_ticks(thread):
        fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
        return fields[0], int(fields[11]) + int(fields[12])

    tk.set_num_threads(4)
    others = thread_ids()
    CALLS["gemm"].ready(8)()
    assert thread_ids() == others, "a small call started threads"
    CALLS["gemm"].ready(500)()
    workers = sorted(thread_ids() - others)
    assert len(workers) == 3
    for _ in range(100):
        before = list(map(state_and_ticks, workers))
        time.sleep(0.3)
        if list(map(state_and_ticks, workers)) == before == [("S", ticks) for _, ticks in before]:
            return
    raise AssertionError("the workers never went to sleep")


def every_call_on_a_small_stack():
    """Made beforehand, so that only tensorkit's own frames count. One thread runs every task."""
    functions = [
        call.ready(n, dtype) for call in CALLS.values() for n in (1, 19, 150) for dtype in FLOATS
    ]
    threading.stack_size(64 << 10)
    for threads in (1, 3):
        tk.set_num_threads(threads)
        with ThreadPoolExecutor(1) as executor:
            for function in functions:
                assert_same_bits(executor.submit(function).result(), function())


def no_thread_can_start(limit):
    import resource

    x = uniform(10**6)
    out, others = np.empty_like(x), thread_ids()
    tk.set_num_threads(1)
    want = tk.activation(x, "gelu")
    tk.set_num_threads(4)
    if limit == "processes":
        if os.getuid() == 0:  # the limit does not bind root
            os.setuid(65534)
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    with memory_cap(600 << 10) if limit == "memory" else contextlib.nullcontext():
        tk.activation(x, "gelu", out=out)
    assert thread_ids() == others, "the limit did not stop threads from starting"
    assert_same_bits(out, want)
    if limit == "memory":
        assert_same_bits(tk.activation(x, "gelu"), want)
        assert len(thread_ids() - others) == 3, "the pool did not recover"


def _use_up_the_heap():
    """What malloc has to spare would hide a cap."""
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    with memory_cap(0):
        while malloc(16 << 10):
            pass


def every_call_under_rising_memory_caps():
    """Each attempt has a fork to itself, so that it finds no memory kept from an earlier one."""
    ran_out = 2

    def attempt(function, shape, headroom):
        options = {"out": np.full(shape, 7, np.float32)} if shape else {}
        _use_up_the_heap()
        tk.set_num_threads(3)
        try:
            with memory_cap(headroom):
                got = function(**options)
        except MemoryError:
            assert all((out == 7).all() for out in options.values()), "out was partly written"
            return ran_out
        assert_same_bits(got, function())
        return 0

    def climb(name, call):
        sizes = call.ready(1)().shape if call.takes("out") else ()
        shape = [THREADED_SIZE if size == 1 else size for size in sizes]
        function = call.ready(THREADED_SIZE)
        headrooms = 0, 2**17, 2**19, 2**20, 2**21, 2**22, 2**27
        outcomes = [forked(partial(attempt, function, shape, room)) for room in headrooms]
        assert set(outcomes) <= {0, ran_out}, (name, outcomes)
        assert outcomes[-1] == 0, name
        print(name, outcomes.count(ran_out), sep=":", flush=True)

    for name, call in CALLS.items():
        assert forked(partial(climb, name, call)) == 0


def _beside_unmapped_pages(values, at_end):
    page = mmap.PAGESIZE
    inside = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for guard in (memory, memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    start = page + (inside - values.nbytes if at_end else 0)
    array = np.ndarray(values.shape, values.dtype, memory, start)
    array[...] = values
    return array


def arrays_beside_unmapped_pages():
    for call in CALLS.values():
        for n in (1, 3, 7, 17, 67):
            for dtype in FLOATS:
                function = call.ready(n, dtype)
                want = function()
                arguments = {**function.keywords, **({"out": want} if call.takes("out") else {})}
                arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
                for at_end in (False, True):
                    moved = {k: _beside_unmapped_pages(v, at_end) for k, v in arrays.items()}
                    assert_same_bits(function(**moved), want)
