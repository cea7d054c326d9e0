"""Threads, forks, exits, and a process that is short of something."""

import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import sysconfig

import pytest
import scenarios
from scenarios import run
from support import linux_only, output_of

import tensorkit as tk

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and mprotect")


def test_sixteen_callers_get_the_bits_of_one():
    run(scenarios.sixteen_callers_while_the_thread_count_changes)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_the_gil_stays_off():
    code = "import sys, tensorkit as tk; tk.softmax([1]); print(sys._is_gil_enabled())"
    assert output_of(code, PYTHON_GIL=None) == "False"


def test_kernels_release_the_gil():
    run(scenarios.another_thread_runs_during_a_kernel)


@needs_fork
def test_a_forked_child_can_make_large_calls():
    run(scenarios.fork_after_and_during_calls)


@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_multiprocessing(start_method):
    run(scenarios.layers_in_other_processes, start_method)


def test_the_interpreter_exits_with_daemon_threads_inside_kernels():
    assert run(scenarios.exit_with_daemons_inside_kernels) == ""


@linux_only
@pytest.mark.parametrize("count", [60_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_small_calls_leave_memory_flat(count):
    run(scenarios.small_calls_with_flat_memory, count)


@linux_only
def test_idle_workers_use_no_cpu():
    run(scenarios.idle_workers_use_no_cpu)


@linux_only
@pytest.mark.parametrize("limit", ["memory", "processes"])
def test_a_call_runs_on_the_callers_thread_if_no_other_can_start(limit):
    run(scenarios.no_thread_can_start, limit)


@linux_only
def test_a_memory_cap_gives_a_memory_error_or_the_right_result():
    report = run(scenarios.every_call_under_rising_memory_caps)
    failures = dict(line.split(":") for line in report.splitlines())
    assert int(failures["conv mean backward"]) > 0, "no cap was low enough to matter"


@needs_fork
def test_no_kernel_touches_the_page_beside_an_array(isa):
    run(scenarios.arrays_beside_unmapped_pages, TENSORKIT_ISA=isa)


@pytest.mark.skipif(
    not hasattr(os, "sysconf") or os.sysconf("SC_THREAD_STACK_MIN") > 64 << 10,
    reason="needs threads with a 64 KiB stack",
)
def test_every_call_fits_a_stack_of_64_kib(isa):
    run(scenarios.every_call_on_a_small_stack, TENSORKIT_ISA=isa)


def test_denormals_are_not_flushed_and_nothing_is_printed(isa):
    code = """
        import numpy as np
        tiny = np.full(10**6, 1e-40, np.float32)
        want = (tiny * 3).tobytes()
        import tensorkit as tk
        from calls import CALLS
        tk.set_num_threads(3)
        for call in CALLS.values():
            call.ready(100)()
        assert any(want) and (tiny * 3).tobytes() == want
        assert tk.elementwise(tiny, 3, "mul").tobytes() == want
    """
    assert output_of(code, TENSORKIT_ISA=isa) == ""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_a_cpu_without_avx_gets_the_portable_kernels():
    """Without NumPy, whose BLAS may be held to kernels that this CPU lacks."""
    code = """if True:
        import ctypes as c, sys
        library, size = c.CDLL(sys.argv[1]), c.c_int64(2)
        library.tk_isa.restype = c.c_char_p
        x = (c.c_float * 2)(3, 3)
        library.tk_softmax(None, c.c_int64(1), size, x, 0, size, x, 0, size)
        print(library.tk_isa().decode(), list(x))
    """
    library = os.path.join(tk.get_library_dir(), "libtensorkit.so")
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", code, library]
    environment = {**os.environ, "TENSORKIT_ISA": ""}
    assert subprocess.check_output(command, env=environment, text=True) == "portable [0.5, 0.5]\n"
