"""Measures what the machine can do at best, with the loops in limits.c."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from harness import PAUSE, Case

import tensorkit as tk


@cache
def _loops() -> ctypes.CDLL:
    width = {"avx512": 64, "avx2": 32}.get(tk.runtime_info()["isa"], 16)
    flags = ["-O3", "-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={width}"]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "limits.so")
        subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        loops = ctypes.CDLL(str(library))
    loops.multiply_add.argtypes = [ctypes.c_int64]
    loops.read_memory.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    loops.multiply_add.restype = loops.read_memory.restype = ctypes.c_double
    return loops


def _best_rate(work: Callable[[int], float]) -> float:
    threads, rates = tk.get_num_threads(), []
    time.sleep(PAUSE)
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(threads))) / (time.perf_counter() - start))
    return max(rates)


@cache
def peak_flops() -> float:
    loops = _loops()
    return _best_rate(lambda _: loops.multiply_add(20_000_000))


def measure_read_speed(size: int) -> float:
    """Bytes a second, over a working set of this size."""
    loops, parts = _loops(), np.array_split(np.ones(size // 4, np.float32), tk.get_num_threads())
    repeats = max(1, 2**29 // size)
    return _best_rate(lambda i: loops.read_memory(parts[i].ctypes.data, parts[i].nbytes, repeats))


read_speed = cache(measure_read_speed)


def least_seconds(case: Case) -> float | None:
    """The longer of the time that the arithmetic needs and the time that the memory needs."""
    if not case.flops and not case.bytes_moved:
        return None
    size = int(case.bytes_moved)
    return max(case.flops / peak_flops(), size / read_speed(size) if size else 0)
