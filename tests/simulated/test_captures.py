"""Captures, ours and other packages'. The `sim` fixture fails a test that invalidates one."""

import gc
import sysconfig
import threading
import weakref
from functools import partial

import numpy as np
import pytest
from support.leaks import enters_python

import cudaffi
from cudaffi import driver as cu
from cudaffi.core import releases
from cudaffi.core.shared import EAGER_EVENTS

pytestmark = pytest.mark.usefixtures("racing")
ONE = {"grid": 1, "block": 1}
needs_the_gil = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="without the GIL a finaliser runs on the thread that made its object; see limits.md",
)


@pytest.fixture
def kernel(kernel_of):
    kernel = partial(kernel_of("u64", "u64"), **ONE)
    kernel(None, None)
    return kernel


@pytest.fixture(params=["ours", "theirs", "theirs, blocking"])
def capture(request, dev, package, their_stream):
    """A context manager that gives the capturing stream."""

    class Theirs:
        def __enter__(self):
            self.block = package.graph(stream := their_stream("blocking" not in request.param))
            self.outcome = self.block.__enter__()
            return cudaffi.asstream(stream)

        def __exit__(self, *error):
            self.block.__exit__(*error)
            cu.cuGraphExecDestroy(self.outcome[0])

    return cudaffi.Graph(dev).capture() if request.param == "ours" else Theirs()


def test_another_packages_graph_keeps_our_arrays_and_kernels_alive(
    sim, dev, kernel_of, package, mode, their_stream
):
    stream = their_stream()
    with package.stream(stream):
        theirs = package.empty()
    before = sim.settle()
    with package.graph(stream) as outcome:
        kernel = kernel_of("u64", "u64")
        for _ in range(3):
            kernel(theirs, dev.empty(8), **ONE)
        assert enters_python(partial(kernel, theirs, dev.empty(8), **ONE)) == (mode == "abi")
        del kernel
    assert sim.settle() == before + 6  # Four arrays, the module and the executable.
    cu.cuGraphLaunch(outcome[0], stream)
    cu.cuGraphExecDestroy(outcome[0])
    assert sim.settle() == before


def test_we_do_not_keep_another_packages_arrays_for_its_graph(kernel, package, their_stream):
    arrays = [package.empty() for _ in range(3)]
    alive = [weakref.ref(each.data.mem) for each in arrays]
    with package.graph(their_stream()) as outcome:
        while arrays:
            kernel(arrays.pop(), None)
    assert [each() for each in alive] == [None] * 3
    cu.cuGraphExecDestroy(outcome[0])


def test_our_graph_keeps_another_packages_arrays_and_follows_its_stream(
    dev, kernel, package, their_stream
):
    graph, arrays = cudaffi.Graph(dev), [package.empty() for _ in range(2)]
    with graph.capture() as stream:
        for array in arrays:
            kernel(array, None, stream=stream)
    alive, array = weakref.ref(arrays.pop().data.mem), None
    dev.synchronize()
    with package.stream(their_stream()):
        for _ in range(3):
            arrays[0].touch()
            graph.launch()
    assert alive() is not None


def test_an_export_in_our_capture_comes_after_earlier_work(dev, kernel, package):
    x, graph, other = dev.empty(8), cudaffi.Graph(dev), dev.create_stream(nonblocking=True)
    kernel(x, None, stream=other)
    with graph.capture() as stream, package.stream(stream.handle):
        package.from_dlpack(x).touch()
    del x
    dev.memory_info()
    graph.launch()


def test_creating_and_dropping_objects_leaves_a_capture_valid(dev, kernel, capture, release_thread):
    other = dev.create_stream(nonblocking=True)
    cycle = [dev.zeros(8), dev.create_pool().allocate(8), dev.allocate_growable(8)]
    cycle += [dev.create_stream(), dev.split([8])[0].create_stream(), cudaffi.Graph(), cycle]
    shared = dev.zeros(8)
    shared.__dlpack__()
    with capture as stream:
        kernel(dev.empty(8), None, stream=stream)
        del cycle
        gc.collect()
        event = other.record()
        event.is_done(), event.synchronize(), other.is_done(), other.synchronize()
        dev.create_pool().allocate(8, stream=other), dev.memory_info(), dev.synchronize()
        shared.to_host(stream=other)


class Unpooled:
    """Another package's array, whose finaliser frees its memory."""

    def __init__(self, freed):
        self.pointer, self.freed = cu.cuMemAlloc(8), freed
        layout = {"version": 3, "shape": (8,), "typestr": "|u1"}
        self.__cuda_array_interface__ = layout | {"data": (int(self.pointer), False)}

    def __del__(self):
        cu.cuMemFree(self.pointer)
        self.freed.set()


@pytest.mark.parametrize(
    "releaser", [pytest.param("the release thread", marks=needs_the_gil), "synchronize"]
)
@pytest.mark.parametrize("holder", ["an array", "a launch", "their graph"])
def test_the_finaliser_of_what_we_held_spoils_no_capture(
    sim, dev, kernel, torch, their_stream, holder, releaser, request
):
    freed = threading.Event()
    theirs = cudaffi.asarray(Unpooled(freed)) if holder == "an array" else Unpooled(freed)
    if holder == "their graph":
        with torch.graph(their_stream()) as outcome:
            kernel(theirs, None)
        cu.cuGraphExecDestroy(outcome[0])
    else:
        kernel(theirs, None, stream=dev.create_stream(nonblocking=True))
    del theirs
    assert not freed.is_set()
    with torch.graph(their_stream()) as outcome:
        if releaser == "synchronize":
            dev.synchronize()
        else:
            sim.busy = 0
            request.getfixturevalue("release_thread")
        assert freed.wait(10)
    cu.cuGraphExecDestroy(outcome[0])


def test_a_streams_wait_lets_go_without_spoiling_a_capture(dev, kernel, torch, their_stream):
    freed, stream = threading.Event(), dev.create_stream(nonblocking=True)
    kernel(Unpooled(freed), None, stream=stream)
    assert not freed.is_set()
    with torch.graph(their_stream()) as outcome:
        stream.synchronize()
        assert freed.is_set()
    cu.cuGraphExecDestroy(outcome[0])


@needs_the_gil
def test_garbage_that_the_release_thread_collects_spoils_no_capture(
    torch, their_stream, release_thread
):
    garbage = [Unpooled(freed := threading.Event())]
    with torch.graph(their_stream()) as outcome:
        releases.watch(garbage.clear)
        assert freed.wait(10)
    cu.cuGraphExecDestroy(outcome[0])


def test_work_in_a_spoilt_capture_says_so(sim, dev, kernel, torch, their_stream):
    with torch.stream(stream := their_stream()):
        cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
        kernel(None, None)
        with pytest.raises(cudaffi.CudaError):
            cu.cuCtxSynchronize()
        for work in (partial(kernel, None, None), partial(dev.empty, 8)):
            with pytest.raises(cudaffi.CudaError, match="CAPTURE_INVALIDATED"):
                work()
        with pytest.raises(cudaffi.CudaError):
            cu.cuStreamEndCapture(stream)
    assert sim.take_faults()


def test_another_thread_goes_on_during_a_capture(dev, kernel, package, their_stream):
    results = []

    def work():
        x = dev.to_device(np.ones(8))
        package.from_dlpack(x)
        results.append(x.to_host().sum())
        dev.create_stream().synchronize()

    stream = their_stream()
    cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_GLOBAL)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    cu.cuGraphDestroy(cu.cuStreamEndCapture(stream))
    assert results == [8]


REFUSED = {
    "upload": lambda f, s: f.x.copy_from(np.ones(8), stream=s),
    "download": lambda f, s: f.x.to_host(stream=s),
    "pool": lambda f, s: f.pool.allocate(8, stream=s),
    "prefetch": lambda f, s: f.managed.prefetch("host", stream=s),
    "graph": lambda f, s: f.graph.launch(stream=s),
    "synchronize": lambda f, s: s.synchronize(),
    "is_done": lambda f, s: s.is_done(),
    "event.synchronize": lambda f, s: s.record().synchronize(),
    "event.is_done": lambda f, s: s.record().is_done(),
    "wait for a stream": lambda f, s: s.wait(f.other),
    "wait for an event": lambda f, s: s.wait(f.event),
    "the default stream joins": lambda f, s: cudaffi.asstream(None).wait(s),
    "threads": lambda f, s: f.kernel(None, None, block=4096, stream=s),
    "blocks": lambda f, s: f.kernel(None, None, grid=(1, 1 << 16), stream=s),
    "shared": lambda f, s: f.kernel(None, None, shared=1 << 20, stream=s),
    "cluster": lambda f, s: f.kernel(None, None, grid=32, cluster=32, stream=s),
    "cooperative": lambda f, s: f.kernel(None, None, grid=999, cooperative=True, stream=s),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_captured_is_refused_and_the_capture_stays_valid(dev, kernel, capture, name):
    class Fixtures:
        x, pool, managed = dev.zeros(8), dev.create_pool(), dev.allocate(8, "managed")
        graph, other = cudaffi.Graph(dev), dev.create_stream(nonblocking=True)
        event = other.record()

    Fixtures.kernel = kernel
    with Fixtures.graph.capture() as stream:
        kernel(None, None, stream=stream)
    with capture as stream:
        kernel(None, None, stream=stream)
        with pytest.raises(ValueError, match="captur|can have at most"):
            REFUSED[name](Fixtures, stream)


def test_the_default_stream_is_refused_during_a_blocking_capture(dev, kernel, cupy, their_stream):
    x = dev.zeros(8)
    with cupy.graph(their_stream(nonblocking=False)) as outcome:
        for use in (x.to_host, partial(kernel, x, None), partial(dev.zeros, 8)):
            with pytest.raises(ValueError, match="default stream cannot be used"):
                use(stream=0)
        assert x.__cuda_array_interface__["stream"] is None
    cu.cuGraphExecDestroy(outcome[0])


def test_earlier_work_can_be_read_after_its_stream_joins_our_capture(dev, kernel):
    x, side, graph = dev.empty(8), dev.create_stream(nonblocking=True), cudaffi.Graph(dev)
    kernel(x, None, stream=side)
    with graph.capture() as stream:
        side.wait(stream)
        kernel(None, None, stream=side)
        x.to_host()
        stream.wait(side)


def test_reading_earlier_work_is_refused_once_another_package_captures_its_stream(
    dev, kernel, package
):
    x, side = dev.empty(8), dev.create_stream(nonblocking=True)
    kernel(x, None, stream=side)
    with package.graph(side.handle) as outcome, pytest.raises(ValueError, match="synchronize"):
        x.to_host()
    cu.cuGraphExecDestroy(outcome[0])


def test_work_for_a_stream_outside_the_capture_is_refused(sim, dev, kernel, capture):
    other, graph = dev.create_stream(nonblocking=True), cudaffi.Graph(dev)
    with graph.capture():
        kernel(None, None)
    with capture:
        kernel(None, None)
        before = sim.launches
        for work in (partial(kernel, None, None), graph.launch) * 2:
            with pytest.raises(ValueError, match="outside the graph .* give it the capturing"):
                work(stream=other)
        with pytest.raises(ValueError, match="this callback goes to a stream outside"):
            other.add_callback(int)
        assert sim.launches == before


def test_transfers_beside_a_capture_run_at_once_unless_it_has_used_their_memory(
    dev, kernel, capture
):
    other, x = dev.create_stream(nonblocking=True), dev.zeros(8)
    with capture:
        kernel(x[:4], None)
        for _ in range(3):
            fresh = dev.to_device(np.arange(4.0))
            x[4:].copy_from(fresh, stream=other)
            assert x[4:].to_host().tolist() == [0, 1, 2, 3]
            x[4:].fill(0, stream=other)
            for early in (x.to_host, partial(x.fill, 0, stream=other), x[3].item):
                with pytest.raises(ValueError, match="ahead of the captured work"):
                    early()


def test_another_threads_launch_is_not_captured(sim, dev, kernel):
    graph, x = cudaffi.Graph(dev), dev.zeros(1)
    with graph.capture():
        kernel(None, None)
        thread = threading.Thread(target=lambda: [x.fill(7), kernel(None, None)])
        thread.start()
        thread.join()
    assert (x.item(), len(cu.cuGraphGetNodes(graph.handle))) == (7, 1)


WITHOUT_A_STREAM = {
    "fill": lambda x, y, host: x.fill(1),
    "a strided fill": lambda x, y, host: x[::-1].fill(1),
    "copy": lambda x, y, host: x.copy_from(y.copy()),
    "copy_from": lambda x, y, host: x.copy_from(y),
    "buffers": lambda x, y, host: y.buffer.copy_to(x.buffer),
    "assignment": lambda x, y, host: x.__setitem__(..., y),
    "assignment of a number": lambda x, y, host: x.__setitem__(..., 1),
    "no wait": lambda x, y, host: x.copy_from(host, wait=False),
}


@pytest.mark.parametrize("whose", ["ours", "theirs"])
@pytest.mark.parametrize("name", WITHOUT_A_STREAM)
def test_work_without_a_stream_is_captured(dev, torch, their_stream, name, whose):
    x, y, host = dev.zeros(8), dev.to_device(np.ones(8)), dev.pinned(8)
    host[:], graph = 1, cudaffi.Graph(dev)
    WITHOUT_A_STREAM[name](x, y, host)
    x.fill(0)
    with graph.capture() if whose == "ours" else torch.graph(their_stream()) as outcome:
        WITHOUT_A_STREAM[name](x, y, host)
    for _ in range(2):
        assert not x.to_host().any()
        graph.launch() if whose == "ours" else cu.cuGraphLaunch(outcome[0], 0)
        assert x.to_host().all()
        x.fill(0)
    if whose == "theirs":
        cu.cuGraphExecDestroy(outcome[0])


def test_work_without_a_stream_goes_into_the_innermost_body(sim, dev, kernel):
    graph, flag = cudaffi.Graph(dev), dev.zeros(1, "i4")
    with graph.capture() as outer:
        for _ in range(3):
            with graph.while_(flag) as body:
                kernel(flag, None)
                assert sim.launch_stream == int(body.handle)
            kernel(flag, None)
            assert sim.launch_stream == int(outer.handle)


def test_a_graph_keeps_the_memory_that_a_tensor_had(dev, kernel, package):
    graph, parameter = cudaffi.Graph(dev), package.empty()
    with graph.capture():
        kernel(parameter, None)
    address = parameter.data.ptr
    parameter.take_memory_of(package.empty())
    dev.synchronize()
    assert address not in [each.data.ptr for each in [package.empty() for _ in range(3)]]


def test_branches_of_a_capture_are_ordered_by_their_memory(dev, mix):
    graph, side = cudaffi.Graph(dev), dev.create_stream(nonblocking=True)
    x, y, z = (dev.zeros(8, "u1") for _ in range(3))
    for edges, last in ((0, z), (1, x)):
        with graph.capture() as stream:
            side.wait(stream)
            mix(x, y)
            mix(last, y, stream=side)
            stream.wait(side)
        graph.launch()
        assert len(cu.cuGraphGetEdges(graph.handle)[0]) == edges


def test_capturing_again_makes_no_stream_and_no_event(sim, dev, kernel):
    graph, x, y = cudaffi.Graph(dev), dev.empty(8), dev.empty(8)
    for _ in range(EAGER_EVENTS + 2):
        sim.take_trace()
        x, y = y, x
        with graph.capture():
            kernel(x, y)
        graph.launch()
    calls = sim.take_trace()
    assert not [call for call in calls if "Event" in call or "Create" in call]
    assert calls.count("cuGraphExecUpdate") == calls.count("cuGraphDestroy") == 1


def test_a_stream_that_outlives_its_capture_is_not_captured_again(sim, dev, kernel):
    graph, x = cudaffi.Graph(dev), dev.zeros(8)
    with graph.capture() as first:
        kernel(None, None)
        kept = cudaffi.asstream(first)
    with graph.capture() as second:
        kernel(None, None)
        x.fill(1, stream=kept)
        assert second.handle != kept.handle
        with pytest.raises(ValueError, match="closed"):
            kernel(None, None, stream=first)
    assert x.to_host().all()


def test_work_on_an_earlier_captures_stream_can_be_awaited_during_the_next(dev, kernel):
    graph, x = cudaffi.Graph(dev), dev.zeros(8)
    with graph.capture() as stream:
        kernel(None, None)
        kept = cudaffi.asstream(stream)
    x.fill(1, stream=kept)
    kept.close()
    with graph.capture():
        kernel(None, None)
        assert x.to_host().all()


def test_captures_that_are_open_at_once_have_their_own_streams(dev, kernel):
    outer, inner = cudaffi.Graph(dev), cudaffi.Graph(dev)
    with outer.capture() as stream:
        stream.close()
        with inner.capture():
            kernel(None, None)
        kernel(None, None), kernel(None, None)
    assert [len(cu.cuGraphGetNodes(each)) for each in (outer, inner)] == [2, 1]


def test_queued_launches_keep_their_arrays_when_the_graph_is_captured_again(
    sim, dev, kernel, package
):
    graph, theirs, stream = cudaffi.Graph(dev), package.empty(), dev.create_stream(nonblocking=True)
    with graph.capture():
        kernel(theirs, dev.empty(8))
    graph.launch(stream=stream)
    alive, theirs = weakref.ref(theirs.data.mem), None
    with graph.capture():
        kernel(None, None)
    dev.zeros(8)  # It would race with the launch, if it took the dropped array's memory at once.
    assert alive() is not None
    sim.settle()
    assert alive() is None
