"""Each way to use the C library compiles, links and runs a program outside the clone."""

import re
import shutil
import sys

import numpy as np
import pytest
from packaging_support import (
    EXAMPLE,
    QUICK_BUILD,
    ROOT,
    STRICT,
    exported_symbols,
    installed,
    posix_only,
    python,
    require,
    run,
    tool,
)

import tensorkit as tk

pytestmark = posix_only


@pytest.fixture(params=["site", "site with spacé"])
def site(request, tmp_path_factory):
    return installed(tmp_path_factory.getbasetemp(), request.param)


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "my project")


def assert_example_runs(program):
    """Its result is that of the same training in NumPy."""
    x = np.array([[-1, -1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, 1]])
    wanted = np.array([[-1, -1], [-1, 1], [-1, 1], [1, 1]])
    w = np.zeros((3, 2))
    for _ in range(200):
        y = np.tanh(x @ w)
        w -= 0.2 * x.T @ ((y - wanted) * (1 - y * y))
    output = run(program, cwd="/")
    assert output.startswith(f"tensorkit {tk.__version__} on ")
    printed = np.array(re.findall(r"and (\S+) or (\S+)", output), float)
    np.testing.assert_allclose(printed, y, atol=1e-4)


def build_with_pkg_config(project, directory):
    flags = f"$('{tool('pkg-config')}' --cflags --libs tensorkit)"
    script = f'eval "cc dense_layer.c {flags} -o app"'
    run("sh", "-c", script, cwd=project, PKG_CONFIG_PATH=directory)
    return project / "app"


def build_with_cmake(project, *options):
    run(tool("cmake"), "-S", project, "-B", project / "build", *options)
    run("cmake", "--build", project / "build", "--parallel", "2")
    return project / "build" / "dense_layer"


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -std=c++17 -x c++"])
def test_flags_from_python(site, project, compiler):
    tool(compiler.split()[0])
    command = f'{compiler} {" ".join(STRICT)} dense_layer.c $("$0" -m tensorkit --cflags --libs)'
    script = f'eval "{command}"' if " " in str(site) else command
    run("sh", "-c", script, sys.executable, cwd=project, PYTHONPATH=site)
    assert_example_runs(project / "a.out")


def test_pkg_config(site, project):
    directory = python(site, "-m", "tensorkit", "--pkg-config-dir")
    assert directory.startswith(str(site))
    assert_example_runs(build_with_pkg_config(project, directory))


def test_find_package(site, project):
    directory = python(site, "-m", "tensorkit", "--cmake-dir")
    assert directory.startswith(str(site))
    assert_example_runs(build_with_cmake(project, f"-Dtensorkit_DIR={directory}"))


@pytest.mark.parametrize(
    ("wanted", "found"),
    [("0.0.1", True), (f"{tk.__version__} EXACT", True), ("0.0.1 EXACT", False), ("999", False)],
)
def test_find_package_checks_the_version(tmp_path_factory, tmp_path, wanted, found):
    site = installed(tmp_path_factory.getbasetemp(), "site")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app LANGUAGES C)\n"
        f"find_package(tensorkit {wanted} QUIET)\n"
        'message(STATUS "found=${tensorkit_FOUND}")\n'
    )
    prefix = f"-DCMAKE_PREFIX_PATH={site / 'tensorkit'}"
    assert f"found={found:d}" in run(tool("cmake"), "-S", tmp_path, "-B", tmp_path / "b", prefix)


CYTHON_MODULE = """
from tensorkit.capi cimport TK_F64, TK_NO_TRANS, TK_OK, TK_RELU, tk_activation_default, tk_gemm

def layer():
    cdef double[2] a = [1, 2]
    cdef double[4] b = [3, -4, 5, -6]
    cdef double[2] c
    with nogil:
        status = tk_gemm(NULL, TK_NO_TRANS, TK_NO_TRANS, 1, 2, 2, 1, a, TK_F64, 2, b, TK_F64, 2,
                         0, c, TK_F64, 2, NULL, tk_activation_default(TK_RELU))
    return status == TK_OK, c
"""

CYTHON_SETUP = """
import tensorkit as tk
from Cython.Build import cythonize
from setuptools import Extension, setup

directories = [tk.get_library_dir()]
extension = Extension("layer", ["layer.pyx"], include_dirs=[tk.get_include()],
                      libraries=["tensorkit"], library_dirs=directories,
                      runtime_library_dirs=directories, extra_compile_args=["-O0"])
setup(ext_modules=cythonize([extension]))
"""


def test_cython(site, project):
    require("Cython", "setuptools")
    (project / "layer.pyx").write_text(CYTHON_MODULE)
    (project / "setup.py").write_text(CYTHON_SETUP)
    python(site, "setup.py", "build_ext", "--inplace", cwd=project)
    result = python(site, "-c", "import layer; print(layer.layer())", cwd=project)
    assert result == "(True, [13.0, 0.0])"


def test_cmake_without_python(project, tmp_path):
    """add_subdirectory and then cmake --install, static and then shared."""
    if not (ROOT / "setup.py").exists():
        pytest.skip("needs the whole source tree")
    host = shutil.copytree(project, tmp_path / "host project")
    shutil.copytree(ROOT / "csrc", host / "csrc")
    lists = host / "CMakeLists.txt"
    lists.write_text(re.sub(r"find_package.*", "add_subdirectory(csrc)", lists.read_text()))

    for shared in (False, True):
        options = [f"-DBUILD_SHARED_LIBS={shared}", f"-DTENSORKIT_CFLAGS={QUICK_BUILD}"]
        assert_example_runs(build_with_cmake(host, "-DCMAKE_INSTALL_LIBDIR=lib", *options))
        run("cmake", "--install", host / "build", "--prefix", tmp_path / "first place")
        prefix = (tmp_path / "first place").rename(tmp_path / f"moved {shared}")
        assert [path.name for path in (prefix / "include").iterdir()] == ["tensorkit.h"]
        assert (prefix / "lib/libtensorkit.a").exists() != shared

        user = shutil.copytree(project, tmp_path / f"user {shared}")
        assert_example_runs(build_with_cmake(user, f"-DCMAKE_PREFIX_PATH={prefix}"))
        if shared:
            major = tk.__version__.split(".")[0]
            name = f"{major}.dylib" if sys.platform == "darwin" else f"so.{major}"
            exported = exported_symbols(prefix / "lib" / f"libtensorkit.{name}")
            assert {symbol[:3] for symbol in exported} == {"tk_"}
        else:
            assert_example_runs(build_with_pkg_config(user, prefix / "lib/pkgconfig"))
