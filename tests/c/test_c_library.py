"""The C tests that need no sanitizer, run against the installed library."""

import platform
import re
import shutil
import subprocess
import sys

import pytest
from blocks import BLOCKS
from support import TESTS

import tensorkit as tk

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="links with an rpath, which Windows lacks"),
    pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler named cc"),
]


def built_and_run(sources, folder, *arguments):
    library, program = tk.get_library_dir(), folder / "program"
    flags = ["-O1", "-ffp-contract=off", "-DCHECKS_SMALL_STACK", f"-I{TESTS.parent / 'csrc'}"]
    libraries = [f"-L{library}", f"-Wl,-rpath,{library}", "-ltensorkit", "-lm", "-pthread"]
    subprocess.run(["cc", *flags, *sources, *libraries, "-o", program], check=True)
    return subprocess.run(
        [program, *arguments], capture_output=True, text=True, timeout=1800, check=False
    )


def test_every_c_function_matches_its_reference(tmp_path):
    run = built_and_run(
        [*TESTS.glob("c/harness/*.c"), *TESTS.glob("c/portable/*.c")], tmp_path, "5"
    )

    assert run.returncode == 0, run.stdout + run.stderr
    first, *_, last = run.stdout.splitlines()
    assert first.split()[2:] == list(tk.runtime_info()["available_isas"])
    assert re.fullmatch(r"\d+ passed, 0 failed", last)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="steps with x86's trap flag"
)
def test_the_integer_kernels_are_inlined_and_vectorised(tmp_path):
    """The limits, in instructions for 1000 products, are about 1.5 times what GCC 12 needs."""
    run = built_and_run([TESTS / "c" / "count_instructions.c"], tmp_path)
    assert run.returncode == 0, run.stderr
    lines = [line.split() for line in run.stdout.splitlines()]
    isas = set(tk.runtime_info()["available_isas"]) - {"amx", "avx512_bf16"}
    assert {(isa, format) for isa, _, format, *_ in lines} == {
        (isa, format) for isa in isas for format in BLOCKS
    }
    for isa, feature, format, rows, count in lines:
        limit = {"avx512": 1, "avx2": 2, "portable": 8}[isa] * (
            420 if rows == "1" else 150 if feature == "plain" else 75
        )
        if isa == "portable" and rows == "1" and format in ("iq4_nl", "iq4_xs", "mxfp4"):
            limit *= 3  # SSE2 cannot look bytes up in a table
        assert 0 < int(count) <= limit, (isa, feature, format, rows)
