"""The C source keeps to its layers, and no header leans on what was included before it."""

import platform
import re
from pathlib import Path

import pytest
from packaging_support import ROOT, posix_only, run, tool

CSRC = ROOT / "csrc"
TARGET = "portable_f32" if platform.machine() != "x86_64" else "avx2_f32"


HEADERS = sorted(path.relative_to(CSRC).as_posix() for path in CSRC.glob("kernels/**/*.h"))


def includes(path):
    names = re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.MULTILINE)
    return {(path.parent / name).resolve() for name in names}


def test_the_runtime_includes_nothing_from_above_it():
    files = {*CSRC.glob("runtime/*.[ch]"), CSRC / "common.h", CSRC / "tensorkit.h"}
    included = set().union(*map(includes, files))
    assert CSRC / "runtime" / "pool.h" in included
    assert included - files == set()


@posix_only
@pytest.mark.parametrize("header", HEADERS)
def test_a_kernel_header_compiles_alone(header, tmp_path):
    """Within a target, which says what the vectors and the element type are."""
    target = (CSRC / "targets" / f"{TARGET}.c").read_text(encoding="utf-8")
    source = Path(tmp_path, "alone.c")
    assert "kernels/instantiate.h" in target
    source.write_text(target.replace("kernels/instantiate.h", header), encoding="utf-8")
    flags = ["-fsyntax-only", "-Werror=implicit-function-declaration", "-Werror=implicit-int"]
    run(tool("cc"), f"@{CSRC / 'compile_flags.txt'}", *flags, "-I", CSRC / "targets", source)
