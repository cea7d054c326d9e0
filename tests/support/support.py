"""Test data, and the comparisons that the tests share."""

import contextlib
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

F32, F64, F16 = FLOATS = tuple(map(np.dtype, (np.float32, np.float64, np.float16)))
try:
    from ml_dtypes import bfloat16, finfo

    BF16 = np.dtype(bfloat16)
    FLOATS += (BF16,)
except ImportError:  # musl has no wheel of it. conftest.py skips the tests that use this name
    BF16, finfo = "bfloat16", np.finfo
MAX_RANK = 32 if np.__version__.startswith("1.") else 64
TESTS = Path(__file__).parents[1]

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_wide_float = pytest.mark.parametrize("dtype", [F32, F64], ids=str)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and rlimits")


def random(shape, dtype=F32, seed=0, scale=1.0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def sixteenths(*shape):
    """Exact in every float type, and the same on every platform."""
    return (np.arange(np.prod(shape)) * 7 % 17 / 16).reshape(shape)


def random_bytes(shape, dtype, seed=0):
    """Any bit pattern, signalling NaNs included."""
    array = np.empty(shape, dtype)
    noise = np.random.default_rng(seed).bytes(array.nbytes)
    array.reshape(-1).view(np.uint8)[:] = np.frombuffer(noise, np.uint8)
    return array


def eps(dtype):
    return float(finfo(dtype).eps)


def promoted(*dtypes):
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return F64 if F64 in dtypes else F32


def arithmetic_type(*dtypes):
    return F64 if F64 in dtypes else F32


def assert_close(got, want, scale=None, arithmetic=None, ulps=8):
    """`got` may be off by `ulps` eps of the arithmetic on `scale`, and then by one rounding.

    `scale` is the size of the terms that were summed: `want` itself if nothing cancels.
    """
    want = np.asarray(want, F64)
    assert got.shape == want.shape
    arithmetic = arithmetic or arithmetic_type(got.dtype)
    floor = max(float(finfo(got.dtype).smallest_subnormal), 1e-290)
    floor = max(floor, 1e-30) if arithmetic == F32 else floor
    with np.errstate(all="ignore"):
        size = np.abs(want if scale is None else scale)
        bound = ulps * eps(arithmetic) * size + eps(got.dtype) / 2 * np.abs(want) + floor
        found, rounded = got.astype(F64), want.astype(got.dtype).astype(F64)
        is_near = (np.abs(found - want) <= bound) & np.isfinite(want)
    good = is_near | (found == rounded) | (np.isnan(found) & np.isnan(want))
    if not good.all():
        at = np.unravel_index(np.argmin(good), good.shape)
        pytest.fail(
            f"{np.sum(~good)} of {good.size} {got.dtype} values are wrong, first at"
            f" {tuple(map(int, at))} of {got.shape}: got {found[at]}, want {want[at]}"
        )


def leaves(result):
    """The arrays in a result, which may be a nest of tuples with None in it."""
    if isinstance(result, (tuple, list)):
        return list(itertools.chain.from_iterable(map(leaves, result)))
    return [] if result is None else [result]


def assert_same_bits(got, want):
    for found, wanted in zip(leaves(got), leaves(want), strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        is_same = found.tobytes() == wanted.tobytes()
        assert is_same, f"first difference at {np.argwhere(found != wanted)[:1]} of {found.shape}"


def assert_is_fresh(array):
    assert type(array) is np.ndarray
    assert array.flags.c_contiguous
    assert array.flags.writeable


def on_any_thread_count(call):
    """The result of `call`, once it has given the same bits on 1, 2 and 7 threads."""
    results = []
    for count in (1, 2, 7):
        tk.set_num_threads(count)
        results.append(call())
        assert_same_bits(results[-1], results[0])
    return results[0]


@contextlib.contextmanager
def refused(error, message, *outputs):
    """Expects the error, with none of `outputs` written."""
    before = [output.tobytes() for output in outputs]
    with pytest.raises(error, match=message):
        yield
    assert [output.tobytes() for output in outputs] == before


def python(code, **variables):
    """Runs code in a new interpreter that can import these modules. None unsets a variable."""
    folders = [entry for entry in sys.path if Path(entry).parent == TESTS]
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    merged = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env={name: value for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def output_of(code, **variables):
    """What the code printed, once it has exited cleanly."""
    process = python(code, **variables)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()
