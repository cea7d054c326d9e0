"""The public API may grow, but nothing in its snapshot may go or change."""

import ctypes
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from api_surface import broken_promises, snapshot, surface
from support import TESTS, output_of

import tensorkit as tk

USER_SCRIPT = TESTS / "data" / "typed_user.py"


@pytest.mark.parametrize("name", ["tensorkit", "tensorkit.torch", "tensorkit.pyg", "tensorkit.h"])
def test_no_promise_is_broken(name):
    if name == "tensorkit.torch":
        pytest.importorskip("torch")
    if name == "tensorkit.pyg":
        pytest.importorskip("torch_geometric")
    assert snapshot(name)
    assert broken_promises(snapshot(name), surface(name)) == []


@pytest.mark.parametrize(
    ("current", "is_kept"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=3, *, e=4, c=2)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f(x, b=1, *, c=2)", False),
        ("f(a, b=0, *, c=2)", False),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1)", False),
        ("f(a, b=1, *, c=2, d)", False),
    ],
)
def test_the_comparison_allows_only_additions(current, is_kept):
    assert (broken_promises(["f(a, b=1, *, c=2)"], [current]) == []) == is_kept


def test_a_parameter_may_gain_a_default():
    assert broken_promises(["f(a, b, *, c)"], ["f(a, b=1, *, c=2)"]) == []


def test_nothing_public_is_outside_all():
    submodules = {"errors", "pyg", "torch"}
    assert {name for name in vars(tk) if name[0] != "_"} - submodules == set(tk.__all__)
    assert all(getattr(tk, name).__doc__ for name in tk.__all__)


def test_the_library_exports_each_promised_function():
    files = Path(tk.get_library_dir()).glob("*tensorkit*")
    library = ctypes.CDLL(str(next(f for f in files if f.suffix in (".so", ".dylib", ".dll"))))
    promised = re.findall(r"TK_API .*?(tk_\w+)\(", "\n".join(snapshot("tensorkit.h")))
    assert [name for name in promised if not hasattr(library, name)] == []
    library.tk_version.restype = ctypes.c_char_p
    assert library.tk_version().decode() == tk.__version__


def test_a_users_script_runs():
    assert output_of(f"import runpy; runpy.run_path({str(USER_SCRIPT)!r})") == ""


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs mypy")
def test_a_users_script_passes_strict_type_checks(tmp_path):
    """Run elsewhere, so that mypy finds the package as a user's does: installed, with py.typed."""
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, USER_SCRIPT]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
