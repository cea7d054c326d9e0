"""What the sdist and the wheel hold, and the package once it is installed."""

import ast
import importlib.metadata
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging_support import ROOT, built_wheel, exported_symbols, installed, posix_only, python

import tensorkit as tk

LIBRARY = {"win32": "tensorkit.dll", "darwin": "libtensorkit.dylib"}.get(
    sys.platform, "libtensorkit.so"
)


@pytest.fixture
def site(tmp_path_factory):
    return installed(tmp_path_factory.getbasetemp(), "site")


@pytest.fixture
def wheel(tmp_path_factory):
    return built_wheel(tmp_path_factory.getbasetemp())


@pytest.fixture
def distribution(site):
    return next(iter(importlib.metadata.distributions(name="tensorkit", path=[str(site)])))


def test_wheel_uses_the_stable_abi(wheel):
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    assert ("-cp311-abi3-" in wheel.name) != bool(free_threaded)


def test_wheel_holds_the_public_files_and_no_private_source(distribution):
    names = {path.as_posix() for path in distribution.files}
    assert {name.split("/")[0] for name in names} == {
        "tensorkit",
        f"tensorkit-{tk.__version__}.dist-info",
    }
    others = {
        name.removeprefix("tensorkit/")
        for name in names
        if name.startswith("tensorkit/")
        and not re.search(r"\.py[ci]?$|/_tensorkit\..*(so|pyd)$", name)
    }
    assert others - {"lib/tensorkit.lib"} == {
        "capi.pxd",
        "py.typed",
        "include/tensorkit.h",
        f"lib/{LIBRARY}",
        "lib/pkgconfig/tensorkit.pc",
        "lib/cmake/tensorkit/tensorkit-config.cmake",
        "lib/cmake/tensorkit/tensorkit-config-version.cmake",
    }


def test_sdist_holds_no_build_products(wheel):
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as sdist:
        names = [name.partition("/")[2] for name in sdist.getnames()]
    assert "csrc/CMakeLists.txt" in names
    products = r"\.(so|o|dll|dylib|pyd|pyc)$|^tensorkit/(lib|include|.*\.c$)|(^|/)build/"
    assert [name for name in names if re.search(products, name)] == []


def test_package_under_test_compresses_to_under_3_mb(tmp_path):
    # Not the wheel of these tests, which may be built with less optimisation, and be smaller.
    archive = Path(shutil.make_archive(tmp_path / "package", "zip", Path(tk.__file__).parent))
    assert f"lib/{LIBRARY}" in zipfile.ZipFile(archive).namelist()
    assert archive.stat().st_size < 3_000_000


def test_the_licence_is_in_the_metadata_and_the_wheel(distribution):
    assert distribution.metadata["License-Expression"] == "MIT"
    assert "the tensorkit authors" in distribution.read_text("licenses/LICENSE")


def test_only_numpy_is_required(distribution):
    assert [need for need in distribution.requires if "extra ==" not in need] == ["numpy>=1.26"]


def test_versions_agree(site, distribution):
    package = site / "tensorkit"
    script = (
        "import ctypes, sys; f = ctypes.CDLL(sys.argv[1]).tk_version;"
        "f.restype = ctypes.c_char_p; print(f().decode())"
    )
    version = distribution.version
    assert python(site, "-c", script, package / "lib" / LIBRARY) == version
    assert python(site, "-c", "import tensorkit; print(tensorkit.__version__)") == version
    assert f'TENSORKIT_VERSION "{version}"' in (package / "include/tensorkit.h").read_text()
    assert f"Version: {version}\n" in (package / "lib/pkgconfig/tensorkit.pc").read_text()


def test_entry_points_lead_to_the_build_files(site, distribution):
    script = (
        "import importlib.resources as r, sys;"
        "print(r.files(sys.argv[1]).joinpath(sys.argv[2]).is_file())"
    )
    modules = {point.group: point.value for point in distribution.entry_points}
    config = "lib/cmake/tensorkit/tensorkit-config.cmake"
    assert python(site, "-c", script, modules["pkg_config"], "tensorkit.pc") == "True"
    assert python(site, "-c", script, modules["cmake.prefix"], config) == "True"


@posix_only
def test_library_exports_the_header_and_nothing_else_public(site):
    header = (site / "tensorkit/include/tensorkit.h").read_text()
    declared = set(re.findall(r"^TK_API [^(]*\b(tk_\w+)\(", header, flags=re.MULTILINE))
    exported = exported_symbols(site / "tensorkit/lib" / LIBRARY)
    assert "tk_gemm" in declared
    assert {name for name in exported if not name.startswith("tk_private_")} == declared


def test_extension_and_c_users_share_one_thread_pool(site):
    script = (
        "import ctypes, os, sys, tensorkit as tk; tk.set_num_threads(7);"
        "print(ctypes.CDLL(os.path.join(tk.get_library_dir(), sys.argv[1])).tk_get_num_threads())"
    )
    assert python(site, "-c", script, LIBRARY) == "7"


def test_import_loads_no_heavy_package(site):
    script = "import sys, tensorkit; print({name.split('.')[0] for name in sys.modules})"
    loaded = ast.literal_eval(python(site, "-c", script))
    assert "numpy" in loaded
    assert not loaded & {"torch", "ml_dtypes", "scipy", "dask", "Cython", "setuptools"}


def test_unbuilt_source_says_so(site, tmp_path):
    products = shutil.ignore_patterns("*.so", "*.pyd", "lib")
    shutil.copytree(site / "tensorkit", tmp_path / "tensorkit", ignore=products)
    command = [sys.executable, "-c", "import tensorkit"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"ImportError: .* unbuilt source.*pip install -e", done.stderr)


def test_command_prints_the_runtime(site):
    lines = dict(line.split(": ") for line in python(site, "-m", "tensorkit").splitlines())
    assert list(lines) == list(tk.runtime_info())
    assert lines["version"] == tk.__version__


def test_command_refuses_an_unknown_option(site):
    with pytest.raises(AssertionError, match="unrecognized arguments: --ldflags"):
        python(site, "-m", "tensorkit", "--ldflags")


def test_users_script_passes_strict_type_checking(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        "import numpy as np\n"
        "import tensorkit as tk\n"
        "x = np.ones((2, 3), np.float32)\n"
        "weights: tk.PrepackedMatrix = tk.prepack(x, trans_b=True)\n"
        "rows: int = tk.gemm(x, weights, activation=('leaky_relu', 0.2)).shape[0]\n"
        "basis, index = tk.spline_basis(x, [5, 5, 5], [True, True, False], 1)\n"
        "size: int = tk.Dims.from_shape(x.shape).flat_size()\n"
        # --strict reports an ignore that is not needed, so this fails if the hints are missing.
        "tk.set_num_threads('two')  # type: ignore[arg-type]\n"
    )
    site = Path(tk.__file__).parents[1]
    assert python(site, "-m", "mypy", "--strict", "user.py", cwd=tmp_path).startswith("Success")


def test_wheels_workflow_is_the_one_that_github_runs():
    workflow = ROOT / ".github/workflows/wheels.yml"
    if not workflow.exists() or sys.platform == "win32":
        pytest.skip("needs a clone, with symbolic links")
    assert not workflow.is_symlink()
    assert (ROOT / "wheels.yml").resolve() == workflow
