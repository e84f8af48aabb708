"""The objects use the process's default driver, so these tests need a pytest run of their own."""

import ctypes
import gc
import os
import sysconfig
import threading
import time
from pathlib import Path

import pytest
from support import packages
from support.compiler import compile_library
from support.system import IS_WINDOWS

import cudaffi
from cudaffi import driver as cu
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi.core import releases
from cudaffi.core.arrays import strided
from cudaffi.core.graphs import conditions
from cudaffi.core.streams import queue

# Without the GIL, a dict that two threads used can outlast its last referrer by some collections.
ROUNDS_TO_SETTLE = 5 if sysconfig.get_config_var("Py_GIL_DISABLED") else 1


class Simulator:
    def __init__(self, path):
        vars(self).update(path=path, library=ctypes.CDLL(str(path)))

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value

    def _variable(self, name):
        is_wide = name in ("allocated", "capacity", "free_stream", "launch_stream", "moved")
        return (ctypes.c_int64 if is_wide else ctypes.c_int).in_dll(self.library, name)

    def take_trace(self):
        text = (ctypes.c_char * (1 << 16)).in_dll(self.library, "trace")
        calls, text.value = text.value.decode().split(), b""
        return [call.removesuffix("_v2") for call in calls]

    def take_faults(self):
        """The first misuse or race since the last call, and the number of spoilt captures."""
        first = self.read(ctypes.c_char * 256, "first_misuse").value.decode()
        faults = [first] * bool(self.misuses) + ["a spoilt capture"] * self.spoilt
        self.misuses = self.spoilt = 0
        return faults

    def expect_parameters(self, sizes):
        (ctypes.c_int * 64).in_dll(self.library, "parameter_sizes")[: len(sizes)] = sizes
        self.parameter_count = len(sizes)

    def read(self, ctype, name):
        return ctype.in_dll(self.library, name)

    def run_stream(self, stream):
        """The GPU gets through what is on a stream, and the host is not told."""
        self.library.run_stream(ctypes.c_void_p(int(getattr(stream, "handle", stream))))

    @property
    def own_waits(self):
        """How often this thread has had to wait for work."""
        return self.library.waits_of_this_thread()

    def settle(self):
        """Release all that has died. Gives the number of things that are still alive."""
        gc.collect()
        for ordinal in (0, 1, 0):
            cudaffi.Device(ordinal).synchronize()
            cudaffi.Device(ordinal).trim()
        return self.alive


class ReleaseThread:
    """It is held back, so that tests repeat exactly, unless one asks for `release_thread`."""

    def __init__(self):
        self.may_run, self.is_parked = threading.Event(), threading.Event()
        self._listen, releases._listen = releases._listen, self._gate

    def _gate(self, bell, seconds):
        self._listen(bell, seconds)
        if not self.may_run.is_set():
            self.is_parked.set()
            self.may_run.wait()
            self.is_parked.clear()

    def park(self):
        self.may_run.clear()
        releases._state.bell.put(None)
        assert self.is_parked.wait(60)

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.001)


@pytest.fixture(scope="session")
def build_simulator(tmp_path_factory):
    def build_simulator(*flags):
        target = tmp_path_factory.mktemp("simulator") / "libcuda.so"
        sources = sorted(Path(__file__).with_name("driver").glob("*.c"))
        linking = "-pthread" if IS_WINDOWS else "-Wl,-Bsymbolic"
        return compile_library(target, sources, "-O1", linking, "-I", Path(HEADERS, "13.4"), *flags)

    return build_simulator


@pytest.fixture(scope="session")
def simulator(build_simulator):
    target = build_simulator()
    os.environ["CUDAFFI_DRIVER_PATH"] = str(target)
    assert cudaffi.driver.info.path == str(target), "run tests/simulated on its own"
    return Simulator(target)


@pytest.fixture(scope="session")
def gate(simulator):
    """It also has the objects take what they keep for good, so that tests can count the rest."""
    gate = ReleaseThread()
    for device in map(cudaffi.Device, (1, 0)):
        device.make_current()
        device.create_event()
        device._context.drain()
        strided.kernels_of(device._context)
        conditions._setter_of(device._context)
        default = device._context.default_queue
        for flags in (cu.CU_STREAM_DEFAULT, cu.CU_STREAM_NON_BLOCKING):
            default.helper(flags)
        for slot in range(len(default.events)):
            default.fence(slot)
    simulator.settle()
    gc.freeze()  # Every test collects twice, and need not go through pytest's own objects.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "_WATCH_SECONDS", 0)
        yield gate
    gate.may_run.set()


@pytest.fixture
def release_thread(sim, gate):
    gate.may_run.set()
    yield gate
    gate.park()


@pytest.fixture(scope="session")
def other_packages():
    return packages.install("torch"), packages.install("cupy")


@pytest.fixture
def torch(other_packages):
    return other_packages[0]


@pytest.fixture
def cupy(other_packages):
    return other_packages[1]


@pytest.fixture(params=["torch", "cupy"])
def package(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def sim(request, simulator, gate, other_packages):
    """Every test must leave nothing alive, misuse nothing and spoil no capture."""
    cudaffi.Device(0).make_current()
    before, capacity = (simulator.alive, simulator.untimed_events), simulator.capacity
    simulator.take_trace()
    yield simulator
    request.node.funcargs.clear()  # It would keep what the other fixtures gave.
    simulator.fail_in = simulator.busy = simulator.parameter_count = 0
    simulator.capacity = capacity
    simulator.settle()
    for package in other_packages:
        package.reset()
    for ordinal in (0, 1):
        cudaffi.Device(ordinal)._context.peers.intersection_update({ordinal})
        default = cudaffi.Device(ordinal)._context.default_queue
        default.borrowed.clear()
        default.aside = 0
    for _ in range(ROUNDS_TO_SETTLE):
        if (after := (simulator.settle(), simulator.untimed_events)) == before:
            break
    simulator.checks_races = 0
    simulator.library.forget_ranges()
    assert (simulator.take_faults(), after) == ([], before)


@pytest.fixture
def racing(sim):
    """No work ends until it is waited for, and each use of memory is checked against the last."""
    sim.busy = sim.checks_races = 1


@pytest.fixture
def their_stream(sim, other_packages):
    """Makes streams that are not ours, and gives their handles."""
    made = []

    def their_stream(nonblocking=True):
        made.append(cu.cuStreamCreate(int(nonblocking)))
        return int(made[-1])

    yield their_stream
    for package in other_packages:
        package.use(0)
    for stream in made:
        cu.cuStreamDestroy(stream)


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
