"""Times contenders in turns, after checking that they agree."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]

OURS = "tensorkit"
PAUSE = 0.1  # idle OpenMP, BLAS and ONNX Runtime threads spin for about this long
TURN = 0.05
LONG = 0.1  # a call this long needs no warming up, so one is a whole turn
SLOW = 10.0  # a peer this slow is timed once, as it is checked

_random = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return _random.standard_normal(shape, np.float32).astype(dtype, copy=False)


@dataclass
class Case:
    """One shape. Every contender allocates its own result."""

    name: str
    ours: Call
    peers: dict[str, Call]
    tolerance: float = 1e-4  # relative to the largest value
    flops: float = 0  # in float32 terms: a float64 one counts twice
    bytes_moved: float = 0  # of all operands and the result


@dataclass
class Family:
    name: str
    cases: Callable[[], Iterator[Case]]
    in_summary: bool = True


@dataclass
class Result:
    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    share_of_limit: float | None = None

    @property
    def best_peer(self) -> str:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.best_peer] / self.seconds[OURS]


def mean_ratio(results: Iterable[Result]) -> float:
    return statistics.geometric_mean(result.ratio for result in results)


def median_seconds(call: Call, duration: float = TURN) -> float:
    """Quick calls are timed in groups, so that the clock's own cost does not count."""
    start = time.perf_counter()
    call()
    if (seconds := time.perf_counter() - start) > LONG:
        return seconds
    start = time.perf_counter()
    call()
    group = max(1, int(2e-4 / (time.perf_counter() - start)))
    samples: list[float] = []
    while len(samples) < 3 or time.perf_counter() - start < duration:
        before = time.perf_counter()
        for _ in range(group):
            call()
        samples.append((time.perf_counter() - before) / group)
    return statistics.median(samples)


def best_medians(calls: dict[str, Call], rounds: int, pause: float = PAUSE) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            best[name] = min(best[name], median_seconds(call))
    return best


def _arrays(result: Any) -> list[Array]:
    parts = result if isinstance(result, (tuple, list)) else [result]
    return [np.asarray(part.float() if "bfloat" in str(part.dtype) else part) for part in parts]


def _check(case: Case, peer: str, ours: Any, theirs: Any) -> None:
    for a, b in zip(_arrays(ours), _arrays(theirs), strict=True):
        if a.shape == b.shape and np.array_equal(a, b):
            continue
        error = np.abs(np.subtract(a, b, dtype=np.float64)).max() / np.abs(b).max()
        if a.shape != b.shape or not error <= case.tolerance:
            raise AssertionError(f"{case.name}: tensorkit and {peer} differ by {error:.2g}")


def measure(case: Case, rounds: int) -> Result:
    result, expected = Result(case.name), case.ours()
    quick = {OURS: case.ours}
    for name, call in case.peers.items():
        start = time.perf_counter()
        theirs = call()
        seconds = time.perf_counter() - start
        _check(case, name, expected, theirs)
        if seconds > SLOW:
            result.seconds[name] = seconds
        else:
            quick[name] = call
    del expected, theirs
    result.seconds |= best_medians(quick, rounds)
    return result
