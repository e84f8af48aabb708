"""Ctrl-C during a wait, a callback's exception, and the end of the process."""

import asyncio
import re
import signal
import sys
import textwrap
import threading
import time
import weakref

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi.core import releases
from cudaffi.core.ordering.timeline import Timeline

pytestmark = pytest.mark.usefixtures("racing")

WAITS = {
    "stream": lambda dev, stream, x: stream.synchronize(),
    "event": lambda dev, stream, x: stream.record().synchronize(),
    "elapsed time": lambda dev, stream, x: stream.record().milliseconds_since(stream.record()),
    "device": lambda dev, stream, x: dev.synchronize(),
    "trim": lambda dev, stream, x: [dev.allocate(8).close(), dev.trim()],
    "item": lambda dev, stream, x: x[0].item(),
    "to_host": lambda dev, stream, x: x.to_host(),
    "strided to_host": lambda dev, stream, x: x[::2].to_host(),
    "shared to_host": lambda dev, stream, x: [x.__dlpack__(), x.to_host()],
    "upload": lambda dev, stream, x: x.copy_from(np.ones(len(x))),
    "upload on its stream": lambda dev, stream, x: x.copy_from(np.ones(len(x)), stream=stream),
}


@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_a_wait_and_cudaffi_stays_usable(sim, dev, name):
    stream, x = dev.create_stream(nonblocking=True), dev.zeros(1 << 14)
    dev.synchronize()
    for value in (2, 3):
        x.fill(value, stream=stream)
        sim.stuck = 1
        timer = threading.Timer(0.03, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            WAITS[name](dev, stream, x)
        sim.stuck = 0
        timer.join()
        assert x[-1].item() == value


def test_a_long_wait_ends_with_its_work(sim, dev):
    x = dev.zeros(8)
    x.fill(2)
    sim.stuck = 1
    timer = threading.Timer(0.3, setattr, [sim, "stuck", 0])
    timer.start()
    assert x[0].item() == 2
    timer.join()


def test_memory_is_unpinned_later_if_ctrl_c_interrupts_the_exit_from_pin(sim, dev):
    stream, x, host = dev.create_stream(nonblocking=True), dev.zeros(8), np.ones(8)
    timer = threading.Timer(0.03, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt), dev.pin(host):  # noqa: PT012
        x.to_host(out=host, stream=stream, wait=False)
        sim.stuck = 1
        timer.start()
    sim.stuck = 0
    dev.synchronize()
    with pytest.raises(ValueError, match="must be in pinned memory"):
        x.to_host(out=host, wait=False)


class TestCallbackErrors:
    @pytest.fixture(autouse=True)
    def reported(self, sim, racing, monkeypatch):
        reported, sim.busy = [], 0
        monkeypatch.setattr(sys, "unraisablehook", lambda each: reported.append(each.exc_type))
        return reported

    @pytest.mark.parametrize("wait", ["stream", "device", "await"])
    @pytest.mark.parametrize("is_captured", [False, True])
    def test_the_next_wait_raises_a_callbacks_exception_once(
        self, dev, reported, wait, is_captured
    ):
        async def awaiting():
            await stream

        stream, other, graph = dev.create_stream(), dev.create_stream(), cudaffi.Graph(dev)
        graph.add(divmod, 1, 0)
        waits = {"stream": stream.synchronize, "device": dev.synchronize}
        wait = waits.get(wait, lambda: asyncio.run(awaiting()))
        for _ in range(3):
            graph.launch(stream=stream) if is_captured else stream.add_callback(divmod, 1, 0)
            other.synchronize()
            with pytest.raises(ZeroDivisionError):
                wait()
            wait()
        assert reported == [ZeroDivisionError] * 3


@pytest.fixture
def await_polls(monkeypatch, release_thread):
    """Returns in the middle of the release thread's nth next poll of a stream."""
    poll, polls = Timeline.poll, threading.Semaphore(0)

    def poll_slowly(timeline):
        if releases.is_own_thread():
            polls.release()
            time.sleep(0.02)
        poll(timeline)

    def await_polls(count):
        while polls.acquire(blocking=False):
            pass
        assert all(polls.acquire(timeout=20) for _ in range(count))

    monkeypatch.setattr(Timeline, "poll", poll_slowly)
    return await_polls


@pytest.mark.parametrize("is_raced", [False, True])
@pytest.mark.parametrize("wait", ["stream", "other stream", "event", "read", "device"])
def test_a_finished_launch_lets_go_of_an_export(sim, dev, kernel_of, wait, is_raced, request):
    """JAX refuses to donate an array while anyone holds its export."""

    class Immutable:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream=None, max_version=None):
            memory = np.zeros(8)
            self.export = weakref.ref(memory)
            return memory.__dlpack__()

    kernel, array, out = kernel_of("u64", "u64"), Immutable(), dev.zeros(1)
    stream, other = dev.create_stream(nonblocking=True), dev.create_stream(nonblocking=True)
    for turn in range(4):
        kernel(array, out, threads=1, stream=stream)
        if is_raced:
            request.getfixturevalue("await_polls")(turn)
        assert array.export() is not None
        {
            "stream": stream.synchronize,
            "other stream": lambda: [other.wait(stream), other.synchronize()],
            "event": lambda: stream.record().synchronize(),
            "read": out.to_host,
            "device": dev.synchronize,
        }[wait]()
        assert array.export() is None


ENDING = """
    import atexit, ctypes, os
    library = ctypes.CDLL(os.environ["CUDAFFI_DRIVER_PATH"])
    def variable(name):
        return ctypes.c_int.in_dll(library, name)
    atexit.register(lambda: print(variable("waits").value))
    trace, is_traced = (ctypes.c_char * (1 << 16)).in_dll(library, "trace"), False
    atexit.register(lambda: is_traced and os.write(2, trace.value))
    import cudaffi
    dev = cudaffi.Device(0)
    stream, x = dev.create_stream(nonblocking=True), dev.empty(8)
    variable("busy").value = 1
    x.fill(1, stream=stream)
"""
BESIDE_A_THREAD = """
import threading
threading.Thread(target=lambda: threading.Event().wait(), daemon=True).start()
trace.value = b""
is_traced = True
"""
FAULT = 'variable("failure").value = 700\n'


def end_with(lines):
    done = process.run("-c", textwrap.dedent(ENDING) + lines, check=False, timeout=60)
    return int(done.stdout), done.stderr


def test_a_normal_exit_waits_for_queued_work():
    assert end_with("") == (1, "")


def test_an_exit_beside_a_daemon_thread_waits_but_makes_and_frees_nothing():
    waits, calls = end_with(BESIDE_A_THREAD)
    assert waits == 1
    assert "cuEventSynchronize" in calls
    assert not re.search("Create|Destroy|Alloc|Free", calls)


@pytest.mark.parametrize("is_old_driver", [False, True])
def test_waiting_for_the_device_makes_no_event(sim, dev, monkeypatch, is_old_driver):
    """The driver makes and destroys none while other threads keep copying."""
    if is_old_driver:
        monkeypatch.setattr(cudaffi.driver, "available", lambda name: name != "cuCtxRecordEvent")
    stream, x = dev.create_stream(nonblocking=True), dev.empty(8)
    x.fill(1, stream=stream)
    sim.take_trace()
    dev.synchronize()
    calls = sim.take_trace()
    assert ("cuCtxSynchronize" if is_old_driver else "cuCtxRecordEvent") in calls
    assert not {"cuEventCreate", "cuEventDestroy"} & set(calls)


def test_an_exit_by_an_exception_does_not_wait():
    waits, message = end_with('variable("stuck").value = 1\nraise KeyError')
    assert (waits, message.splitlines()[-1]) == (0, "KeyError")


def test_a_fault_that_nobody_saw_is_reported_at_exit():
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in end_with(FAULT)[1]


def test_a_fault_that_was_raised_is_not_reported_again():
    assert end_with(FAULT + "try: stream.synchronize()\nexcept cudaffi.CudaError: pass")[1] == ""
