"""Fixtures for every test module."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tensorkit as tk
from tensorkit._native import _tensorkit

pytest.register_assert_rewrite("support")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
# For a deeper search, with new draws each time: --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=1000
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without ml_dtypes, skips a test that is given bfloat16, or that asks NumPy for it."""
    if importlib.util.find_spec("ml_dtypes"):
        return (yield)
    if "bfloat16" in str(getattr(getattr(item, "callspec", None), "params", "")):
        pytest.skip("bfloat16 needs ml_dtypes")
    try:
        return (yield)
    except TypeError as error:
        if "'bfloat16'" in str(error):
            pytest.skip("bfloat16 needs ml_dtypes")
        raise


@pytest.fixture(params=tk.runtime_info()["available_isas"])
def isa(request):
    """Runs the test once on each instruction set that the CPU has."""
    before = tk.runtime_info()["isa"]
    assert _tensorkit.select_isa(request.param)
    yield request.param
    _tensorkit.select_isa(before)


@pytest.fixture(autouse=True)
def _restore_thread_count():
    before = tk.get_num_threads()
    yield
    tk.set_num_threads(before)


@pytest.fixture(scope="session")
def cora():
    path = Path(__file__).parents[2] / "shared" / "data" / "cora.npz"
    if not path.exists():
        pytest.skip("the Cora graph is not at ../shared/data/cora.npz")
    with np.load(path) as data:
        return dict(data)
