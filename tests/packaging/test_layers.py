"""The C source keeps to its layers, and no header leans on what was included before it."""

import functools
import graphlib
import platform
import re

import pytest
from packaging_support import ROOT, posix_only, run, tool

CSRC = ROOT / "csrc"


# The first letter of the targets that compile to nothing here: neon, or avx and amx.
NOT_HERE = "n" if platform.machine() == "x86_64" else "a"
HEADERS = sorted(path.relative_to(CSRC).as_posix() for path in CSRC.glob("kernels/**/*.h"))


@functools.cache
def includes(path):
    names = re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.MULTILINE)
    return {(path.parent / name).resolve() for name in names}


@functools.cache
def reaches(path, header):
    return path == header or any(reaches(other, header) for other in includes(path))


@posix_only
@pytest.mark.parametrize("header", HEADERS)
def test_a_kernel_header_compiles_alone(header, tmp_path):
    """In place of the kernels of the first target that uses it, which says what a vector is."""
    targets = sorted(
        CSRC.glob("targets/*_*.c"),
        key=lambda path: (path.name[0] == NOT_HERE, path.name[:3] == "amx", path),
    )
    unit = "".join(re.findall("amx|i8mm", header))  # one header includes either, by the platform
    target = next(path for path in targets if unit in path.name and reaches(path, CSRC / header))
    text = target.read_text(encoding="utf-8")
    text, count = re.subn(r'"\.\./kernels/.*"', f'"../{header}"', text)
    assert count == 1
    source = tmp_path / "alone.c"
    source.write_text(text, encoding="utf-8")
    flags = ["-fsyntax-only", "-Werror=implicit-function-declaration", "-Werror=implicit-int"]
    run(tool("cc"), f"@{CSRC / 'compile_flags.txt'}", *flags, "-I", CSRC / "targets", source)


# Each folder may include from those before it.
LAYERS = [
    "runtime",
    "simd",
    "kernels",
    "targets",
    "ops",
    "packed",
    "gemm",
    "attention",
    "spline",
    "api",
]


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_includes_nothing_from_above_it(folder):
    included = set().union(*map(includes, (CSRC / folder).rglob("*.[ch]")))
    folders = {path.relative_to(CSRC).parts[0] for path in included}
    assert folder in folders
    assert folders <= {"common.h", "tensorkit.h", *LAYERS[: LAYERS.index(folder) + 1]}


def test_no_files_call_each_other_in_a_circle():
    texts = {path: path.read_text(encoding="utf-8") for path in CSRC.glob("*/*.c")}
    definition = r"(?m)^(?!static)\w[\w *]*\b(tki?_\w+)\([^;{]*\{"
    homes = {name: path for path, text in texts.items() for name in re.findall(definition, text)}
    calls = {
        path: {homes[name] for name in re.findall(r"\w+", code) if name in homes} - {path}
        for path, text in texts.items()
        if (code := re.sub(r'(?s)/\*.*?\*/|".*?"', "", text)) and path.name != "os_windows.c"
    }
    assert homes["tki_gemm_plan"] in calls[homes["tk_private_gemm"]]
    graphlib.TopologicalSorter(calls).prepare()
