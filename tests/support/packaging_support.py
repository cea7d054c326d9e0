"""Builds and installs the wheel once, for the tests that use tensorkit from outside the clone."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tensorkit as tk

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "c"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
QUICK_BUILD = "-Og"  # these tests are about files and linking, and -O3 takes three times as long
# Where the package was built with flags of its own, a compiler cache may hold that build.
WHEEL_FLAGS = os.environ.get("TENSORKIT_CFLAGS", QUICK_BUILD)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell and compiler")


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def require(*modules):
    """Skips without importing them: setuptools cannot be imported after pip."""
    for module in modules:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")


def run(*command, cwd=None, **variables):
    """The output of a command that must succeed, with only the search paths that are given."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH")
    }
    environment = inherited | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@functools.cache
def built_wheel(base):
    """A wheel built from the sdist, which stays beside it."""
    require("build", "Cython", "setuptools")
    if not (ROOT / "setup.py").exists():
        pytest.skip("needs the whole source tree")
    command = [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"]
    run(*command, "--outdir", base / "dist", ROOT, cwd=base, TENSORKIT_CFLAGS=WHEEL_FLAGS)
    return next((base / "dist").glob("*.whl"))


@functools.cache
def installed(base, name):
    """A directory `name` for PYTHONPATH, with the wheel installed in it."""
    site = base / name
    package = Path(tk.__file__).resolve().parent
    if package.parent != ROOT:  # the package under test came from a wheel already
        for path in (package, *package.parent.glob("tensorkit-*.dist-info")):
            shutil.copytree(path, site / path.name)
        return site
    require("pip")
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target"]
    run(*command, site, built_wheel(base), cwd=base)
    return site


def python(site, *arguments, cwd=None):
    return run(sys.executable, *arguments, cwd=cwd or site, PYTHONPATH=site).strip()


def exported_symbols(library):
    options = ["-gU"] if sys.platform == "darwin" else ["-D", "--defined-only"]
    prefix = "_" if sys.platform == "darwin" else ""
    lines = run(tool("nm"), *options, library).splitlines()
    return {line.split()[-1].removeprefix(prefix) for line in lines}
