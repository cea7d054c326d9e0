"""Threads, the instruction set, and where the C library is."""

import os
from typing import Any

from ._args.scalars import integer
from ._native import LIBRARY_DIR, PACKAGE_DIR, _tensorkit
from .errors import ArgumentError

MAX_THREADS = 1024  # TKI_MAX_THREADS


def set_num_threads(n: int) -> None:
    """Set how many threads a call may use, from 1 to 1024, for the whole process.

    Results do not depend on it. Calls that are under way keep the number that they started with.

    Examples
    --------
    >>> before = tk.get_num_threads()
    >>> tk.set_num_threads(1)
    >>> tk.get_num_threads()
    1
    >>> tk.set_num_threads(before)
    """
    count = integer("n", n)
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"n must be from 1 to {MAX_THREADS} threads, got {count}")
    _tensorkit.set_num_threads(count)


def get_num_threads() -> int:
    """How many threads a call may use.

    Until it is set: `TENSORKIT_NUM_THREADS`, else `OMP_NUM_THREADS`, else the physical cores that
    the affinity mask and the cgroup quota allow. Calls from torch, or with a tensor, follow
    `torch.set_num_threads` instead, unless `set_num_threads` or `TENSORKIT_NUM_THREADS` has set it.
    """
    return _tensorkit.get_num_threads()


def runtime_info() -> dict[str, Any]:
    """The `version`, the `isa` in use, the `available_isas` (best first) and `num_threads`.

    `features` lists what quantised products use beyond the `isa`: `"vnni"` or `"dotprod"`.

    Examples
    --------
    >>> tk.runtime_info()["available_isas"][-1]
    'portable'
    """
    return {
        "version": _tensorkit.version(),
        "isa": _tensorkit.isa(),
        "features": _tensorkit.features(),
        "available_isas": _tensorkit.available_isas(),
        "num_threads": get_num_threads(),
    }


def get_include() -> str:
    """The directory that holds `tensorkit.h`."""
    return os.path.join(PACKAGE_DIR, "include")


def get_library_dir() -> str:
    """The directory that holds the shared library."""
    return LIBRARY_DIR
