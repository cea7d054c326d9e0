"""Builds libtensorkit from csrc/, and the extension that links to it.

Flags in the environment variable TENSORKIT_CFLAGS follow the library's own, and so override them.
"""

import copy
import os
import re
import shlex
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

HEADER = Path("csrc/tensorkit.h")
TEMPLATES = Path("csrc/package")
VERSION = re.findall(r'TENSORKIT_VERSION "(.+)"', HEADER.read_text(encoding="utf-8"))[0]
FLAGS = Path("csrc/compile_flags.txt").read_text(encoding="utf-8").split()
FLAGS += shlex.split(os.environ.get("TENSORKIT_CFLAGS", ""))
ABI3 = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded builds have no stable ABI

# A wheel cannot hold symbolic links, so the library's file name carries no version.
if sys.platform == "win32":
    LIBRARY, LINKED_FILE = "tensorkit.dll", "tensorkit.lib"
    LIBRARY_FLAGS = [f"/clang:{flag}" for flag in FLAGS if not flag.startswith("-fvisibility")]
    LIBRARY_FLAGS += ["/D_CRT_SECURE_NO_WARNINGS"]
    LIBRARY_LINK_FLAGS = ["/VERSION:" + VERSION.rpartition(".")[0]]
    EXTENSION_FLAGS: list[str] = []
    EXTENSION_LINK_FLAGS: list[str] = []
else:
    # Python's own flags come first, and their wrapping arithmetic hinders loop optimisation.
    LIBRARY_FLAGS = ["-g0", "-fno-wrapv", "-fstrict-overflow", "-pthread", *FLAGS]
    EXTENSION_FLAGS = ["-g0", "-O2", "-include", str(TEMPLATES / "old_gcc.h")]
    if sys.platform == "darwin":
        LIBRARY = LINKED_FILE = "libtensorkit.dylib"
        ROOM_FOR_PATHS = "-Wl,-headerpad_max_install_names"  # delocate lengthens them
        LIBRARY_LINK_FLAGS = [
            f"-Wl,-install_name,@rpath/{LIBRARY}",
            f"-Wl,-current_version,{VERSION}",
            ROOM_FOR_PATHS,
            "-Wl,-x",
        ]
        EXTENSION_LINK_FLAGS = ["-Wl,-rpath,@loader_path/../lib", ROOM_FOR_PATHS, "-Wl,-x"]
    else:
        LIBRARY = LINKED_FILE = "libtensorkit.so"
        LIBRARY_LINK_FLAGS = [
            f"-Wl,-soname,{LIBRARY}",
            f"-Wl,--version-script={TEMPLATES / 'exports.map'}",
            "-Wl,-z,nodelete",  # dlclose must not unmap the code under a waiting worker
            "-pthread",
            "-lm",
            "-s",
        ]
        EXTENSION_LINK_FLAGS = ["-Wl,-rpath,$ORIGIN/../lib", "-s"]


def use_clang_cl(compiler: Any) -> None:
    """Swap cl for clang-cl, since the kernels need GNU vector extensions. The linker stays."""
    if not compiler.initialized:  # as it is in a cross build
        compiler.initialize()
    # setuptools passes MSVC's folders as -I, where their intrinsics headers would shadow Clang's.
    # Those in INCLUDE are searched after Clang's own.
    os.environ["INCLUDE"] = os.pathsep.join(type(compiler).include_dirs)
    type(compiler).include_dirs = []
    in_visual_studio = Path(compiler.cc.partition("\\MSVC\\")[0], "Llvm", "x64", "bin")
    compiler.cc = shutil.which("clang-cl") or shutil.which("clang-cl", path=in_visual_studio)
    if not compiler.cc:
        raise PlatformError(
            "tensorkit needs clang-cl on Windows: add 'C++ Clang Compiler for Windows' to Visual"
            " Studio, or put LLVM on PATH"
        )
    compiler.compile_options.remove("/GL")


def compile_library(compiler: Any, build_dir: str) -> list[str]:
    def compile_one(source: Path) -> Any:
        return compiler.compile(
            [str(source)],
            output_dir=build_dir,
            macros=[("TK_BUILD_SHARED", None)],
            extra_postargs=LIBRARY_FLAGS,
        )[0]

    # targets/ takes most of the time, so it goes first.
    sources = sorted(Path("csrc").glob("*/*.c"), key=lambda p: (p.parent.name != "targets", p))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(compile_one, sources))


def link_library(compiler: Any, objects: list[str], library: Path) -> None:
    linker = copy.copy(compiler)
    linker.libraries = []  # never libpython
    if sys.platform == "darwin":  # nothing can link to a bundle
        linker.linker_so = ["-dynamiclib" if arg == "-bundle" else arg for arg in linker.linker_so]
    linker.link_shared_object(objects, str(library), extra_postargs=LIBRARY_LINK_FLAGS)
    library.with_suffix(".exp").unlink(missing_ok=True)  # a by-product of link.exe


def write_build_system_files(library_dir: Path) -> None:
    """The pkg-config and CMake files. They find all else from their own place."""
    values = {
        "PROJECT_VERSION": VERSION,
        "LIBRARY": LIBRARY,
        "PC_TO_INCLUDE_DIR": "../../include",
        "PC_LINK_FLAGS": "" if sys.platform == "win32" else "-Wl,-rpath,${libdir}",
    }
    for template, name in {
        "tensorkit.pc.in": "pkgconfig/tensorkit.pc",
        "wheel-config.cmake.in": "cmake/tensorkit/tensorkit-config.cmake",
        "tensorkit-config-version.cmake.in": "cmake/tensorkit/tensorkit-config-version.cmake",
    }.items():
        text = (TEMPLATES / template).read_text(encoding="utf-8")
        path = library_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(re.sub(r"@(\w+)@", lambda match: values[match[1]], text), encoding="utf-8")


class BuildWithLibrary(build_ext):  # type: ignore[misc]
    """Also builds the package's lib/ and include/."""

    def build_extensions(self) -> None:
        if sys.platform == "win32":
            use_clang_cl(self.compiler)
        else:
            # pyenv and conda add their own lib/, where another libtensorkit could shadow ours.
            self.compiler.linker_so = [
                arg for arg in self.compiler.linker_so if not arg.startswith("-Wl,-rpath,")
            ]
        package = Path(self.build_lib, "tensorkit")
        objects = compile_library(self.compiler, self.build_temp)
        link_library(self.compiler, objects, package / "lib" / LIBRARY)
        write_build_system_files(package / "lib")
        (package / "include").mkdir(exist_ok=True)
        shutil.copy(HEADER, package / "include")
        self.extensions[0].extra_objects = [str(package / "lib" / LINKED_FILE)]
        self.force = True  # timestamps miss changes to the headers and to the flags
        self.cython_c_in_temp = True  # here, since an editable install resets options
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for name in ("lib", "include"):
            # Removed first: writing over a loaded library crashes the process that has it.
            shutil.rmtree(Path("tensorkit", name), ignore_errors=True)
            shutil.copytree(Path(self.build_lib, "tensorkit", name), Path("tensorkit", name))


extension = Extension(
    "tensorkit._native._tensorkit",
    ["tensorkit/_native/_tensorkit.pyx"],
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[
        ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_1_25_API_VERSION"),  # the C API of NumPy 1.26
        ("Py_LIMITED_API", "0x030B0000") if ABI3 else ("Py_GIL_DISABLED", "1"),
    ],
    extra_compile_args=EXTENSION_FLAGS,
    extra_link_args=EXTENSION_LINK_FLAGS,
    py_limited_api=ABI3,
)

setup(
    version=VERSION,
    ext_modules=[extension],
    cmdclass={"build_ext": BuildWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp311" if ABI3 else False}},
)
