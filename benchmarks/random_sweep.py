"""Race every function against NumPy and torch on seeded random shapes, strides and types."""

import argparse
import math
import time

import peers
import random_cases
import random_spline_cases
from harness import OURS, PAUSE, Case, Result, _check, mean_ratio, median_seconds
from random_draw import Draw

import tensorkit as tk

TURN = 0.001
SUSPECT = 0.9  # a lower ratio is measured again, in case it was noise


def quickly_measured(case: Case) -> Result:
    expected = case.ours()
    for name, call in case.peers.items():
        _check(case, name, expected, call())
    calls = {OURS: case.ours, **case.peers}
    result = Result(case.name, dict.fromkeys(calls, math.inf))
    for _ in range(3):
        for name, call in calls.items():
            time.sleep(0 if tk.get_num_threads() == 1 else PAUSE)
            result.seconds[name] = min(result.seconds[name], median_seconds(call, TURN))
        if result.ratio >= SUSPECT:
            break
    return result


def main() -> None:
    draws = {draw.__name__: draw for draw in random_cases.DRAWS + random_spline_cases.DRAWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(draws)}")
    parser.add_argument("--seed", type=int, default=0, help="that of each function's first case")
    parser.add_argument("--cases", type=int, default=100, help="for each function")
    parser.add_argument("--worst", type=int, default=10, help="how many cases to print")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    peers.use_threads(options.threads)

    print("| function | mean ratio | least | under 0.8 |\n|---|--:|--:|--:|")
    everything = []
    for function in options.only or draws:
        results = []
        for seed in range(options.seed, options.seed + options.cases):
            case = draws[function](Draw(seed))
            case.name = f"{function} {case.name} (seed {seed})"
            results.append(quickly_measured(case))
        ratios = [result.ratio for result in results]
        slow = sum(ratio < 0.8 for ratio in ratios)
        mean, worst = mean_ratio(results), min(ratios)
        print(f"| {function} | {mean:.2f} | {worst:.2f} | {slow} of {len(ratios)} |", flush=True)
        everything += results

    print("\n| case, with strides in brackets | tensorkit (µs) | best peer | ratio |")
    print("|---|--:|---|--:|")
    for result in sorted(everything, key=lambda result: result.ratio)[: options.worst]:
        ours = result.seconds[OURS] * 1e6
        print(f"| {result.name} | {ours:.1f} | {result.best_peer} | {result.ratio:.2f} |")


if __name__ == "__main__":
    main()
