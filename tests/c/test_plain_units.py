"""The plain C form of the matrix units, against results recorded on a Sapphire Rapids Xeon."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from support import TESTS, linux_only, python

pytestmark = [
    linux_only,
    pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler named cc"),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("units") / "units.so", TESTS / "c" / "plain_units.c"
    flags = ["-O1", "-shared", "-fPIC", f"-I{TESTS.parent / 'csrc'}"]
    subprocess.run(["cc", *flags, source, "-lm", "-o", path], check=True)
    return str(path)


@pytest.mark.parametrize("name", ["tdpbf16ps", "vdpbf16ps"])
def test_it_gives_the_recorded_bits(library, name):
    units = ctypes.CDLL(library)
    with np.load(TESTS / "data" / "recorded_matrix_units.npz") as recorded:
        a, b, sums, want = (recorded[key] for key in ("a", "b", "c", name))
    for case in zip(sums, a, b, strict=True):
        if name == "tdpbf16ps":
            units.begin(16)
        getattr(units, name)(*(array.ctypes for array in case))
    assert (np.isnan(sums) == np.isnan(want)).all()
    assert sums[~np.isnan(want)].tobytes() == want[~np.isnan(want)].tobytes()


@pytest.mark.parametrize(
    ("before", "fault"),
    [
        ("pass", "no configuration"),
        ("units.begin(8)", "shapes of a product disagree"),
        ("units.begin(17)", "too big"),
        ("units.begin(16); units.begin(16)", "did not release"),
    ],
)
def test_it_aborts_where_the_hardware_would_fault(library, before, fault):
    process = python(f"""
        import ctypes
        units, tile = ctypes.CDLL({library!r}), ctypes.create_string_buffer(1024)
        {before}
        units.tdpbf16ps(tile, tile, tile)
    """)
    assert process.returncode < 0
    assert fault in process.stderr
