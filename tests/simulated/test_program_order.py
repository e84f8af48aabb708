"""Rule 1 of docs/streams.md, and `unordered`. The `sim` fixture fails a test that has a race.

Calls are repeated, since only a kernel's later launches can run in C.
"""

import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.leaks import enters_python
from support.simulator import typed_kernel

import cudaffi
from cudaffi import driver as cu
from cudaffi import unchecked, unordered
from cudaffi.core.shared import EAGER_EVENTS

pytestmark = pytest.mark.usefixtures("racing")
THRICE = range(3)


@pytest.fixture
def streams(dev):
    return [dev.create_stream(nonblocking=True) for _ in range(2)]


@pytest.fixture
def new(dev):
    def new():
        array = dev.zeros(64, "u1")
        dev.synchronize()
        return array

    return new


def as_a_graph(f, operation):
    graph = cudaffi.Graph(f.dev)
    with graph.capture():
        operation()
    return graph.launch


WRITES = {
    "kernel": lambda f, x: partial(f.mix, x, f.new()),
    "unchecked": lambda f, x: partial(f.mix, unchecked(x), f.new(), 64),
    "fill": lambda f, x: partial(x.fill, 1),
    "strided fill": lambda f, x: partial(x[::2].fill, 1),
    "copy": lambda f, x: partial(x.copy_from, f.new()),
    "upload": lambda f, x: partial(x.copy_from, f.dev.pinned(64, "u1"), wait=False),
    "graph": lambda f, x: as_a_graph(f, partial(x.fill, 1)),
    "binding": lambda f, x: lambda stream: cu.cuMemsetD8Async(x, 1, 64, stream),
}
READS = {
    "kernel": lambda f, x: partial(f.mix, f.new(), x),
    "copy": lambda f, x: partial(f.new().copy_from, x),
    "strided copy": lambda f, x: partial(f.new().copy_from, x[::-1]),
    "download": lambda f, x: partial(x.to_host, out=f.dev.pinned(64, "u1"), wait=False),
    "graph": lambda f, x: as_a_graph(f, partial(f.mix, f.new(), x)),
    "binding": lambda f, x: lambda stream: cu.cuMemcpyAsync(f.spare, x, 64, stream),
}


@pytest.fixture
def f(sim, dev, mix, new):
    return SimpleNamespace(sim=sim, dev=dev, mix=mix, new=new, spare=new())


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("write", WRITES)
def test_a_read_and_a_write_wait_for_each_other_and_the_host_does_not(f, streams, write, read):
    x = f.new()
    operations, waits = (WRITES[write](f, x), READS[read](f, x)), f.sim.waits
    for _ in THRICE:
        for turn in (0, 1):
            operations[turn](stream=streams[turn])
            assert f.sim.is_ordered(streams[1 - turn], streams[turn])
    assert f.sim.waits == waits


@pytest.mark.parametrize("read", READS)
def test_two_readers_run_side_by_side(f, streams, read):
    x = f.new()
    first, second = READS["kernel"](f, x), READS[read](f, x)
    for _ in THRICE:
        first(stream=streams[0]), second(stream=streams[1])
        assert not f.sim.is_ordered(*streams)
        assert not f.sim.is_ordered(*streams[::-1])


def test_two_writers_of_halves_run_side_by_side(sim, mix, new, streams):
    x, source = new(), new()
    for _ in THRICE:
        mix(x[:32], source, stream=streams[0]), mix(x[32:], source, stream=streams[1])
        assert not sim.is_ordered(*streams)
        assert not sim.is_ordered(*streams[::-1])
    mix(x[31:], source, stream=streams[1])
    assert sim.is_ordered(*streams)


def test_a_wait_does_not_cover_the_later_work_of_a_pipeline(sim, mix, new, streams):
    chunks, source = [new() for _ in range(4 * EAGER_EVENTS)], new()
    mix(chunks[0], source, stream=streams[0])
    for ready, following in zip(chunks, chunks[1:], strict=False):  # noqa: RUF007
        mix(following, source, stream=streams[0])
        mix(ready, source, stream=streams[1])
        assert not sim.is_ordered(*streams)


def test_a_launch_that_waits_stays_in_c(mode, mix, new, streams):
    x, y = new(), new()
    launches = [partial(mix.kernel, x, y, 8, threads=1, stream=each) for each in streams]
    for _ in THRICE:
        launches[0](), launches[1]()
    in_turn = map(partial.__call__, launches * 2)
    assert enters_python(partial(next, in_turn)) == (mode == "abi")


def test_a_kernel_reads_a_texture_and_writes_its_surface(sim, dev, kernel_of, streams):
    texture = cudaffi.Texture(np.zeros((8, 8), "f4"), writable=True)
    kernel, sim.checks_races = partial(kernel_of("u64"), threads=1), 0
    for _ in THRICE:
        kernel(texture.surface, stream=streams[0])
        kernel(texture, stream=streams[1])
        assert sim.is_ordered(*streams)
        kernel(texture, stream=streams[0])
        assert not sim.is_ordered(*streams[::-1])
        kernel(texture.surface, stream=streams[0])
        assert sim.is_ordered(*streams[::-1])


def test_a_pointer_of_unknown_type_counts_as_written(sim, kernel_of, new, streams):
    kernel, x = kernel_of("u64"), new()
    for _ in THRICE:
        for stream in streams:
            kernel(x, threads=1, stream=stream)


def test_memory_whose_address_was_taken_stays_ready_for_the_default_stream(mix, new, streams):
    x, source = new(), new()
    mix(x, source, stream=streams[0])
    address = x.handle
    for stream in streams * 2:
        cu.cuMemsetD8Async(address, 0, 64, None)
        mix(x, source, stream=stream)


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_a_host_view_waits_for_the_work_on_its_memory(sim, dev, streams, kind):
    buffer = dev.allocate(64, kind)
    for stream in streams * 2:
        buffer.fill(1, stream=stream)
        sim.use_on_host(np.asarray(buffer.host_view()), is_written=True)


def test_copies_are_ordered_by_their_host_memory_too(sim, dev, new, streams):
    x, y, host = new(), new(), dev.pinned(64, "u1")
    for _ in THRICE:
        x.to_host(out=host, stream=streams[0], wait=False)
        y.copy_from(host, stream=streams[1], wait=False)
        assert sim.is_ordered(*streams)


HOST_USES = {
    "a strided upload": lambda dev, y, host: y[:32].copy_from(host[::2]),
    "a conversion": lambda dev, y, host: dev.to_device(host, "f4"),
    "an assignment": lambda dev, y, host: y[:32].__setitem__(..., host[::2]),
    "a strided download": lambda dev, y, host: y[:32].to_host(out=host[::2]),
    "the end of `pin`": lambda dev, y, host: dev.pin(host)(int)(),
}


@pytest.mark.parametrize("use", HOST_USES)
def test_what_we_do_on_the_host_waits_for_queued_copies(dev, new, streams, use):
    x, y, host = new(), new(), dev.pinned(64, "u1")
    for _ in THRICE:
        x.to_host(out=host, stream=streams[0], wait=False)
        HOST_USES[use](dev, y, host)
        assert streams[0].is_done()


def test_a_callback_is_ordered_by_the_arrays_that_it_is_given(sim, dev, new, streams):
    x, host = new(), dev.pinned(64, "u1")
    for _ in THRICE:
        x.to_host(out=host, stream=streams[0], wait=False)
        assert sim.is_ordered(*streams[::-1])
        streams[1].add_callback(len, host[::-2])
        assert sim.is_ordered(*streams)


class TestUnordered:
    @pytest.fixture
    def spin(self, sim):
        """`spin(volatile unsigned char *flag)`. It races on purpose, so the check is off."""
        sim.checks_races = 0
        sim.expect_parameters([8])
        return partial(typed_kernel("spin", "_Z4spinPVh", [8]), threads=1)

    @pytest.mark.parametrize("side", ["kernel", "signal"])
    def test_a_running_kernel_can_be_signalled(self, sim, spin, new, streams, side):
        flag = new()
        given, written = (unordered(flag), flag) if side == "kernel" else (flag, unordered(flag))
        for _ in THRICE:
            spin(given, stream=streams[0])
            written.fill(1, stream=streams[1])
            written[:1].copy_from(np.ones(1, "u1"), stream=streams[1])
            written.to_host(stream=streams[1])
            assert not streams[0].is_done()

    def test_signalling_a_running_kernel_without_unordered_warns_first(
        self, sim, spin, new, streams
    ):
        flag = new()
        for _ in THRICE:
            spin(flag, stream=streams[0])
            with pytest.raises(cudaffi.UsageWarning, match="volatile.*cudaffi.unordered"):
                flag.fill(1, stream=streams[1])
            assert not sim.is_ordered(*streams)
        with warnings.catch_warnings(action="ignore"):
            flag.fill(1, stream=streams[1])
        assert sim.is_ordered(*streams)

    def test_a_kernel_that_has_ended_gives_no_warning(self, sim, spin, new, streams):
        flag = new()
        for _ in THRICE:
            spin(flag, stream=streams[0])
            sim.run_stream(streams[0])
            flag.fill(1, stream=streams[1])

    def test_an_unordered_use_waits_for_the_writes_that_made_the_array(
        self, sim, dev, spin, streams
    ):
        for _ in THRICE:
            spin(unordered(dev.zeros(1, "u1", stream=streams[0])), stream=streams[1])
            assert sim.is_ordered(*streams)

    def test_an_unordered_arrays_memory_is_not_reused_under_its_kernel(
        self, sim, dev, spin, streams
    ):
        for _ in THRICE:
            flag = dev.empty(1, "u1", stream=streams[0])
            spin(unordered(flag), stream=streams[0])
            address, flag = flag._address, None
            assert dev.empty(1, "u1", stream=streams[1])._address != address

    def test_a_packages_stream_does_not_wait_for_an_unordered_use(
        self, sim, spin, package, streams
    ):
        for wrap in (unordered, lambda x: unchecked(unordered(x))) * 2:
            spin(wrap(array := package.empty()), stream=streams[0])
            array.touch()
            assert not sim.is_ordered(streams[0], cu.CU_STREAM_LEGACY)


class Interface:
    """An array of a package that has no current stream, as Numba's."""

    def __init__(self, array):
        self.owner, self.shape = array, array.shape
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": "|u1",
            "data": (array.data.ptr, False),
        }


SECOND_USES = {
    "itself": lambda f, theirs: partial(f.mix, theirs, f.spare),
    "a view": lambda f, theirs: partial(f.mix, theirs.view(), f.spare),
    "as ours": lambda f, theirs: partial(cudaffi.asarray(theirs).fill, 1),
    "by its interface": lambda f, theirs: partial(f.mix, Interface(theirs), f.spare),
    "a graph": lambda f, theirs: as_a_graph(f, partial(f.mix, theirs, f.spare)),
}


@pytest.mark.parametrize("second", SECOND_USES)
def test_a_packages_array_is_ordered_when_its_current_stream_changes(
    f, package, their_stream, second
):
    theirs, handles = package.empty(), [their_stream(), their_stream(), 0]
    operations = [partial(f.mix, theirs, f.spare), SECOND_USES[second](f, theirs)]
    f.dev.synchronize()
    for turn in range(12):
        with package.stream(handles[turn % 3]):
            operations[turn % 2]()
    assert f.sim.take_faults() == []


def test_different_tensors_on_two_current_streams_run_side_by_side(f, package, their_stream):
    work = [(their_stream(), package.empty()) for _ in range(2)]
    f.dev.synchronize()
    for _ in THRICE:
        for handle, array in work:
            with package.stream(handle):
                f.mix(array, f.spare)
        assert not f.sim.is_ordered(work[0][0], work[1][0])
        assert not f.sim.is_ordered(work[1][0], work[0][0])


def test_arrays_of_a_package_without_a_current_stream_are_ordered(f, cupy, streams):
    theirs = Interface(cupy.empty())
    f.dev.synchronize()
    for turn in range(6):
        f.mix(theirs, f.spare, stream=streams[turn % 2])
        assert f.sim.is_ordered(streams[1 - turn % 2], streams[turn % 2])
