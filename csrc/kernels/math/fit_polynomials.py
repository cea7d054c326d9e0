"""Print polynomials.h: near-minimax fits for the vector maths. Needs mpmath.

python csrc/kernels/math/fit_polynomials.py > csrc/kernels/math/polynomials.h
"""

from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.dps = 50
GRID_POINTS = 200
ITERATIONS = 25
TAIL_PIVOT = 3  # NORMAL_TAIL_PIVOT in vector_math.h

Function = Callable[[mpf], mpf]


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Function
    weight: Function  # what an error of 1 in the polynomial does to the kernel's result
    interval: tuple[mpf, mpf]
    terms: tuple[int, int]  # for float32 and float64


def distance_of(t: mpf) -> mpf:
    return TAIL_PIVOT * t / (1 - t)


def scaled_tail(t: mpf) -> mpf:
    a = distance_of(t)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + TAIL_PIVOT)


def tail_weight(t: mpf) -> mpf:
    """Relative error counts in full until GELU falls to 1/64, and less and less after."""
    a = distance_of(t)
    return (1 if a < 2 else max(min(64 * a * mp.ncdf(-a), 1), mpf("1e-3"))) / scaled_tail(t)


HALF_LN2 = mp.log(2) / 2 * mpf("1.001")
FITS = [
    Fit(
        "EXP_POLYNOMIAL",
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        (-HALF_LN2, HALF_LN2),
        (5, 11),
    ),
    Fit(
        "ATANH_POLYNOMIAL",
        "(2 atanh(s) - 2 s) / s^3 in z = s^2, for s <= 1/3",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        (mpf(0), mpf(1) / 9),
        (4, 10),
    ),
    Fit(
        "NORMAL_TAIL_POLYNOMIAL",
        "Phi(-a) exp(a^2 / 2) (a + 3) in t = a / (a + 3), for a <= 9",
        scaled_tail,
        tail_weight,
        (mpf(0), mpf(9) / (9 + TAIL_PIVOT)),
        (8, 20),
    ),
]


def minimax(fit: Fit, terms: int) -> tuple[list[mpf], mpf]:
    """Lawson's method: least squares, reweighted towards the points that err most."""
    low, high = fit.interval
    angles = [mp.pi * (i + mpf("0.5")) / GRID_POINTS for i in range(GRID_POINTS)]
    points = [(low + high) / 2 + (high - low) / 2 * mp.cos(angle) for angle in angles]
    rows = [[fit.weight(x) * x**power for power in range(terms)] for x in points]
    values = [fit.weight(x) * fit.function(x) for x in points]
    emphasis = [mpf(1)] * GRID_POINTS
    for _ in range(ITERATIONS):
        stressed = mp.matrix(
            [[e * v for v in row] for e, row in zip(emphasis, rows, strict=True)]
        ).T
        solution = list(mp.lu_solve(stressed * mp.matrix(rows), stressed * mp.matrix(values)))
        errors = [abs(mp.fdot(row, solution) - v) for row, v in zip(rows, values, strict=True)]
        emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return solution, max(errors)


def print_fits(precision: int, digits: int, suffix: str) -> None:
    for fit in FITS:
        coefficients, error = minimax(fit, fit.terms[precision])
        print(f"/* {fit.meaning}. Error {mp.nstr(error, 2)}. */")
        print(f"static const real {fit.name}[] = {{")
        for coefficient in coefficients:
            print(f"    {float(coefficient):.{digits}e}{suffix},")
        print("};")


if __name__ == "__main__":
    print(
        "/* Made by fit_polynomials.py. Lowest power first; errors are the result's, relative. */"
    )
    print('#pragma once\n\n#include "../kernel.h"\n')
    print("/* clang-format off */")
    print("#if REAL_BITS == 32")
    print_fits(0, 8, "f")
    print("#else")
    print_fits(1, 16, "")
    print("#endif")
    print("/* clang-format on */")
