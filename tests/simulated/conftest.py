"""The objects use the process's default driver, so these tests need a pytest run of their own."""

import ctypes
import gc
import os
from pathlib import Path

import pytest
from support.standin import compile_library

import cudaffi
from cudaffi._dispatch.artifacts import HEADERS


class Simulator:
    def __init__(self, path):
        vars(self).update(path=path, library=ctypes.CDLL(str(path)))

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.library, name).value

    def __setattr__(self, name, value):
        ctypes.c_int.in_dll(self.library, name).value = value

    def take_trace(self):
        text = (ctypes.c_char * (1 << 16)).in_dll(self.library, "trace")
        calls, text.value = text.value.decode().split(), b""
        return [call.removesuffix("_v2") for call in calls]

    def expect_parameters(self, sizes):
        (ctypes.c_int * 64).in_dll(self.library, "parameter_sizes")[: len(sizes)] = sizes
        self.parameter_count = len(sizes)

    def read(self, ctype, name):
        return ctype.in_dll(self.library, name)


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    target = tmp_path_factory.mktemp("simulator") / "libcuda.so"
    compile_library(target, [Path(__file__).with_name("simulator.c")], f"-I{HEADERS}/13.4")
    os.environ["CUDAFFI_DRIVER_PATH"] = str(target)
    assert cudaffi.driver.info.path == str(target), "run tests/simulated on its own"
    return Simulator(target)


@pytest.fixture(autouse=True)
def sim(simulator):
    """Every test must leave nothing alive, and misuse nothing."""
    cudaffi.Device(0).make_current()
    before = simulator.alive
    simulator.take_trace()
    yield simulator
    simulator.fail_in = simulator.busy = simulator.parameter_count = 0
    gc.collect()
    cudaffi.Device(0).synchronize()
    assert (simulator.alive - before, simulator.misuses) == (0, 0)


@pytest.fixture
def dev(sim):
    return cudaffi.Device(0)


@pytest.fixture
def kernel_of(sim):
    """Gives a kernel whose PTX declares these parameter types."""

    def kernel_of(*types):
        sim.expect_parameters([t if isinstance(t, int) else int(t[1:]) // 8 for t in types])
        declared = (
            f".align 4 .b8 p{i}[{t}]" if isinstance(t, int) else f".{t} p{i}"
            for i, t in enumerate(types)
        )
        listed = ", ".join(f".param {declaration}" for declaration in declared)
        return cudaffi.ObjectCode(f".version 8.0\n.entry k({listed}) {{ ret; }}".encode()).kernel(
            "k"
        )

    return kernel_of
