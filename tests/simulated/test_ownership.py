import copy
import pickle
import threading
import weakref

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi import driver as cu
from cudaffi.core.memory import growable

MAKERS = {
    "stream": lambda dev: dev.create_stream(),
    "event": lambda dev: dev.create_event(),
    "buffer": lambda dev: dev.allocate(8),
    "pinned": lambda dev: dev.allocate(8, "pinned"),
    "managed": lambda dev: dev.allocate(8, "managed"),
    "growable": lambda dev: dev.allocate_growable(8),
    "pool": lambda dev: dev.create_pool(),
    "array": lambda dev: dev.zeros(8),
    "graph": lambda dev: cudaffi.Graph(dev),
    "partition": lambda dev: dev.split([8])[0],
    "code": lambda dev: cudaffi.ObjectCode(b".version 8.0"),
}


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def held_by_no_thread(make):
    """Makes an object on a thread that ends: without the GIL, a living maker would free it."""
    holder = []
    in_thread(lambda: holder.append(make()))
    return holder


@pytest.mark.parametrize("kind", MAKERS)
def test_every_owner_closes_the_same_way(sim, dev, kind):
    before = sim.alive
    with MAKERS[kind](dev) as owner:
        assert owner.handle
        assert sim.alive > before
    assert sim.settle() == before
    owner.close()
    for use in (lambda: owner.handle, owner.__enter__):
        with pytest.raises(ValueError, match="is closed"):
            use()
    assert type(owner).__name__ in repr(owner)


@pytest.mark.parametrize("kind", sorted(MAKERS.keys() - {"code"}))
@pytest.mark.parametrize("current", [None, 0])
def test_the_last_reference_may_be_dropped_on_any_thread(sim, kind, current):
    before = sim.alive
    holder, contexts = held_by_no_thread(lambda: MAKERS[kind](cudaffi.Device(1))), []

    def let_go():
        if current is not None:
            cudaffi.Device(current).make_current()
        holder.clear()
        cudaffi.Device(1).trim()
        contexts.append(cu.cuCtxGetDevice())

    in_thread(let_go)
    assert sim.alive == before
    assert contexts == [1 if current is None else current]


def test_children_keep_their_parents_alive(sim, dev, kernel_of):
    with dev.create_pool() as pool, dev.create_stream() as stream:
        buffer = pool.allocate(16, stream=stream)
    with buffer:
        array = cudaffi.DeviceArray(buffer, 2, np.float64)
    with dev.split([8])[0] as partition:
        green = partition.create_stream()
    sim.take_trace()
    array.copy_from([1.0, 2.0], stream=green)
    assert array.to_host().tolist() == [1, 2]
    array.close()
    sim.settle()
    trace = sim.take_trace()
    assert trace.index("cuMemFreeAsync") < trace.index("cuMemPoolDestroy")


def test_a_host_view_keeps_pinned_memory(sim, dev):
    before = sim.alive
    with dev.allocate(4, "pinned") as buffer:
        buffer.fill(7)
        view = buffer.host_view()
    assert (bytes(view), sim.alive) == (b"\7" * 4, before + 1)
    with pytest.raises(ValueError, match="needs pinned or managed memory"):
        dev.allocate(4).host_view()


def test_a_pool_buffer_is_reused_after_every_stream_that_used_it(sim, dev, kernel_of, racing):
    kernel, pool = kernel_of("u64"), dev.create_pool()
    home, *others = streams = [dev.create_stream(nonblocking=True) for _ in range(4)]
    buffer = pool.allocate(8, stream=home)
    for earlier, stream in zip(streams, others, strict=False):
        stream.wait(earlier)
        kernel(buffer, grid=1, block=1, stream=stream)
    buffer.close()
    waits = sim.own_waits
    assert "cuMemFreeAsync" not in sim.take_trace()
    pool.allocate(8, stream=home)
    assert (sim.free_stream, sim.own_waits) == (home.handle, waits)


def test_memory_does_not_hold_on_to_the_streams_that_used_it(sim, dev, kernel_of):
    kernel, array = kernel_of("u64"), dev.empty(1)
    kernel(array, grid=1, block=1)
    before = sim.alive
    for _ in range(200):
        with dev.create_stream() as stream:
            kernel(array, grid=1, block=1, stream=stream)
    assert sim.alive == before
    assert len(array._history.accesses) <= 2


def test_a_graph_keeps_a_temporary_argument(sim, dev, kernel_of):
    kernel, graph = kernel_of("u64"), cudaffi.Graph(dev)
    with graph.capture() as stream:
        kernel(temporary := dev.empty(8), grid=1, block=1, stream=stream)
    kept = [
        weakref.ref(temporary._live()),
        weakref.ref(kernel._source.function(dev._context).module),
    ]
    del kernel, temporary
    sim.settle()
    graph.launch()
    assert all(each() is not None for each in kept)
    graph.close()
    assert all(each() is None for each in kept)


def test_a_captured_callback_lives_as_long_as_its_graph(dev):
    def graph_with_a_callback():
        graph, argument = cudaffi.Graph(dev), threading.Event()
        with graph.capture() as stream:
            stream.add_callback(print, argument)
        return graph, weakref.ref(argument)

    graph, argument = graph_with_a_callback()
    graph_with_a_callback()  # A new callback releases those of destroyed graphs.
    assert argument() is not None
    graph.close()
    graph_with_a_callback()
    assert argument() is None


def test_a_failed_capture_leaves_the_graph_as_it_was(sim, dev):
    graph, buffer = cudaffi.Graph(dev), dev.allocate(8)
    with pytest.raises(ValueError, match="is empty"):
        graph.launch()
    with graph.capture() as stream:
        buffer.fill(1, stream=stream)
    handle = graph.handle
    with pytest.raises(ValueError, match="cannot be captured"), graph.capture() as stream:
        buffer.copy_from(bytes(8), stream=stream)
    with pytest.raises(ValueError, match="nothing was captured"), graph.capture():
        buffer.fill(1, stream=0)
    assert graph.handle == handle
    graph.launch()


def test_two_threads_never_destroy_a_graph_and_its_executable_at_once(sim, dev):
    buffer, stream = dev.allocate(8), dev.create_stream()

    def captured_graph():
        graph = cudaffi.Graph(dev)
        with graph.capture() as captured:
            buffer.fill(0, stream=captured)
        return graph

    stream.add_callback(held_by_no_thread(captured_graph)[0].close)  # This defers both releases.
    first, second = (threading.Thread(target=stream.synchronize) for _ in range(2))
    sim.stall = True
    first.start()
    while first.is_alive() and not sim.stalled:
        first.join(0.001)
    second.start()
    second.join(0.2)
    overlapped, sim.stall = sim.stalled, False
    first.join()
    second.join()
    assert (overlapped, sim.misuses) == (True, 0)


def test_what_a_callback_drops_is_freed_later(sim, dev):
    stream, before = dev.create_stream(), sim.alive
    holder = held_by_no_thread(lambda: dev.allocate(8))
    stream.add_callback(holder.clear)
    assert (holder, sim.alive) == ([], before + 1)
    assert sim.settle() == before
    holder += [dev.allocate(8), dev.create_event()]
    cu.cuLaunchHostFunc(None, lambda _: [thing.close() for thing in holder], None)
    assert sim.settle() == before


@pytest.mark.linux
def test_exit_and_fork_with_live_objects_are_silent(sim):
    code = """if True:
        import os, cudaffi
        dev = cudaffi.Device(0)
        things = [dev.zeros(8), dev.create_stream(), dev.create_pool().allocate(8)]
        things += [things, dev.allocate_growable(8), dev.zeros(8).__dlpack__()]
        if os.fork():
            os.wait()
    """
    done = process.run("-W", "ignore::DeprecationWarning", "-c", code)
    assert (done.stdout, done.stderr) == ("", "")


OPERATIONS = {
    **{
        kind: (lambda dev, kernel, make=make: make(dev))
        for kind, make in MAKERS.items()
        if kind != "code"
    },
    "round trip": lambda dev, kernel: dev.to_device(
        np.ones(9), stream=dev.create_stream()
    ).to_host(),
    "pool buffer": lambda dev, kernel: dev.create_pool().allocate(8, stream=dev.create_stream()),
    "partitions": lambda dev, kernel: [part.create_stream() for part in dev.split([8, None])],
    "waiting": lambda dev, kernel: [
        stream := dev.create_stream(),
        stream.wait(dev.create_stream()),
        stream.record(),
    ],
    "launch": lambda dev, kernel: pickle.loads(pickle.dumps(kernel))(dev.empty(1), grid=1, block=1),
    "capture": lambda dev, kernel: capture_twice(dev, kernel),
}


def capture_twice(dev, kernel):
    graph = cudaffi.Graph(dev)
    for _ in range(2):
        with graph.capture() as stream:
            kernel(dev.empty(1), grid=1, block=1, stream=stream)
        graph.launch()
    return graph


@pytest.mark.parametrize("name", OPERATIONS)
def test_whichever_step_fails_nothing_leaks_and_the_rest_still_works(sim, dev, kernel_of, name):
    kernel, existing = kernel_of("u64"), dev.to_device([1, 2, 3])
    kernel(existing, grid=1, block=1)
    before = sim.settle()
    for step in range(1, 100):
        sim.fail_in = step
        try:
            kept = OPERATIONS[name](dev, kernel)
        except cudaffi.OutOfMemoryError:
            pass
        reached, sim.fail_in, kept = sim.fail_in == 0, 0, None
        assert (sim.settle(), existing.to_host().tolist(), kept) == (before, [1, 2, 3], None), step
        if not reached:
            break
    assert 1 < step < 99


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_grow_that_fails_half_way_leaves_the_old_range(sim, dev, step, monkeypatch):
    monkeypatch.setattr(growable, "allocating", lambda _context, _nbytes, once: once())
    buffer = dev.allocate_growable(4)
    buffer.copy_from(b"kept")
    before, sim.fail_in = sim.alive, step
    with pytest.raises(cudaffi.OutOfMemoryError):
        buffer.grow(1 << 20)
    assert (sim.alive, buffer.nbytes) == (before, 4)
    buffer.grow(1 << 19)
    content = bytearray(1 << 19)
    buffer.copy_to(content)
    assert content[:4] == b"kept"


def test_discovered_sm_counts_are_aligned_on_a_13_4_driver(dev):
    assert [part.sm_count for part in dev.split([None])] == [144]
    assert [part.sm_count for part in dev.split([10, None])] == [16, 128]
    assert [part.sm_count for part in dev.split([9, None], aligned=False)] == [10, 138]
    for impossible in ([149], [145], [144, None], [None, 8], []):
        with pytest.raises(ValueError, match="cannot be split|only the last"):
            dev.split(impossible)


def test_a_device_reports_its_facts_and_refuses_wrong_ordinals_and_attributes(dev):
    assert cudaffi.is_available()
    assert (cudaffi.Device.count(), dev.name, dev.arch) == (2, "Simulator", "sm_90")
    assert pickle.loads(pickle.dumps(cudaffi.Device(1))) is cudaffi.Device(1)
    assert dev.memory_info() == (1 << 29, 1 << 29, 1 << 30)
    with pytest.raises(ValueError, match="no device 2"):
        cudaffi.Device(2)
    with pytest.raises(ValueError, match="did you mean multiprocessor_count"):
        dev.attribute("multiprocesor_count")


@pytest.mark.parametrize("variable", ["CUDAFFI_DRIVER_PATH", "CUDAFFI_MODE"])
def test_is_available_never_raises(variable):
    assert (
        process.output("import cudaffi; print(cudaffi.is_available())", **{variable: "wrong"})
        == "False"
    )


def test_parents_outlive_their_children_in_a_garbage_cycle(sim, dev):
    cycle = [dev.create_pool().allocate(8, stream=dev.create_stream())]
    cycle += [dev.split([8])[0].create_stream(), cycle]
    del cycle
    sim.take_trace()
    sim.settle()
    trace = sim.take_trace()
    assert trace.index("cuMemFreeAsync") < trace.index("cuMemPoolDestroy")
    assert trace.index("cuStreamDestroy") < trace.index("cuGreenCtxDestroy")


def test_a_new_thread_is_not_taken_for_a_callback_thread_that_ended(sim, dev):
    dev.create_stream().add_callback(int)
    before, holder = sim.settle(), held_by_no_thread(dev.create_event)
    in_thread(holder[0].close)
    assert sim.alive == before


@pytest.mark.parametrize("kind", ["pool", "plain"])
def test_a_free_waits_for_another_devices_default_stream(sim, dev, racing, kind):
    buffer = (dev.create_pool() if kind == "pool" else dev).allocate(8)
    there = cudaffi.Device(1).allocate(8)
    there.copy_from(buffer, stream=0)
    buffer.close()
    dev.synchronize()
    assert sim.take_faults() == []


def test_a_free_waits_for_another_threads_default_stream(sim, dev, kernel_of, racing):
    buffer = dev.create_pool().allocate(8)
    stream = cu.CU_STREAM_PER_THREAD
    in_thread(lambda: kernel_of("u64")(buffer, grid=1, block=1, stream=stream))
    buffer.close()
    cudaffi.asstream(stream).synchronize()
    assert "cuMemFreeAsync" not in sim.take_trace()


def test_wrong_arguments_are_named(dev, kernel_of):
    kernel, event = kernel_of(), dev.create_event()
    for call, message in [
        (cudaffi.Stream, "use Device.create_stream"),
        (lambda: cudaffi.Event(timing=True), "use Device.create_event"),
        (lambda: cudaffi.Buffer(8), "use Device.allocate"),
        (lambda: cudaffi.MemoryPool(dev), "use Device.create_pool"),
        (lambda: cudaffi.Kernel("source", "k"), "or ObjectCode.kernel"),
        (lambda: cudaffi.Graph(0), "device must be a Device, not int"),
        (lambda: cudaffi.Graph().write_dot(999), "path must be"),
        (lambda: kernel.attribute("num_regs", device=0), "device must be a Device"),
        (lambda: kernel.occupancy(32, shared="1"), "shared must be an integer"),
        (lambda: kernel.best_block_size(shared=None), "shared must be an integer"),
        (lambda: dev.can_access(1), "peer must be a Device"),
        (lambda: dev.enable_access(1), "peer must be a Device"),
        (lambda: dev.split(8), "sm_counts must be a list"),
        (lambda: dev.create_stream().record(1), "event must be an Event"),
        (lambda: event.milliseconds_since(None), "start must be an Event"),
        (lambda: cudaffi.DeviceArray(dev.allocate(8), 1, "f8", strides=8), "strides must be a"),
        (lambda: cudaffi.ObjectCode(b"\x7fELF").kernel(b"k"), "name must be a str"),
        (lambda: dev.allocate(8).copy_to(np.array([None])), "Python objects"),
        (lambda: copy.deepcopy(dev.allocate(8)), "copy_from"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("array", cudaffi.asarray),
        ("event", pickle.dumps),
        ("stream", cudaffi.driver.cuStreamSynchronize),
    ],
    ids=["array", "event", "stream"],
)
def test_what_is_closed_cannot_be_passed_on(dev, kind, use):
    owner = MAKERS[kind](dev)
    owner.close()
    with pytest.raises(ValueError, match="is closed"):
        use(owner)


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("Buffer", "Device.allocate"),
        ("Event", "Device.create_event"),
        ("GrowableBuffer", "Device.allocate_growable"),
        ("Kernel", "Program.kernel or ObjectCode.kernel"),
        ("Launcher", "Kernel.configure"),
        ("MemoryPool", "Device.create_pool"),
        ("Node", "Graph.add"),
        ("Partition", "Device.split"),
        ("Stream", "Device.create_stream"),
    ],
)
def test_calling_a_class_names_what_makes_its_objects(name, maker):
    for arguments in ((), (0,)):
        with pytest.raises(TypeError, match=f"^{name} is not called directly; use {maker}$"):
            getattr(cudaffi, name)(*arguments)
