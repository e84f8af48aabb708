"""Nothing of cudaffi turns the GIL back on, or needs it."""

import shutil
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import process
from support.cases import Case, comparable, plans

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES
from cudaffi.compat._scope import CompatScope

free_threaded = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="run `nox -s free-threaded`"
)


@free_threaded
def test_importing_and_calling_leave_the_gil_off(standin, mode):
    paths = {f"CUDAFFI_{name.upper()}_PATH": standin(name).path for name in LIBRARIES}
    code = f"""
        import importlib, sys
        import cudaffi, cudaffi.compat.driver

        modes = {{importlib.import_module(f"cudaffi.{{n}}").info.mode for n in {list(LIBRARIES)}}}
        for _ in range(2):
            cudaffi.driver.cuMemAlloc(1), cudaffi.compat.driver.cuMemAlloc(1)
            cudaffi.driver.CUlaunchConfig(gridDimX=1)
        cudaffi.Device, cudaffi.Program
        print(*modes, sys._is_gil_enabled())
    """
    assert process.output(code, PYTHON_GIL=None, **paths) == f"{mode} False"


@free_threaded
def test_the_suite_runs_without_the_gil():
    assert not sys._is_gil_enabled()


def test_threads_that_race_to_bind_functions_and_structs_get_right_results(standin, tmp_path):
    """While one thread gives a function its quick path, the others are calling it."""
    fake = standin()
    fake.script("")
    valid = fake.load()
    calls = [
        (name, Case(valid, "driver", name, plan))
        for name, plan in plans("driver", 13050)
        if valid.available(name) and all(map(is_simple, plan["parameters"]))
    ]
    fresh = cudaffi.load("driver", path=shutil.copy(fake.path, tmp_path))
    compat, barrier = CompatScope(fresh._scope), threading.Barrier(16, timeout=60)

    def work(_):
        barrier.wait()
        results = [
            comparable(getattr(fresh, name)(*case.arguments.values()))
            for name, case in calls
            for _ in range(3)
        ]
        barrier.wait()
        config = fresh.CUlaunchConfig(gridDimX=np.int16(7), attrs=[fresh.CUlaunchAttribute()])
        return results, config.gridDimX, config.numAttrs, compat["cuMemAlloc"](1)

    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(work, range(16)))
    expected = [
        comparable(getattr(valid, name)(*case.arguments.values()))
        for name, case in calls
        for _ in range(3)
    ]
    assert len(calls) > 200
    assert outcomes == [(expected, 7, 1, compat["cuMemAlloc"](1))] * 16


def is_simple(slot):
    return slot["role"] in ("value", "out", "get", "text", "read", "write")
