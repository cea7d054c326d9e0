"""Loads the extension and its library, and says why if it cannot."""

import os
import sys

from ..errors import ArgumentError

PACKAGE_DIR = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
LIBRARY_DIR = os.path.join(PACKAGE_DIR, "lib")

if sys.platform == "win32" and os.path.isdir(LIBRARY_DIR):
    _dll_directory = os.add_dll_directory(LIBRARY_DIR)  # Windows has no rpath

try:
    import tensorkit._native._tensorkit as _extension
except ModuleNotFoundError as error:
    if error.name != "tensorkit._native._tensorkit":
        raise
    raise ImportError(
        f"{PACKAGE_DIR} is tensorkit's unbuilt source. Run Python from another directory to use"
        " an installed tensorkit, or build this one with `pip install -e .`"
    ) from None

if _extension.isa() is None:
    raise ArgumentError(
        f"TENSORKIT_ISA must be one of {', '.join(_extension.available_isas())} on this CPU,"
        f" got {os.environ.get('TENSORKIT_ISA')!r}"
    )
