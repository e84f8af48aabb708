"""Conditions, nodes and a graph's handle, on the real driver."""

import gc
import os
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi import driver as cu

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore", "error::cudaffi.UsageWarning")]
conditions = pytest.mark.cudaffi("driver", ">=12.3")
SOURCE = """
extern "C" {
__global__ void add(int *x, int amount) { *x += amount; }
__global__ void below(const int *x, int limit, bool *flag) { *flag = *x < limit; }
__global__ void is_odd(const int *x, float *flag) { *flag = *x % 2 ? 0.5f : -0.0f; }
__global__ void late_add(const volatile int *from, int *to) {
    for (int i = 0; i < 30; i++) __nanosleep(1000000);
    *to += *from;
}
__global__ void lead(int *x, volatile int *has_started, int *saw_it) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (int i = 0; i < 200 && !*has_started; i++) __nanosleep(1000000);
    *saw_it = *has_started;
    *x = 7;
}
__global__ void trail(volatile int *x, volatile int *has_started) {
    *has_started = 1;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *x = *x * 2;
}
}
"""


@pytest.fixture(scope="module")
def dev():
    return cudaffi.Device(0)


@pytest.fixture(scope="module")
def k(arch):
    source = SOURCE if arch >= 90 else SOURCE.replace("asm volatile", "// ")
    code = cudaffi.Program(source).compile()
    names = "add", "below", "is_odd", "late_add", "lead", "trail"
    kernels = {name: code.kernel(name) for name in names}
    for kernel in kernels.values():
        kernel.attribute("num_regs")  # It loads the kernel, which would synchronise later.
    return SimpleNamespace(**kernels)


@pytest.fixture
def graph(dev):
    return cudaffi.Graph(dev)


@conditions
@pytest.mark.parametrize("limit", [0, 1, 10])
def test_nested_conditions(dev, k, graph, limit):
    turns, odd_turns, inner, total = (dev.zeros(1, "i4") for _ in range(4))
    goes_on, repeats, is_odd = dev.zeros((), bool), dev.zeros(1, bool), dev.zeros(1, "f4")
    for _ in range(2):
        with graph.capture() as stream:
            for counter in (turns, odd_turns, total):
                counter.fill(0, stream=stream)
            k.below(turns, limit, goes_on, threads=1, stream=stream)
            with graph.while_(goes_on, stream=stream) as body:
                k.is_odd(turns, is_odd, threads=1, stream=body)
                with graph.if_(is_odd) as branch:
                    k.add(odd_turns, 1, threads=1, stream=branch)
                inner.fill(0, stream=body)
                repeats.fill(True, stream=body)
                with graph.while_(repeats) as nested:
                    k.add(inner, 1, threads=1, stream=nested)
                    k.add(total, 1, threads=1, stream=nested)
                    k.below(inner, 3, repeats, threads=1, stream=nested)
                k.add(turns, 1, threads=1, stream=body)
                k.below(turns, limit, goes_on, threads=1, stream=body)
            k.add(total, 1000, threads=1, stream=stream)
        for _ in range(2):
            graph.launch(stream=dev.create_stream(nonblocking=True))
            found = turns.item(), odd_turns.item(), total.item()
            assert found == (limit, limit // 2, 1000 + 3 * limit)


@conditions
def test_a_loop_on_tensors_runs_on_their_stream_with_their_operators_captured(k, graph):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        x, flag = torch.zeros(1, dtype=torch.int32).cuda(), torch.ones(1, dtype=bool).cuda()
        x.mul_(2)
        with graph.capture(), graph.while_(flag) as body:
            k.add(x, 1, threads=1, stream=body)
            with torch.cuda.stream(torch.cuda.ExternalStream(int(body.handle))):
                x.mul_(2)
            k.below(x, 100, flag, threads=1, stream=body)
        for _ in range(3):
            torch.cuda._sleep(20_000_000)
            x.zero_(), flag.fill_(True)
            graph.launch()
            assert x.item() == 126


@conditions
@pytest.mark.parametrize("mistake", ["raises", "is ruined", "is empty"])
def test_a_body_that_fails_leaves_the_graph_as_it_was(dev, k, graph, mistake):
    x, flag = dev.zeros(1, "i4"), dev.zeros(1, bool)
    with graph.capture() as stream:
        k.add(x, 1, threads=1, stream=stream)

    def capture():
        with graph.capture(), graph.while_(flag) as body:
            if mistake != "is empty":
                k.add(x, 100, threads=1, stream=body)
                cu.cuStreamSynchronize(body) if mistake == "is ruined" else int("no number")

    with pytest.raises((ValueError, cudaffi.CudaError)):
        capture()
    graph.launch()
    assert x.item() == 1


@conditions
def test_spoiling_every_capture_from_inside_a_body_does_not_crash():
    code = """
        import cudaffi
        dev, graph = cudaffi.Device(0), cudaffi.Graph()
        x = dev.zeros(1, "i4")
        try:
            with graph.capture(), graph.while_(x), graph.if_(x) as body:
                x.fill(1, stream=body)
                cudaffi.driver.cuCtxSynchronize()
        except cudaffi.CudaError as error:
            print(error.code.name)
        with graph.capture() as stream:
            x.fill(7, stream=stream)
        graph.launch()
        dev.synchronize()
        print(x.item())
    """
    assert process.output(code).split() == ["CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "7"]


def test_conditions_say_which_version_they_need(dev, k, graph):
    if cu.available("cuGraphConditionalHandleCreate"):
        pytest.skip("this driver has them")
    flag = dev.zeros(1, "i4")
    with graph.capture() as stream:
        with pytest.raises(cudaffi.SymbolUnavailableError, match="12.3"):
            graph.if_(flag).__enter__()
        k.add(flag, 1, threads=1, stream=stream)


def test_each_kind_of_node_and_its_update(dev, k, graph):
    x, seen = dev.zeros((4, 4), "i4"), []
    source, out, child = dev.pinned(4, "i4"), dev.pinned((4, 4), "i4"), cudaffi.Graph(dev)
    source[:] = 1, 2, 3, 4
    child.add(k.add.configure(threads=1), x[3, 3], 100)
    fill = graph.add(x.fill, 5)
    graph.add(x[1].copy_from, source)
    copy = graph.add(x[2].copy_from, x[1])
    add = graph.add(k.add.configure(threads=1), x[0, 0], 1)
    graph.add(child)
    graph.add(x.to_host, out=out)
    call = graph.add(lambda word: seen.append((word, out.tolist())), "first")
    del child
    graph.launch()
    fill.update(0x01020304), copy.update(x[1, ::-1]), add.update(x[0, 1], -4)
    call.update("second")
    graph.launch()
    fill.update(0), copy.update(x[1])
    graph.launch()
    dev.synchronize()
    row, big = [1, 2, 3, 4], 0x01020304
    assert seen == [
        ("first", [[6, 5, 5, 5], row, row, [5, 5, 5, 105]]),
        ("second", [[big, big - 4, big, big], row, row[::-1], [big, big, big, big + 100]]),
        ("second", [[0, -4, 0, 0], row, row, [0, 0, 0, 100]]),
    ]


@pytest.mark.parametrize("package", ["cudaffi", "torch", "cupy"])
def test_queued_launches_keep_the_arguments_that_an_update_replaced(dev, k, graph, package):
    module, stream = pytest.importorskip(package), dev.create_stream(nonblocking=True)
    make = {
        "cudaffi": lambda n: dev.to_device([n], "i4"),
        "torch": lambda n: module.full((1,), n, dtype=module.int32, device="cuda"),
        "cupy": lambda n: module.full(1, n, "i4"),
    }[package]
    total = dev.zeros(1, "i4")
    node = graph.add(k.late_add.configure(threads=1), make(1), total)
    for n in (10, 100, 1000, 0):
        graph.launch(stream=stream)
        node.update(make(n), total)
        make(-1)  # It would take the memory that the launch has yet to read.
    assert total.item() == 1111


def test_queued_launches_keep_what_a_later_capture_replaced(dev, k, graph):
    """Only CUDA's own references keep the binding's callback, once its graph is destroyed."""
    total, stream, calls = dev.zeros(1, "i4"), dev.create_stream(nonblocking=True), []
    for n in (1, 10, 100, 1000):
        source = dev.to_device([n], "i4")
        with graph.capture() as captured:
            for _ in range(5):  # They outlast a sweep of the dead graphs' callbacks.
                k.late_add(source, total, threads=1)
            cu.cuLaunchHostFunc(captured, calls.append, n)
        graph.launch(stream=stream)
    stream.synchronize()
    assert (total.item(), calls) == (5555, [1, 10, 100, 1000])


def test_a_nodes_arguments_are_checked_as_a_launchs(dev, k, graph):
    with pytest.raises(TypeError, match="argument 1 of add is an array of float32"):
        graph.add(k.add.configure(threads=1), dev.zeros(1, "f4"), 1)
    node = graph.add(k.add.configure(threads=1), x := dev.zeros(1, "i4"), 1)
    with pytest.raises(OverflowError, match="argument 2 of add"):
        node.update(x, 3_000_000_000)
    graph.launch()
    assert x.item() == 1


@pytest.mark.parametrize(
    "way",
    [
        "launched",
        pytest.param("captured", marks=conditions),
        pytest.param("added", marks=conditions),
    ],
)
@pytest.mark.parametrize("dependent", [False, True])
def test_a_dependent_kernel_starts_before_the_one_ahead_ends(dev, k, graph, arch, way, dependent):
    if arch < 90:
        pytest.skip("needs compute capability 9.0")
    x, has_started, saw_it = (dev.zeros(1, "i4") for _ in range(3))
    stream, options = dev.create_stream(), {"threads": 1, "dependent": dependent, "priority": -1}

    def both(on):
        k.lead(x, has_started, saw_it, threads=1, stream=on)
        k.trail(x, has_started, stream=on, **options)

    if way == "captured":
        with graph.capture() as captured:
            both(captured)
    elif way == "added":
        graph.add(k.lead.configure(threads=1), x, has_started, saw_it)
        graph.add(k.trail.configure(**options), x, has_started)
    # The driver holds up launches while it frees what earlier tests have left.
    gc.collect()
    dev.synchronize()
    for _ in range(3):
        has_started.fill(0, stream=stream)
        both(stream) if way == "launched" else graph.launch(stream=stream)
        assert (x.item(), saw_it.item()) == (14, dependent)


def test_a_priority_reaches_the_node(dev, k, graph):
    x = dev.zeros(1, "i4")
    with graph.capture() as stream:
        for priority in (-1, -2):
            k.add(x, 1, threads=1, stream=stream, priority=priority)
    graph.add(k.add.configure(threads=1, priority=-3), x, 1)
    graph.launch()
    priorities = [
        cu.cuGraphKernelNodeGetAttribute(node, 8).priority for node in cu.cuGraphGetNodes(graph)
    ]
    assert (sorted(priorities), x.item()) == ([-3, -2, -1], 3)


def test_a_handle_stays_valid_and_its_nodes_are_launched(dev, k, graph):
    x, calls, first = dev.zeros(1, "i4"), [], graph.handle
    with graph.capture() as stream:
        k.add(x, 1, threads=1, stream=stream)
    assert cu.cuGraphGetNodes(first) == []
    handle = graph.handle
    graph.launch(), graph.launch()
    cu.cuGraphAddHostNode(handle, [], cu.CUDA_HOST_NODE_PARAMS(calls.append, "added"))
    graph.launch()
    dev.synchronize()
    assert (x.item(), calls) == (3, ["added"])


def test_a_callbacks_arguments_go_with_the_graph(dev, graph):
    thing = np.zeros(1)
    with graph.capture() as stream:
        stream.add_callback(id, thing)
    thing = weakref.ref(thing)
    graph.launch()
    graph.close()
    dev.synchronize()
    assert thing() is None


@pytest.mark.parametrize("capturer", ["cudaffi", "torch", "cupy"])
def test_dropping_them_at_once_during_anyones_capture(dev, k, capturer):
    module, x = pytest.importorskip(capturer), dev.zeros(1, "i4")
    if capturer == "torch":
        module.cuda.Stream()  # Its first waits for the GPU with the GIL held.
    stream, flag = dev.create_stream(nonblocking=True), dev.to_device([True])
    nodes, loop, pool = cudaffi.Graph(dev), cudaffi.Graph(dev), dev.create_pool(ipc=True)
    nodes.add(k.late_add.configure(threads=1), dev.to_device([5], "i4"), x)
    nodes.add(id, 1)
    doomed = [nodes, loop, pool, pool.allocate(8), cudaffi.Texture(np.ones((8, 8), "f4"))]
    nodes.launch(stream=stream)
    if cu.available("cuGraphConditionalHandleCreate"):
        doomed.append(cudaffi.TensorMap(dev.zeros((8, 8), "f4"), (8, 8)))
        with loop.capture(), loop.if_(flag) as body:
            k.add(x, 0, threads=1, stream=body)
        loop.launch(stream=stream)
    del nodes, loop, pool, flag
    y = dev.zeros(1, "i4")

    def captured(on):
        k.add(y, 1, threads=1, stream=on)
        doomed.clear()
        gc.collect()
        stream.synchronize() if capturer == "cudaffi" else None
        dev.empty(4)
        k.add(y, 1, threads=1, stream=on)

    if capturer == "cudaffi":
        with (graph := cudaffi.Graph(dev)).capture() as on:
            captured(on)
        graph.launch()
    elif capturer == "torch":
        with module.cuda.graph(graph := module.cuda.CUDAGraph()):
            captured(module.cuda.current_stream())
        graph.replay()
    else:
        (on := module.cuda.Stream(non_blocking=True)).begin_capture(
            module.cuda.runtime.streamCaptureModeGlobal
        )
        captured(on)
        (graph := on.end_capture()).launch(on)
    assert (x.item(), y.item()) == (5, 2)


@pytest.mark.slow
def test_ten_thousand_graphs_with_callbacks_leave_memory_flat():
    code = """
        import ctypes, gc, time, cudaffi
        from cudaffi import driver as cu

        dev, calls = cudaffi.Device(0), [0]
        def count(ballast):
            calls[0] += 1
        def resident_after(graphs):
            for turn in range(graphs):
                graph, ballast = cudaffi.Graph(dev), b"x" * (10_000 + turn % 2)
                if turn % 3 == 0:
                    with graph.capture() as stream:
                        stream.add_callback(count, ballast)
                elif turn % 3 == 1:
                    graph.add(count, ballast)
                else:
                    cu.cuGraphAddHostNode(graph, [], cu.CUDA_HOST_NODE_PARAMS(count, ballast))
                graph.launch()
            dev.synchronize(), time.sleep(0.5), gc.collect(), ctypes.CDLL(None).malloc_trim(0)
            return int(open("/proc/self/statm").read().split()[1])
        before = resident_after(2000)
        print(resident_after(10_000) - before, calls[0])
    """
    pages, calls = map(int, process.output(code).split())
    grown = pages * os.sysconf("SC_PAGESIZE")
    print(f"{grown:+} bytes")
    # The callbacks' arguments alone are 100 MB.
    assert (calls, grown < 3 << 20) == (12_000, True), grown
