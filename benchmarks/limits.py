"""Measures what the machine can do at best, with the loops in limits.c."""

import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import PAUSE, Case

import tensorkit as tk


def compiled(source: Path, *flags: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{source.stem}.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, *flags, "-o", library], check=True)
        return ctypes.CDLL(str(library))


@cache
def _loops() -> ctypes.CDLL:
    width = {"portable": 16, "neon": 16, "avx2": 32}.get(tk.runtime_info()["isa"], 64)
    flags = ["-O3", "-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={width}"]
    loops = compiled(Path(__file__).with_suffix(".c"), *flags)

    loops.multiply_add.argtypes = [ctypes.c_int64]
    loops.read_memory.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3]
    loops.multiply_add.restype = loops.read_memory.restype = ctypes.c_double
    return loops


def _best_rate(work: Callable[[int], float]) -> float:
    threads, rates = tk.get_num_threads(), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            rates.append(sum(pool.map(work, range(threads))) / (time.perf_counter() - start))
    return max(rates)


_peaks: list[float] = []


def peak_flops() -> float:
    """The best so far, since a limit from a slow moment could be passed."""
    _peaks.append(_best_rate(lambda _: _loops().multiply_add(2_000_000)))
    return max(_peaks)


def read_speed(size: int) -> float:
    """Bytes a second over a working set of this size, so from whichever cache holds it."""
    threads, memory = tk.get_num_threads(), np.ones(size + 64, np.uint8)
    start, part = memory.ctypes.data + -memory.ctypes.data % 64, size // threads // 64 * 64
    repeats = max(1, 2**29 // size)

    def read(ahead: int, thread: int) -> float:
        return float(_loops().read_memory(start + thread * part, part, repeats, ahead))

    return max(_best_rate(partial(read, ahead)) for ahead in (0, 4096))


_read_speeds: list[tuple[int, float]] = []


def best_read_speed(size: int) -> float:
    """The best so far over this many bytes or more, for the same reason as in peak_flops."""
    _read_speeds.append((size, read_speed(size)))
    return max(speed for measured, speed in _read_speeds if measured >= size)


def least_seconds(case: Case) -> float | None:
    """The longer of the time that the arithmetic needs and the time that the memory needs."""
    if not case.flops and not case.bytes_moved:
        return None
    time.sleep(PAUSE)
    size = max(int(case.bytes_moved), 4096)
    return max(case.flops / peak_flops(), case.bytes_moved / best_read_speed(size))
