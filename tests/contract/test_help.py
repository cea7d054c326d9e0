"""help() shows signatures that a person can read."""

import pydoc
import typing

import pytest

import tensorkit as tk


@pytest.mark.parametrize("name", tk.__all__)
def test_no_line_is_long(name):
    lines = pydoc.plain(pydoc.render_doc(getattr(tk, name))).splitlines()
    assert [line for line in lines if len(line) > 200] == []


def test_names_and_defaults_are_shown_and_the_hints_stay():
    assert "gemm(a, b, bias=None, activation=None, *, experts=None," in " ".join(
        pydoc.plain(pydoc.render_doc(tk.gemm)).split()
    ).replace("( ", "(")
    assert typing.get_type_hints(tk.gemm)["alpha"] is float
