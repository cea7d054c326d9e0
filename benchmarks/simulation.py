"""Predicts a call's time on more cores than this machine has.

The call is planned for that many threads, and its tasks are run on one and timed. The prediction
is the time outside the tasks, plus each pass as the library would schedule it, plus a fixed cost a
pass. It knows nothing of memory bandwidth, or of data that moves between cores.
"""

import ctypes
import heapq
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from harness import Array, Call
from limits import compiled

import tensorkit as tk

PASS_SECONDS = 2e-6
EMPTY_RUNS = 4  # as in csrc/runtime/pass.c


@dataclass
class Pass:
    threads: int
    tasks: Array  # the seconds of each

    def _runs_in_turn(self, thread: int) -> Iterator[int]:
        steps = itertools.count(self.threads * 3 // 8 + 1)
        step = next(step for step in steps if math.gcd(step, self.threads) == 1)
        return ((thread + turn * step) % self.threads for turn in range(self.threads))

    def _work_of(self, thread: int, runs: list[list[float]]) -> Iterator[float]:
        empty = 0
        for run in self._runs_in_turn(thread):
            empty += run != thread and not runs[run]
            while runs[run]:
                yield runs[run].pop()
            if empty == EMPTY_RUNS:
                return

    def seconds(self) -> float:
        """Each thread works through its own run of tasks, and then helps with others."""
        ends = np.arange(1, self.threads) * len(self.tasks) // self.threads
        runs = [run[::-1].tolist() for run in np.split(self.tasks, ends)]
        work = [self._work_of(thread, runs) for thread in range(self.threads)]
        clocks, now = [(0.0, thread) for thread in range(self.threads)], 0.0
        while clocks:
            now, thread = heapq.heappop(clocks)
            if (task := next(work[thread], None)) is not None:
                heapq.heappush(clocks, (now + task, thread))
        return now + PASS_SECONDS


@dataclass
class Forecast:
    serial: float
    passes: list[Pass]

    @property
    def seconds(self) -> float:
        return self.serial + sum(each.seconds() for each in self.passes)

    @property
    def summed_seconds(self) -> float:
        return self.serial + sum(float(each.tasks.sum()) for each in self.passes)


@cache
def _host() -> ctypes.CDLL:
    source, library = Path(__file__).with_suffix(".c"), tk.get_library_dir()
    headers = source.parents[1] / "csrc"
    host = compiled(source, f"-I{headers}", f"-L{library}", f"-Wl,-rpath,{library}", "-ltensorkit")
    host.recorded_passes.restype = host.recorded_tasks.restype = ctypes.POINTER(ctypes.c_int64)
    return host


def record(call: Call, threads: int) -> Forecast:
    """Runs the call once."""
    host, count = _host(), ctypes.c_int64()
    host.start_recording(threads)
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    host.stop_recording()
    tasks = np.array(host.recorded_tasks(ctypes.byref(count))[: count.value]) / 1e9
    counts = host.recorded_passes(ctypes.byref(count))[: 2 * count.value]
    parts = np.split(tasks, np.cumsum(counts[1::2], dtype=int))
    return Forecast(seconds - tasks.sum(), list(map(Pass, counts[::2], parts)))


def typical(forecasts: list[Forecast]) -> Forecast:
    """Takes each task's median, since one interrupted task would hold up a whole pass."""

    def plan(forecast: Forecast) -> list[tuple[int, int]]:
        return [(each.threads, len(each.tasks)) for each in forecast.passes]

    plans = list(map(plan, forecasts))
    alike = [forecast for forecast in forecasts if plan(forecast) == max(plans, key=plans.count)]
    passes = [
        Pass(same[0].threads, np.median([each.tasks for each in same], axis=0))
        for same in zip(*(forecast.passes for forecast in alike), strict=True)
    ]
    return Forecast(float(np.median([forecast.serial for forecast in alike])), passes)


def forecasts(call: Call, thread_counts: list[int], rounds: int) -> dict[int, Forecast]:
    """The counts take turns. Each runs twice in a row, since the first run gets its scratch."""
    runs: dict[int, list[Forecast]] = {threads: [] for threads in thread_counts}
    for _, threads in itertools.product(range(rounds), thread_counts):
        record(call, threads)
        runs[threads].append(record(call, threads))
    return {threads: typical(recorded) for threads, recorded in runs.items()}
