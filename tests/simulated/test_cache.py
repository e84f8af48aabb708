"""The cache behind arrays, and pinned memory. The `sim` fixture fails a test that has a race."""

import pickle
import sys
import weakref
from functools import partial

import numpy as np
import pytest
from support import process
from support.leaks import FEWER, drift, enters_python

import cudaffi
from cudaffi import driver as cu
from cudaffi.core import releases
from cudaffi.core.ordering import timeline

ONE = {"grid": 1, "block": 1}
MIB = 1 << 20
# A sixteenth of the simulated device.
LIMIT = 64 * MIB


@pytest.fixture
def kernel(kernel_of):
    return partial(kernel_of("u64"), **ONE)


@pytest.mark.parametrize("whose", [None, "ours", "theirs"])
def test_a_loop_reuses_its_temporaries_without_waiting(
    sim, dev, kernel, racing, their_stream, whose
):
    streams = {None: None, "ours": dev.create_stream(nonblocking=True), "theirs": their_stream()}
    waits = sim.waits
    for _ in range(200):
        kernel(dev.empty(100, "f4", stream=streams[whose]), stream=streams[whose])
    assert (sim.take_trace().count("cuMemAlloc"), sim.waits) == (1, waits)


def test_reused_memory_is_safe_on_any_stream(dev, kernel, racing, their_stream):
    for stream in [dev.create_stream(nonblocking=True), their_stream()] * 3:
        kernel(first := dev.empty(8))
        address, first = first._address, None
        kernel(second := dev.empty(8), stream=stream)
        assert second._address == address
        second.to_host()
        del second


def test_reused_memory_is_safe_through_its_address(dev, kernel, racing, their_stream):
    kernel(dev.empty(8))
    cu.cuMemsetD8Async(dev.empty(8), 0, 1, their_stream())


def test_a_new_array_does_not_wait_for_a_running_kernel(sim, dev, kernel, racing):
    running = dev.create_stream(nonblocking=True)
    for _ in range(12):
        kernel(dev.empty(8), stream=running)
        dev.zeros(8).to_host()
    assert not running.is_done()
    sim.run_stream(running)
    sim.take_trace()
    kept = [dev.empty(8) for _ in range(4)]
    assert (len(kept), sim.take_trace().count("cuMemAlloc")) == (4, 0)


@pytest.mark.parametrize("how", ["export", "address"])
def test_exported_memory_is_reused_only_after_the_consumers_work(
    sim, dev, torch, racing, their_stream, how
):
    with torch.stream(their_stream()):
        for _ in range(20):
            array = dev.zeros(64, "u1")
            if how == "export":
                torch.from_dlpack(array).touch()
            else:
                dev.synchronize()
                cu.cuMemsetD8Async(array, 0, 1, torch.current)
    del array
    dev.synchronize()
    sim.take_trace()
    dev.empty(64, "u1")
    assert "cuMemAlloc" not in sim.take_trace()


def test_a_view_keeps_the_block(dev):
    view = dev.to_device(np.arange(8))[2:]
    others = [dev.zeros(8, "i8") for _ in range(3)]
    assert (view.to_host().tolist(), len(others)) == ([2, 3, 4, 5, 6, 7], 3)


def test_a_full_cache_makes_room_for_the_sizes_now_in_use(sim, dev):
    [dev.empty(4 * MIB, "u1") for _ in range(16)]
    for _ in range(10):
        dev.empty(6 * MIB, "u1")
    assert sim.take_trace().count("cuMemAlloc") == 16 + 1


@pytest.mark.parametrize("what", ["empty", "allocate", "pool"])
def test_neither_the_cache_nor_garbage_makes_an_allocation_fail(sim, dev, what):
    sim.capacity = sim.allocated + 65 * MIB
    cycle = [dev.empty(30 * MIB, "u1")]
    cycle.append(cycle)
    dev.empty(32 * MIB, "u1")
    del cycle
    makers = {"empty": partial(dev.empty, dtype="u1"), "allocate": dev.allocate}
    assert makers.get(what, dev.create_pool().allocate)(64 * MIB).nbytes == 64 * MIB


def test_out_of_memory_reports_the_bytes_wanted_free_and_held(sim, dev):
    kept, sim.capacity = dev.empty(4 * MIB, "u1"), sim.allocated + 5 * MIB
    with pytest.raises(cudaffi.OutOfMemoryError) as caught:
        dev.empty(8 * MIB, "u1")
    for figure in (f"{8 * MIB:,} bytes are wanted", f"{1 << 29:,} free", f"hold {kept.nbytes:,}"):
        assert figure in str(caught.value)
    assert caught.value.function == "cuMemAlloc"


@pytest.mark.parametrize(("megabytes", "kept"), [("0", 0), ("1", 1), ("8", 5)])
def test_cudaffi_memory_cache_mb_bounds_the_cache(megabytes, kept):
    code = """
        import ctypes, os, cudaffi
        library, dev = ctypes.CDLL(os.environ["CUDAFFI_DRIVER_PATH"]), cudaffi.Device(0)
        [dev.empty(1 << 20, "u1") for _ in range(5)]
        dev.synchronize()
        print(ctypes.c_int64.in_dll(library, "allocated").value >> 20)
    """
    assert process.output(code, CUDAFFI_MEMORY_CACHE_MB=megabytes) == str(kept)


def test_a_wrong_cudaffi_memory_cache_mb_is_named():
    code = "import cudaffi; cudaffi.Device(0).empty(1)"
    done = process.run("-c", code, check=False, CUDAFFI_MEMORY_CACHE_MB="1 GB")
    assert "CUDAFFI_MEMORY_CACHE_MB='1 GB' is not understood" in done.stderr


def test_memory_that_another_process_had_is_not_reused(sim, dev):
    pickle.loads(pickle.dumps(dev.empty(8).buffer))
    dev.synchronize()
    assert "cuMemFree" in sim.take_trace()[-2:]
    dev.empty(8)
    assert "cuMemAlloc" in sim.take_trace()


@pytest.mark.parametrize("whose", [None, "ours"])
def test_a_copy_without_waiting_does_not_block_and_keeps_the_hosts_array(sim, dev, racing, whose):
    stream = whose and dev.create_stream(nonblocking=True)
    for view in [np.s_[:], np.s_[::-1]] * 2:
        source, out, array = dev.pinned((2, 8)), dev.pinned(8), dev.empty(8)[view]
        source[:], waits = np.arange(8), sim.waits
        array.copy_from(source[1], stream=stream, wait=False)
        assert array.to_host(out=out, stream=stream, wait=False) is out
        assert (out.tolist(), sim.waits) == (list(range(8)), waits)
        alive, source, out = [weakref.ref(source), weakref.ref(out)], None, None
        assert all(each() is not None for each in alive)
        cudaffi.asstream(stream).synchronize()
        assert all(each() is None for each in alive)


def test_a_graph_keeps_the_hosts_array_of_a_captured_copy(dev):
    graph, array, alive = cudaffi.Graph(dev), dev.empty(8), []
    with graph.capture() as stream:
        for _ in range(2):
            array.copy_from(source := dev.pinned(8), stream=stream, wait=False)
            alive.append(weakref.ref(source))
    del source
    dev.synchronize()
    assert all(each() is not None for each in alive)


def test_a_copy_without_waiting_needs_pinned_memory(dev):
    array, host = dev.zeros(8), np.ones(16)
    with dev.pin(host[:8]) as pinned, dev.pin(pinned):
        array.copy_from(pinned, wait=False)
        for wrong, message in [(host[4:12], "Device.pinned"), (host[:16:2], "C order")]:
            with pytest.raises(ValueError, match=message):
                array.copy_from(wrong, wait=False)
            with pytest.raises(ValueError, match=message):
                array.to_host(out=wrong, wait=False)
    with pytest.raises(ValueError, match="must be in pinned memory"):
        array.copy_from(pinned, wait=False)
    with pytest.raises(ValueError, match="out must be a NumPy array"):
        array.to_host(wait=False)
    with pytest.raises(ValueError, match="with gaps"), dev.pin(host[::2]):
        pass


def test_a_pipeline_stays_in_c(sim, dev, kernel, mode, monkeypatch):
    if mode == "abi":
        pytest.skip("ABI mode has no C")
    monkeypatch.setattr(timeline, "_WATCH_SECONDS", 60)
    streams, host = (
        [dev.create_stream(nonblocking=True) for _ in range(3)],
        dev.pinned((12, MIB), "u1"),
    )
    entered = []
    for profile in (
        *[None] * 6,
        lambda frame, event, _: event == "call" and entered.append(frame.f_code),
    ):
        sys.setprofile(profile)
        for i in range(12):
            stream = streams[i % 3]
            x = dev.empty(MIB, "u1", stream=stream)
            x.copy_from(host[i], stream=stream, wait=False)
            kernel(x, stream=stream)
            x.to_host(out=host[i], stream=stream, wait=False)
        for stream in streams:
            stream.synchronize()
        sys.setprofile(None)
    monkeypatch.undo()
    assert entered == []


FORMS = {
    "empty": lambda f: partial(f.dev.empty, (2, 4), "f4"),
    "empty on a stream": lambda f: partial(f.dev.empty, 8, dtype=np.float32, stream=f.stream),
    "zeros": lambda f: partial(f.dev.zeros, 8),
    "a slice": lambda f: partial(f.x.__getitem__, np.s_[None, 1:, ...]),
    "a reshape": lambda f: partial(f.x.reshape, 2, -1),
    "a transpose": lambda f: partial(f.x.reshape(2, 4).transpose, (1, 0)),
    "setting a row": lambda f: partial(f.x.__setitem__, np.s_[:4], 0),
    "setting a column": lambda f: partial(f.x.__setitem__, np.s_[::2], 1.5),
    "setting a column from an array": lambda f: partial(f.x.__setitem__, np.s_[::2], f.y[:4]),
    "a strided copy": lambda f: partial(f.x.copy_from, f.y[::-1], stream=f.stream),
    "a fill": lambda f: partial(f.x.buffer.fill, 1),
    "a copy": lambda f: partial(f.x.copy_from, f.y, stream=f.stream),
    "up": lambda f: partial(f.x.copy_from, np.ones(8)),
    "down": lambda f: partial(f.x.to_host),
    "up, no wait": lambda f: partial(f.x.copy_from, f.pinned, stream=f.stream, wait=False),
    "down, no wait": lambda f: partial(f.x.to_host, out=f.pinned, stream=f.stream, wait=False),
    "a wait": lambda f: partial(f.stream.wait, None),
    "a binding": lambda f: partial(cu.cuMemsetD32Async, f.x, 0, 16, f.stream),
}


@pytest.mark.parametrize("form", FORMS)
def test_common_array_operations_stay_in_c_and_leak_nothing(sim, dev, mode, form):
    class Fixtures:
        x, y, pinned, stream = dev.zeros(8), dev.zeros(8), dev.pinned(8), dev.create_stream()

    Fixtures.dev = dev
    call = FORMS[form](Fixtures)
    assert enters_python(call) == (mode == "abi")
    watch = [
        Fixtures.x,
        Fixtures.x._history,
        Fixtures.x._resource,
        Fixtures.x.dtype,
        Fixtures.pinned,
    ]

    def tidy():
        sim.take_trace()
        # Without the C engine each array wakes the release thread, which is paused here.
        while not releases._state.wake_ups.empty():
            releases._state.wake_ups.get()

    assert drift(call, FEWER, watch, tidy) == {}
