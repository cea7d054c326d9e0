"""Runs our kernels on torch's threads.

After each of its operators, torch's OpenMP workers spin on the cores that our own would need. So
inside `with torch_threads:`, this thread's calls run on those workers instead.
"""

import contextlib
import ctypes
from pathlib import Path

import torch

from .._native import _tensorkit

_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")  # tki_openmp
_FORKED_WITHOUT_EXEC = 0x40


def _is_forked_child() -> bool:
    """The library sees only the forks that come after it is loaded. Linux knows of all."""
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


def _openmp_functions() -> tuple[int, ...]:
    """A search from torch's extension finds the very runtime that torch is linked to."""
    if not torch.backends.openmp.is_available() or _is_forked_child():  # type: ignore[no-untyped-call]
        return ()
    try:
        library = ctypes.CDLL(torch._C.__file__)
        return tuple(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS)
    except (OSError, AttributeError):  # Windows searches one file, and its runtimes lack the first
        return ()


torch_threads = _tensorkit.OpenMPThreads(_openmp_functions(), torch.get_num_threads)
