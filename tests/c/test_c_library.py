"""The C tests in tests/c/portable, run against the installed library."""

import re
import shutil
import subprocess
import sys

import pytest
from support import TESTS

import tensorkit as tk


@pytest.mark.skipif(sys.platform == "win32", reason="links with an rpath, which Windows lacks")
@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler named cc")
def test_every_c_function_matches_its_reference(tmp_path):
    sources = [*TESTS.glob("c/harness/*.c"), *TESTS.glob("c/portable/*.c")]
    library, program = tk.get_library_dir(), tmp_path / "portable"
    flags = ["-O1", "-ffp-contract=off", "-DCHECKS_SMALL_STACK", f"-I{TESTS.parent / 'csrc'}"]
    libraries = [f"-L{library}", f"-Wl,-rpath,{library}", "-ltensorkit", "-lm", "-pthread"]
    subprocess.run(["cc", *flags, *sources, *libraries, "-o", program], check=True)

    run = subprocess.run([program, "5"], capture_output=True, text=True, timeout=1800, check=False)

    assert run.returncode == 0, run.stdout + run.stderr
    first, *_, last = run.stdout.splitlines()
    assert first.split()[2:] == list(tk.runtime_info()["available_isas"])
    assert re.fullmatch(r"\d+ passed, 0 failed", last)
