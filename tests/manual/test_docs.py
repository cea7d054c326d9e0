"""Runs the examples in the README, the manual and the docstrings."""

import doctest
import importlib
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, *languages):
    """Each fenced block in one of the languages, after the number of lines above it."""
    text = page.read_text(encoding="utf-8")
    fences = re.finditer(r"^( *)```(\w*).*\n((?:.*\n)*?)\1```$", text, re.MULTILINE)
    return [
        (text.count("\n", 0, fence.start(3)), textwrap.dedent(fence[3]))
        for fence in fences
        if fence[2] in languages
    ]


def check_session(text, names, where, line=0):
    session = doctest.DocTestParser().get_doctest(text, names, where, where, line)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    runner.run(session, out=report.append, clear_globs=False)
    assert not report, "".join(report)
    names.update(session.globs)


def skip_without_imports(code):
    for package in re.findall(r"^(?:>>> )?(?:import|from) ([\w.]+)", code, re.MULTILINE):
        name = "torch" if package == "tensorkit.torch" else package.partition(".")[0]
        pytest.importorskip(name)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "pycon")], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    """A page is one program: a block may use the names of those above it."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for line, code in blocks(page, "python", "pycon"):
        skip_without_imports(code)
        if code.startswith(">>>"):
            check_session(code, names, str(page), line)
        else:
            exec(compile("\n" * line + code, str(page), "exec"), names)


def c_programs():
    example = ROOT / "examples" / "c" / "attention_layer.c"
    yield pytest.param(example.read_text(encoding="utf-8"), id=example.name)
    for page in PAGES:
        for line, code in blocks(page, "c"):
            if re.search(r"^int main\(", code, re.MULTILINE):
                yield pytest.param(code, id=f"{page.name}:{line}")


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("cc"), reason="needs a Unix cc")
@pytest.mark.parametrize("code", list(c_programs()))
def test_c_programs(code, tmp_path):
    source, program, library = tmp_path / "example.c", tmp_path / "example", tk.get_library_dir()
    source.write_text(code, encoding="utf-8")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{tk.get_include()}"]
    libraries = [f"-L{library}", f"-Wl,-rpath,{library}", "-ltensorkit"]
    subprocess.run(["cc", *flags, source, "-o", program, *libraries], check=True)
    subprocess.run([program], check=True)


def public_docstrings(module):
    finder = doctest.DocTestFinder()
    for name in module.__all__:
        yield from finder.find(getattr(module, name), name, module=False)


@pytest.mark.parametrize("module", ["tensorkit", "tensorkit.torch"])
def test_docstring_examples(module):
    skip_without_imports(f"import {module}")
    found = [test for test in public_docstrings(importlib.import_module(module)) if test.examples]
    assert found
    for test in found:
        check_session(test.docstring, {"tk": tk, "np": np}, f"{module}.{test.name}")


def test_the_reference_lists_every_public_name():
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    entries = re.findall(r"^::: tensorkit\.(\w+)$", text, re.MULTILINE)
    assert sorted(entries) == sorted(name for name in tk.__all__ if callable(getattr(tk, name)))
    table = text.partition("## Every function")[2].partition("\n## ")[0]
    assert [name for name in tk.__all__ if f"`{name}`" not in table and "Error" not in name] == []


def test_the_basis_picture_can_be_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    picture = tmp_path / "basis.svg"
    subprocess.run([sys.executable, DOCS / "plot_basis.py", picture], check=True)
    assert "degree 3, closed" in picture.read_text(encoding="utf-8")
