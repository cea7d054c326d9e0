"""tensorkit.h on its own, and capi.pxd beside it."""

import re
from pathlib import Path

import pytest
from packaging_support import STRICT, posix_only, run, tool

import tensorkit as tk

HEADER = re.sub(r"(?s)/\*.*?\*/", "", Path(tk.get_include(), "tensorkit.h").read_text())
PXD = re.sub(r"#.*", "", Path(tk.__file__).with_name("capi.pxd").read_text())

WITHOUT_LIBRARY = """
#include <tensorkit.h>
#include <tensorkit.h>
#include <stdio.h>

int main(void) {
    const int64_t shape[] = {2, 3, 5}, index[] = {4, 2, 1, 0}, input[] = {2}, output[] = {2, 2};
    int64_t offset = 0, size = 0, which = 0, from = 0, to = 0;
    tk_dims dims;
    tk_pack_enumerator walk;
    if (tk_dims_from_shape(3, shape, 4, &dims) || tk_dims_offset(&dims, index, &offset) ||
        tk_dims_flat_size(&dims, &size) || tk_pack_enumerator_init(1, input, 2, output, 1, &walk))
        return 1;
    printf("%d %d %g", (int)offset, (int)size, tk_activation_default(TK_LEAKY_RELU).parameter);
    for (; tk_pack_enumerator_valid(&walk); tk_pack_enumerator_advance(&walk)) {
        tk_pack_enumerator_read(&walk, &which, &from, &to);
        printf(" %d%d%d", (int)which, (int)from, (int)to);
    }
    return 0;
}
"""


@posix_only
@pytest.mark.parametrize(
    ("compiler", "standard", "suffix"),
    [
        ("gcc", "c99", "c"),
        ("clang", "c99", "c"),
        ("g++", "c++17", "cc"),
        ("clang++", "c++17", "cc"),
    ],
)
def test_header_is_clean_and_its_inline_functions_need_no_library(
    compiler, standard, suffix, tmp_path
):
    source, program = tmp_path / f"app.{suffix}", tmp_path / "app"
    source.write_text(WITHOUT_LIBRARY)
    flags = [f"-std={standard}", "-O2", *STRICT, "-Wconversion", "-Wshadow"]
    run(tool(compiler), *flags, "-I", tk.get_include(), source, "-o", program)
    assert run(program) == "29 30 0.01 000 101 012 113"


def tokens(declaration):
    return " ".join(re.findall(r"\w+|\S", declaration.replace("(void)", "()")))


def test_pxd_has_every_function_of_the_header():
    prototype = r"(\w[\w *]*\btk_\w+\([^)]*\))"
    in_header = re.findall(rf"(?m)^(?:TK_API|static inline|typedef) {prototype}", HEADER)
    in_pxd = re.findall(rf"(?m)^    (?:ctypedef )?{prototype}", PXD)
    assert len(in_header) > 30
    assert sorted(map(tokens, in_pxd)) == sorted(map(tokens, in_header))


def test_pxd_has_every_type_of_the_header():
    bodies = re.findall(r"typedef (?:enum|struct) (?:\{([^}]*)\}|\w+) (\w+);", HEADER)
    in_header = {name: re.findall(r"[A-Za-z]\w*|\*", body) for body, name in bodies}
    in_header["tk_pack_enumerator"] = ["pass"]  # its fields are private
    blocks = re.findall(r"ctypedef (?:enum|struct) (\w+):?\n((?: {8}.*\n)*)", PXD)
    assert {name: re.findall(r"\w+|\*", body) for name, body in blocks} == in_header
