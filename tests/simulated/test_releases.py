"""A release that would block is deferred, and deferred releases are bounded."""

import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi import driver as cu
from cudaffi.core import releases

ONE = {"grid": 1, "block": 1}
MIB = 1 << 20
# A sixteenth of the simulated device.
LIMIT = 64 * MIB


@pytest.fixture
def running(sim, dev, kernel_of):
    """A stream on which a kernel of ours runs until it is waited for."""
    stream, kernel, sim.busy = dev.create_stream(nonblocking=True), kernel_of(), 1
    kernel(**ONE, stream=stream)
    return stream


def test_a_finaliser_runs_no_python_and_calls_no_cuda(sim, dev, torch):
    things = [dev.zeros(8), dev.create_stream(), dev.create_pool().allocate(8), cudaffi.Graph()]
    things += [dev.create_event(), dev.allocate_growable(8), dev.zeros(8).__dlpack__()]
    called = []
    sim.take_trace()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    things.clear()
    sys.setprofile(None)
    assert (called, sim.take_trace()) == ([], [])


def test_ctrl_c_ends_a_loop_that_drops_arrays():
    code = """
        import queue, signal, threading, time, cudaffi
        dev = cudaffi.Device(0)
        # One thread for all, since a thread's start and its finaliser can lose an interrupt too.
        delays = queue.SimpleQueue()
        def interrupt():
            while True:
                time.sleep(delays.get())
                signal.raise_signal(signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        for turn in range(30):
            try:
                delays.put(0.002 + turn / 7000)
                for _ in range(1_000_000):
                    dev.empty(8)
                print("swallowed")
            except KeyboardInterrupt:
                pass
        print(dev.to_device([1, 2]).to_host())
    """
    assert process.output(code) == "[1 2]"


def test_memory_goes_back_without_another_call_once_the_gpu_is_idle(
    sim, dev, running, release_thread
):
    before, waits = sim.allocated, sim.waits
    dev.allocate(LIMIT // 2)
    release_thread.until(lambda: releases._state.stalling)
    dev.memory_info()
    assert (sim.allocated > before, sim.waits) == (True, waits)
    sim.run_stream(running)
    release_thread.until(lambda: sim.allocated == before)


def test_synchronize_waits_for_a_release_that_the_thread_has_begun(
    sim, dev, release_thread, monkeypatch
):
    destroy, has_begun = cu.cuGraphDestroy, threading.Event()

    def destroy_slowly(handle):
        has_begun.set()
        time.sleep(0.1)
        destroy(handle)

    graph, argument = cudaffi.Graph(dev), np.zeros(1)
    monkeypatch.setattr(cu, "cuGraphDestroy", destroy_slowly)
    with graph.capture() as stream:
        stream.add_callback(id, argument)
    argument = weakref.ref(argument)
    dev.synchronize()
    has_begun.clear()  # The capture has replaced an empty graph.
    sim.busy = 1
    graph.launch()
    graph.close()
    sim.busy = 0
    assert has_begun.wait(60)
    dev.synchronize()
    assert argument() is None


def test_a_small_free_is_deferred_though_our_streams_are_idle(
    sim, dev, torch, their_stream, release_thread
):
    """The driver's free would hold up all threads behind a kernel that we cannot see."""
    sim.busy, waits = 1, sim.waits
    with torch.stream(their_stream()):
        torch.empty()
    dev.allocate(MIB)
    release_thread.until(lambda: releases._state.stalling)
    release_thread.park()
    dev.allocate(MIB), dev.empty(8).fill(0)
    assert ("cuMemFree" in sim.take_trace(), sim.waits) == (False, waits)


def test_much_memory_goes_back_although_the_gpu_is_busy(sim, dev, running, release_thread):
    before, waits = sim.allocated, sim.own_waits
    dev.allocate(2 * LIMIT)
    release_thread.until(lambda: sim.allocated == before)
    assert sim.own_waits == waits


@pytest.mark.parametrize("source", ["device", "pool"])
def test_the_bytes_of_deferred_frees_are_bounded(sim, dev, kernel_of, running, source):
    kernel, before, peak = kernel_of("u64"), sim.allocated, 0
    allocator = dev if source == "device" else dev.create_pool()
    for _ in range(50):
        streams = [dev.create_stream(nonblocking=True) for _ in range(2)]
        buffer = allocator.allocate(8 * MIB, **{"stream": streams[0]} if source == "pool" else {})
        kernel(buffer, **ONE, stream=streams[1])
        peak = max(peak, sim.allocated - before)
    assert LIMIT < peak <= LIMIT + 17 * MIB


def test_the_number_of_deferred_frees_is_bounded(sim, dev, running):
    before, peak = sim.alive, 0
    for _ in range(3 * releases.MAX_COUNT):
        dev.allocate(8)
        peak = max(peak, sim.alive - before)
    assert releases.MAX_COUNT // 2 <= peak <= releases.MAX_COUNT + 1


def test_deferred_releases_of_imported_arrays_are_bounded(dev, cupy, kernel_of, running):
    kernel = kernel_of("u64")
    for _ in range(3 * releases.MAX_COUNT):
        kernel(cudaffi.asarray(cupy.empty()), **ONE, stream=running)
    assert cupy.blocks <= releases.MAX_COUNT + 3


def test_deferred_frees_do_not_make_an_allocation_fail(sim, dev, running):
    sim.capacity = sim.allocated + 3 * MIB
    for _ in range(3):
        dev.allocate(2 * MIB)
    with pytest.raises(cudaffi.OutOfMemoryError):
        dev.allocate(4 * MIB)


def test_all_is_freed_at_exit():
    code = """
        import atexit, ctypes, os
        library = ctypes.CDLL(os.environ["CUDAFFI_DRIVER_PATH"])
        atexit.register(lambda: print(ctypes.c_int64.in_dll(library, "allocated").value))
        import cudaffi
        x = cudaffi.Device(0).zeros(8)
        x.__dlpack__(), x.to_host()
        del x
    """
    assert process.output(code) == "0"
