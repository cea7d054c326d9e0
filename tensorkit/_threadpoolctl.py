"""Lets threadpoolctl see and limit the library's threads. Importing this registers it."""

import threadpoolctl

from ._native import _tensorkit
from ._runtime import MAX_THREADS


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "tensorkit"
    internal_api = "tensorkit"
    filename_prefixes = ("libtensorkit", "tensorkit.dll")
    check_symbols = ("tk_set_num_threads",)

    def get_num_threads(self) -> int:
        return int(self.dynlib.tk_get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        _tensorkit.limit_threads(min(int(num_threads), MAX_THREADS))

    def get_version(self) -> str:
        return _tensorkit.version()


threadpoolctl.register(_Controller)
