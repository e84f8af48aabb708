"""The objects use the process's default driver, so these tests need a pytest run of their own."""

import gc
import os
import sysconfig
from pathlib import Path

import pytest
from support import packages
from support.compiler import compile_library
from support.simulator import ReleaseThread, Simulator, make_mix
from support.system import IS_WINDOWS

import cudaffi
from cudaffi import driver as cu
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi._engine.backend import HAS_C_ENGINE
from cudaffi.core.arrays import strided
from cudaffi.core.graphs import conditions
from cudaffi.core.ordering import timeline
from cudaffi.core.shared import RING
from cudaffi.core.streams.capturing import lend_stream
from cudaffi.core.timing import kernels as timing_kernels

# Without the GIL, a dict that two threads used can outlast its last referrer by some collections.
ROUNDS_TO_SETTLE = 5 if sysconfig.get_config_var("Py_GIL_DISABLED") else 1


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
    """The paused release thread. Permanent resources are made here, so no test counts them."""
    gate = ReleaseThread()
    for device in map(cudaffi.Device, (1, 0)):
        device.make_current()
        device.create_event()
        device._context.drain()
        strided.kernels_of(device._context)
        conditions._setter_of(device._context)
        timing_kernels.queue_delay(device._context, device._context.default_stream, 0)
        for purpose in ("idle", "set-up", "timing"):
            device._context.helper_stream(purpose)
        lend_stream(device._context)
        for _ in range(RING):
            device._context.legacy.end_span()
        device._context.legacy.end_span(RING)
        stream = device.create_stream()
        stream.wait(None)
        stream.close()
    simulator.settle()
    gc.freeze()  # Every test collects twice, and need not go through pytest's own objects.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timeline, "_WATCH_SECONDS", 0)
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
    """Every test must leave nothing alive, misuse nothing and invalidate no capture."""
    cudaffi.Device(0).make_current()
    before, capacity = (simulator.alive, simulator.untimed_events), simulator.capacity
    simulator.take_trace()
    yield simulator
    request.node.funcargs.clear()  # pytest would keep the other fixtures' values alive.
    simulator.fail_in = simulator.busy = simulator.stuck = simulator.failure = 0
    simulator.parameter_count = simulator.read_only = 0
    simulator.capacity = capacity
    simulator.settle()
    for package in other_packages:
        package.reset()
    for ordinal in (0, 1):
        context = cudaffi.Device(ordinal)._context
        context.peers.intersection_update({ordinal})
        context.borrowed.clear()
        context.copy_stream = 0
    for _ in range(ROUNDS_TO_SETTLE):
        if (after := (simulator.settle(), simulator.untimed_events)) == before:
            break
    simulator.checks_races = 0
    simulator.library.forget_ranges()
    gc.freeze()  # Later tests need not go through what this one has loaded.
    assert (simulator.take_faults(), after) == ([], before)


@pytest.fixture
def racing(sim):
    """No work ends until it is waited for, and each use of memory is checked against the last."""
    sim.busy = sim.checks_races = 1


@pytest.fixture
def timed(sim):
    """Work takes time, as driver/time.c says: a kernel 1 µs for each block."""
    sim.keeps_time = 1
    yield
    sim.keeps_time = sim.cold_nanoseconds = 0


@pytest.fixture(scope="session")
def cupti_file(simulator, tmp_path_factory):
    sources = [Path(__file__).with_name("cupti.c"), simulator.path]
    target = tmp_path_factory.mktemp("cupti") / "libcupti.so"
    return compile_library(target, sources, "-I", Path(HEADERS, "13.4"))


@pytest.fixture
def cupti(cupti_file, timed, monkeypatch):
    """The variables of the stand-in of CUPTI."""
    if not HAS_C_ENGINE:
        pytest.skip("CUPTI needs callbacks in C")
    monkeypatch.setenv("CUDAFFI_CUPTI_PATH", str(cupti_file))
    assert cudaffi.cupti.info.path == str(cupti_file)
    state = Simulator(cupti_file)
    yield state
    state.library.cuptiActivityFlushAll(1)
    state.library.cuptiFinalize()
    state.version, state.drops = 130001, 0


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


@pytest.fixture
def mix(sim):
    return make_mix()
