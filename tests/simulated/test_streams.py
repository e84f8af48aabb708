"""The rules of docs/streams.md one by one. The `sim` fixture fails a test that has a race.

Launches are repeated, since only a kernel's later ones can run in C.
"""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
from support import process
from support.leaks import enters_python
from support.packages import Storage

import cudaffi
from cudaffi import driver as cu
from cudaffi.core.ordering import holding

pytestmark = pytest.mark.usefixtures("racing")
ONE = {"grid": 1, "block": 1}
THRICE = range(3)


@pytest.fixture
def kernel(kernel_of):
    return partial(kernel_of("u64", "u64"), **ONE)


def test_a_launch_follows_the_packages_current_stream(sim, package, kernel, their_stream):
    for stream in (their_stream(), their_stream(), 0):
        with package.stream(stream):
            for _ in THRICE:
                array = package.empty()
                kernel(array, None)
                assert sim.launch_stream == (stream or cu.CU_STREAM_LEGACY)
                array.touch()
                alive, array = weakref.ref(array), None
                assert alive() is None


def test_our_arrays_used_on_a_packages_stream_stay_ready_for_the_default_stream(
    dev, package, kernel, their_stream
):
    ours = dev.empty(8)
    with package.stream(their_stream()):
        for _ in THRICE:
            cu.cuMemsetD8Async(ours.handle, 0, 1, None)
            kernel(ours, package.empty())
            cu.cuMemsetD8Async(ours.handle, 0, 1, None)


def test_a_launch_with_two_packages_arrays_takes_the_first_arrays_stream(
    sim, torch, cupy, kernel, their_stream
):
    with torch.stream(their_stream()), cupy.stream(their_stream()):
        arrays = [torch.empty(), cupy.empty()]
        for _ in range(4):
            arrays.reverse()
            kernel(*arrays)
            assert sim.launch_stream == arrays[0].package.current
            for array in arrays:
                array.touch()


def test_an_array_interface_names_its_current_stream(sim, torch, kernel, their_stream):
    class Array:
        def __init__(self, tensor):
            self.__cuda_array_interface__ = {
                "shape": (8,),
                "typestr": "u1",
                "data": (tensor.data.ptr, False),
                "stream": torch.current,
            }

    with torch.stream(their_stream()):
        tensor = torch.empty()
        kernel(Array(tensor), None)
        assert sim.launch_stream == torch.current


def test_a_launch_on_a_given_stream_is_ordered_both_ways_with_a_packages(
    sim, dev, package, kernel, their_stream
):
    for stream in (dev.create_stream(nonblocking=True), their_stream()):
        for current in (their_stream(), 0):
            with package.stream(current):
                for _ in THRICE:
                    array, waits = package.empty(), sim.waits
                    kernel(array, None, stream=stream)
                    array.touch()
                    assert sim.waits == waits


def test_naming_the_current_stream_costs_no_wait_and_keeps_nothing(
    sim, package, kernel, their_stream
):
    with package.stream(stream := their_stream()):
        for _ in THRICE:
            array = package.empty()
            sim.take_trace()
            kernel(array, None, stream=stream)
            alive, array = weakref.ref(array.data.mem), None
            assert alive() is None
            assert "cuStreamWaitEvent" not in sim.take_trace()


@pytest.mark.parametrize("whose", ["ours", "theirs"])
def test_a_packages_array_lives_until_our_work_is_done_and_no_longer(
    dev, package, kernel, their_stream, whose
):
    stream = dev.create_stream(nonblocking=True) if whose == "ours" else their_stream()
    for _ in THRICE:
        array = package.empty()
        kernel(array, None, stream=stream)
        alive = weakref.ref(array.data.mem)
        array.take_memory_of(package.empty())
        package.empty()
        assert alive() is not None
        cudaffi.asstream(stream).synchronize()
        assert alive() is None


def test_a_packages_array_is_released_without_another_call(sim, dev, torch, kernel, release_thread):
    stream, array = dev.create_stream(nonblocking=True), torch.empty()
    kernel(array, None, stream=stream)
    alive, array = weakref.ref(array.data.mem), None
    sim.run_stream(stream)
    release_thread.until(lambda: alive() is None)


def test_a_packages_arrays_are_released_however_far_the_gpu_is_behind(
    sim, torch, kernel, their_stream
):
    stream, alive, events = their_stream(), [], []
    for turn in range(2000):
        kernel(array := torch.empty(), None, stream=stream)
        alive.append(weakref.ref(array.data.mem))
        events.append(cu.cuEventCreate(0))
        cu.cuEventRecord(events[-1], stream)
        if turn >= 200:
            cu.cuEventSynchronize(events[0])
            cu.cuEventDestroy(events.pop(0))
    assert sum(each() is not None for each in alive) < 600
    for event in events:
        cu.cuEventDestroy(event)


def chain(package, kernel, stream, view=lambda array: array):
    x = package.empty(64 << 20)
    for _ in range(60):
        y = package.empty(64 << 20)
        kernel(view(x), view(y), stream=stream)
        x = y


def test_a_chain_of_tensors_needs_one_block_more_than_pytorch_alone(sim, dev, torch, kernel):
    waits = sim.own_waits
    chain(torch, kernel, dev.create_stream(nonblocking=True))
    assert (torch.blocks, sim.own_waits) == (3, waits)


def test_a_tensor_that_goes_back_early_is_safe_on_the_stream_that_allocated_it(
    dev, torch, kernel, their_stream
):
    stream, side = dev.create_stream(nonblocking=True), their_stream()
    for _ in range(6):
        x = torch.empty(64 << 20)
        cu.cuStreamSynchronize(None)
        with torch.stream(side):
            kernel(x, None, stream=stream)
    assert torch.blocks <= 3


def test_a_slice_of_a_living_tensor_is_not_handed_back(dev, torch, kernel):
    stream, base = dev.create_stream(nonblocking=True), torch.empty(1 << 30)
    for _ in range(200):
        view = base.view()
        view.nbytes = 64 << 20
        kernel(view, None, stream=stream)
    assert (base.data.mem.recorded, stream.is_done()) == ([], False)


def test_a_chain_of_cupy_arrays_holds_bounded_memory(dev, cupy, kernel):
    chain(cupy, kernel, dev.create_stream(nonblocking=True))
    assert cupy.blocks <= 4 + holding.MAX_BYTES // (64 << 20)


@pytest.mark.parametrize(
    "write",
    [
        lambda dev, x: dev.zeros(8),
        lambda dev, x: dev.to_device(np.ones(8)),
        lambda dev, x: x.buffer.fill(1) or x,
        lambda dev, x: x.copy_from(np.ones(8)) or x,
        lambda dev, x: x.copy_from(dev.zeros(8)) or x,
    ],
)
def test_a_write_without_a_stream_is_there_for_every_stream(dev, kernel, their_stream, write):
    for stream in [dev.create_stream(nonblocking=True), their_stream()] * 2:
        kernel(write(dev, dev.empty(8)), None, stream=stream)


def test_a_graphs_launch_waits_for_the_last_write(dev, kernel):
    x, graph, stream = dev.empty(8), cudaffi.Graph(dev), dev.create_stream(nonblocking=True)
    with graph.capture() as captured:
        kernel(x, None, stream=captured)
    for _ in THRICE:
        x.copy_from(np.ones(8))
        graph.launch(stream=stream)
        x.to_host()


def test_an_upload_is_there_for_streams_that_we_never_see(dev, package, their_stream):
    x = dev.empty(8)
    theirs = package.from_dlpack(x)
    x.copy_from(np.ones(8))
    with package.stream(their_stream()):
        theirs.touch()
    x.to_host()


def test_a_kernel_on_shared_memory_comes_before_the_packages_next_operator(
    package, kernel, their_stream
):
    with package.stream(their_stream()):
        theirs = package.empty()
        for _ in THRICE:
            kernel(cudaffi.asarray(theirs), None)
            theirs.touch()


def test_a_read_comes_after_work_on_a_stream_that_is_gone(dev, kernel):
    for _ in THRICE:
        first, second = dev.empty(8), dev.empty(8)
        for array in (first, second):  # The second stream has the first one's handle.
            stream = cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING)
            kernel(array, None, stream=stream)
            cu.cuStreamDestroy(stream)
        second.to_host(), first.to_host()


def test_a_stream_that_is_gone_is_waited_for_on_a_driver_without_stream_ids():
    process.run("-m", "pytest", "-q", "-k", "after_work_on_a_stream", __file__, CUDAFFI_CUDA="11.8")


@pytest.mark.parametrize("how", ["drop", "close", "export", "interface"])
def test_dropping_closing_and_exporting_do_not_block_the_host(sim, dev, kernel, torch, how):
    stream = dev.create_stream(nonblocking=True)
    for buffer in (dev.allocate(8), dev.create_pool().allocate(8), dev.allocate_growable(8)):
        array, waits = cudaffi.DeviceArray(buffer, 1, "f8"), sim.waits
        buffer.close()
        kernel(array, None, stream=stream)
        {
            "close": array.close,
            "export": partial(torch.from_dlpack, array),
            "interface": partial(getattr, array, "__cuda_array_interface__"),
            "drop": gc.collect,
        }[how]()
        del array
        assert sim.waits == waits


def test_asstream_owns_nothing(sim, dev, their_stream):
    class Theirs:
        def __cuda_stream__(self):
            return 0, handle

    handle, theirs = their_stream(), Theirs()
    with cudaffi.asstream(theirs) as stream:
        alive, theirs = weakref.ref(theirs), None
        assert (stream.handle, stream.device, alive() is not None) == (handle, dev, True)
    assert alive() is None
    assert cu.cuStreamQuery(handle)
    own = dev.create_stream()
    cudaffi.asstream(own).close()
    assert own.is_done()
    assert cudaffi.asstream(None).handle == 0
    assert cudaffi.asstream(cudaffi.Device(1).create_stream().handle).device.ordinal == 1
    with pytest.raises(TypeError, match="stream must be a Stream"):
        cudaffi.asstream("default")


@pytest.mark.parametrize(("flag", "cure"), [("negated", "neg"), ("conjugated", "conj")])
def test_a_lazily_negated_or_conjugated_view_is_refused(torch, kernel, flag, cure):
    tensor = torch.empty()
    for _ in THRICE:
        kernel(None, tensor)
    setattr(tensor, flag, True)
    with pytest.raises(ValueError, match=f"argument 2 of k is a {flag} view.*resolve_{cure}"):
        kernel(None, tensor)
    with pytest.raises(ValueError, match=f"the array is a {flag} view"):
        cudaffi.asarray(tensor)


def test_a_tensor_without_memory_is_refused(torch, kernel):
    for _ in THRICE:
        with pytest.raises(TypeError, match="argument 1 of k is an Array without plain memory"):
            kernel(torch.Tensor(Storage(0)), None)
        kernel(None, None)


def test_an_interrupt_in_a_streams_own_code_is_not_lost(kernel):
    class Theirs:
        calls = 0

        def __cuda_stream__(self):
            self.calls += 1
            if self.calls == 1:
                raise KeyboardInterrupt
            return 0, 0

    kernel(None, None)
    with pytest.raises(KeyboardInterrupt):
        kernel(None, None, stream=Theirs())


FORMS = {
    "a raw stream": lambda f: partial(f.kernel, f.x, None, stream=f.raw),
    "a handle": lambda f: partial(f.kernel, f.x, None, stream=cu.CUstream(f.raw)),
    "a borrowed stream": lambda f: partial(f.kernel, f.x, None, stream=cudaffi.asstream(f.raw)),
    "the per-thread stream": lambda f: partial(f.kernel, f.x, None, stream=2),
    "their arrays": lambda f: partial(f.kernel, f.tensor, f.array),
    "theirs and ours": lambda f: partial(f.kernel, f.tensor, f.x),
    "theirs on our stream": lambda f: partial(f.kernel, f.tensor, f.array, stream=f.stream),
    "a cluster": lambda f: partial(f.kernel, f.x, None, cluster=1),
    "cooperative": lambda f: partial(f.kernel, f.x, None, cooperative=True),
    # PyTorch's dispatcher makes the keywords anew for each call.
    "keywords that are not interned": lambda f: partial(
        f.kernel, f.x, None, **{"STREAM".lower(): 0}
    ),
    "a graph": lambda f: partial(f.graph.launch, stream=f.stream),
    "a record": lambda f: partial(f.event.record, stream=f.stream),
    "a wait for a stream": lambda f: f.stream.synchronize,
    "a wait for an event": lambda f: f.event.synchronize,
    "an export": lambda f: partial(f.x.__dlpack__, stream=f.raw, max_version=(1, 0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_common_launches_and_stream_operations_stay_in_c(
    sim, dev, mode, kernel, torch, cupy, their_stream, form
):
    if mode != "api":
        pytest.skip("only the C engine avoids Python")
    sim.checks_races = 0

    class Fixtures:
        x, stream, event = dev.zeros(8), dev.create_stream(nonblocking=True), dev.create_event()
        tensor, array, raw, graph = torch.empty(), cupy.empty(), their_stream(), cudaffi.Graph()

    Fixtures.kernel = kernel
    with Fixtures.graph.capture() as captured:
        kernel(Fixtures.x, Fixtures.tensor, stream=captured)
        assert not enters_python(partial(kernel, Fixtures.x, Fixtures.tensor, stream=captured))
    sim.settle()
    with torch.stream(their_stream()), cupy.stream(their_stream()):
        assert not enters_python(FORMS[form](Fixtures))


def test_a_function_that_the_driver_lacks_fails_only_the_calls_that_need_it(build_simulator):
    code = """
        import cudaffi, numpy
        device = cudaffi.Device()
        stream = device.create_stream()
        for _ in range(3):
            print(device.to_device(numpy.arange(3)).to_host().sum())
            try:
                stream.is_done()
            except cudaffi.SymbolUnavailableError as error:
                print("cuStreamQuery" in str(error))
    """
    driver = build_simulator("-DcuStreamQuery=renamed")
    assert process.output(code, CUDAFFI_DRIVER_PATH=driver).split() == ["3", "True"] * 3
