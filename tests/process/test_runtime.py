"""Thread counts, instruction sets, and the variables that set them."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import linux_only, output_of, python, refused

import tensorkit as tk

ISAS = tk.runtime_info()["available_isas"]
PRINT_THREADS = "import tensorkit as tk; print(tk.get_num_threads())"


def test_runtime_info(isa):
    tk.set_num_threads(np.int64(3))
    assert tk.get_num_threads() == 3
    info = tk.runtime_info()
    best = {"portable": [], "neon": ["i8mm", "dotprod"]}.get(isa, ["vnni"])
    assert info.pop("features") in (best, best[1:], [])
    best_first = ("amx", "avx512_bf16", "avx512", "avx2", "neon")
    assert info == {
        "version": tk.__version__,
        "isa": isa,
        "available_isas": [n for n in best_first if n in ISAS] + ["portable"],
        "num_threads": 3,
    }


def test_the_header_and_the_library_are_where_they_are_said_to_be():
    header = Path(tk.get_include(), "tensorkit.h").read_text(encoding="utf-8")
    assert f'#define TENSORKIT_VERSION "{tk.__version__}"' in header
    assert list(Path(tk.get_library_dir()).glob("*tensorkit*"))


@pytest.mark.parametrize("count", [0, -1, 1025, 2**32 + 2, 2.0, "2", None])
def test_a_bad_thread_count_changes_nothing(count):
    tk.set_num_threads(3)
    with refused(tk.ArgumentError, f"^n .*{count}"):
        tk.set_num_threads(count)
    assert tk.get_num_threads() == 3


@pytest.mark.parametrize(
    ("ours", "openmp", "want"),
    [
        ("5", "3", 5),
        (None, "3", 3),
        (None, "3,2", 3),
        ("", "3", 3),
        ("0", "3", 3),
        ("5 or so", "3", 3),
        ("99999999999999999999", None, 1024),
    ],
)
def test_thread_variables(ours, openmp, want):
    assert output_of(PRINT_THREADS, TENSORKIT_NUM_THREADS=ours, OMP_NUM_THREADS=openmp) == str(want)


@linux_only
def test_the_default_follows_affinity():
    pinned = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); "
    assert (
        output_of(pinned + PRINT_THREADS, TENSORKIT_NUM_THREADS=None, OMP_NUM_THREADS=None) == "1"
    )


@pytest.mark.parametrize("name", [None, *ISAS])
def test_the_isa_variable(name):
    code = "import tensorkit as tk; print(tk.runtime_info()['isa'])"
    assert output_of(code, TENSORKIT_ISA=name) == (name or ISAS[0])


@pytest.mark.parametrize("name", ["sse9", "avx2" if "neon" in ISAS else "neon"])
def test_an_isa_that_is_unknown_or_absent_is_a_clear_error(name):
    error = python("import tensorkit", TENSORKIT_ISA=name).stderr.splitlines()[-1]
    assert f"TENSORKIT_ISA must be one of {', '.join(ISAS)}" in error
    assert name in error


def test_threadpoolctl_sees_and_limits_the_threads():
    threadpoolctl = pytest.importorskip("threadpoolctl", minversion="3.2")
    tk.set_num_threads(5)
    (entry,) = (i for i in threadpoolctl.threadpool_info() if i["internal_api"] == "tensorkit")
    assert (entry["num_threads"], entry["version"]) == (5, tk.__version__)
    for user_api in (None, "tensorkit"):
        with threadpoolctl.threadpool_limits(1, user_api):
            assert tk.get_num_threads() == 1
        assert tk.get_num_threads() == 5


def test_threadpoolctl_is_optional():
    code = "import sys; sys.modules['threadpoolctl'] = None; " + PRINT_THREADS
    assert output_of(code, TENSORKIT_NUM_THREADS="3") == "3"
