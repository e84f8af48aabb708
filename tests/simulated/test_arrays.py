"""Transfers and exchange with other packages. Here the device's memory is the host's."""

import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
from support.packages import tensor_in

import cudaffi

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


class Producer:
    """A NumPy array that claims through DLPack to be on the GPU."""

    def __init__(self, array, **changes):
        self.array, self.changes, self.streams = array, changes, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        tensor = tensor_in(capsule)
        for name, value in self.changes.items():
            setattr(tensor, name, value)
        return capsule


class Interface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__ | changes


class OnHost:
    """Our export, relabelled so that NumPy will consume it."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(max_version=options.get("max_version"))
        tensor = tensor_in(capsule)
        assert (tensor.device_type, tensor.device_id) == (2, 0)
        tensor.device_type = 1
        return capsule


@pytest.mark.parametrize(
    "array",
    [
        GRID,
        GRID.T,
        GRID[::-1, ::2],
        GRID.astype(">f8"),
        np.float32(3),
        np.zeros((0, 3)),
        [True, False],
        np.array(["2026-01-01"], "M8[D]"),
        np.ones(2, "i1,f8"),
    ],
    ids=repr,
)
def test_any_host_array_makes_the_round_trip(dev, array):
    result = dev.to_device(array, order="C").to_host()
    np.testing.assert_array_equal(result, array)
    assert result.shape == np.shape(array)


def test_to_host_fills_out(dev):
    array, out = dev.to_device(GRID), np.zeros((6, 4), np.float32).T
    assert array.to_host(out=out) is out
    np.testing.assert_array_equal(out, GRID)
    with pytest.raises(
        ValueError, match=r"out is \(4, 6\) float64, but the array is \(4, 6\) float32"
    ):
        array.to_host(out=np.zeros((4, 6)))


def test_wrong_arrays_and_copies_are_refused(dev):
    array = dev.zeros(4)
    for call, error, message in [
        (lambda: dev.to_device([object()]), TypeError, "cannot hold the dtype object"),
        (lambda: dev.to_device(array), TypeError, "already on a GPU"),
        (lambda: dev.empty((2, -1)), ValueError, "shape must be at least 0"),
        (lambda: dev.empty((1 << 40, 1 << 40)), ValueError, "nbytes must be at most"),
        (lambda: dev.allocate(8, "host"), ValueError, "kind must be one of"),
        (
            lambda: cudaffi.DeviceArray(array.buffer, 4, "f8", offset=8),
            ValueError,
            "spans bytes 8 to 40",
        ),
        (
            lambda: array.buffer.copy_from(b"short"),
            ValueError,
            "has 32 bytes, but the other side has 5",
        ),
        (lambda: array.buffer.copy_to(bytes(32)), ValueError, "writable"),
        (lambda: array.copy_from(np.zeros(4, "f4")), ValueError, "float32"),
        (lambda: np.asarray(array), TypeError, "to_host"),
        (lambda: pickle.dumps(dev.allocate(8, "pinned")), TypeError, "this is pinned memory"),
        (lambda: cudaffi.asarray(GRID), TypeError, "not an array on a GPU"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("wrap", [Producer, Interface])
@pytest.mark.parametrize(
    "array", [GRID, GRID.T, GRID[::-1, 1::2]], ids=["c", "transposed", "backwards"]
)
def test_imports_share_memory(wrap, array):
    imported = cudaffi.asarray(wrap(array))
    assert (imported.handle, imported.shape, imported.strides) == (
        array.ctypes.data,
        array.shape,
        array.strides,
    )
    np.testing.assert_array_equal(imported.to_host(), array)


def test_a_read_only_import_stays_so_in_every_view(dev):
    host = GRID.copy()
    array = cudaffi.asarray(Interface(host, data=(host.ctypes.data, True)))
    view, zeros = cudaffi.DeviceArray(array.buffer, 24, "f4"), dev.zeros(24, "f4")
    for write in [
        lambda: array.copy_from(np.zeros_like(GRID)),
        lambda: array.buffer.fill(0),
        lambda: array.buffer.copy_from(bytes(96)),
        lambda: zeros.buffer.copy_to(array.buffer),
        lambda: view.copy_from(zeros),
    ]:
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert view.__cuda_array_interface__["data"] == (host.ctypes.data, True)
    np.testing.assert_array_equal(view.to_host(), GRID.ravel())


def test_an_array_interface_with_a_mask_or_wrong_strides_is_refused(kernel_of):
    kernel = kernel_of("u64")
    for changes, kind, problem in [
        ({"mask": GRID}, TypeError, "has a mask"),
        ({"strides": (4,)}, ValueError, r"has strides \(4,\), which do not fit the shape"),
    ]:
        with pytest.raises(kind, match=f"^the array {problem}"):
            cudaffi.asarray(Interface(GRID, **changes))
        with pytest.raises(kind, match=f"argument 1 .*{problem}"):
            kernel(Interface(GRID, **changes), grid=1, block=1)


def test_a_dlpack_import_takes_a_byte_offset_and_null_strides():
    imported = cudaffi.asarray(
        Producer(GRID, data=GRID.ctypes.data - 16, byte_offset=16, strides=None)
    )
    assert (imported.handle, imported.strides) == (GRID.ctypes.data, (24, 4))


@pytest.mark.parametrize("wrap", [Producer, Interface])
def test_an_empty_array_needs_no_pointer_query(sim, wrap):
    assert cudaffi.asarray(wrap(np.zeros((0, 3)))).to_host().shape == (0, 3)
    assert not [call for call in sim.take_trace() if "Pointer" in call]


def test_imports_are_ordered_after_the_producer(sim, dev, kernel_of):
    stream, other, producer = dev.create_stream(), dev.create_stream(), Producer(GRID)
    cudaffi.asarray(producer), cudaffi.asarray(producer, stream=stream)
    kernel_of("u64")(producer, grid=1, block=1, stream=other)
    assert producer.streams == [1, stream.handle, other.handle]
    for named, waits in [(int(other.handle), True), (int(stream.handle), False), (None, False)]:
        sim.take_trace()
        imported = cudaffi.asarray(Interface(GRID, stream=named), stream=stream)
        assert ("cuStreamWaitEvent" in sim.take_trace()) == waits
        imported.close()


def test_a_foreign_argument_lives_until_its_launch_has_run(sim, dev, kernel_of):
    host = GRID.copy()
    alive, sim.busy = weakref.ref(host), 1
    kernel_of("u64")(Producer(host), grid=1, block=1)
    assert sim.read(ctypes.c_uint64, "arguments").value == host.ctypes.data
    del host
    dev.empty(1)
    gc.collect()
    assert alive() is not None
    sim.busy = 0
    dev.synchronize()
    assert alive() is None


def test_an_export_keeps_the_memory_until_its_consumer_is_done(sim, dev):
    before = sim.alive
    with dev.to_device(GRID) as array:
        consumer, address = np.from_dlpack(OnHost(array)), array.handle
    assert (consumer.ctypes.data, sim.settle()) == (address, before + 1)
    np.testing.assert_array_equal(consumer, GRID)
    del consumer
    assert sim.settle() == before


def test_an_export_waits_for_no_more_than_it_must(sim, dev, kernel_of):
    array, kernel, sim.busy = dev.empty(4), kernel_of("u64"), 1
    consumer, *streams = (dev.create_stream() for _ in range(3))
    for stream in streams:
        kernel(array, grid=1, block=1, stream=stream)
    array.__dlpack__(stream=-1)
    assert not sim.is_ordered(streams[1], consumer)
    array.__dlpack__(stream=int(consumer.handle))
    assert sim.is_ordered(streams[1], consumer)
    dev.synchronize()
    sim.take_trace()
    array.__dlpack__()
    assert "cuStreamWaitEvent" not in sim.take_trace()
    assert array.__cuda_array_interface__["stream"] == 1
    with pytest.raises(BufferError):
        array.__dlpack__(dl_device=(1, 0))


def test_byte_order_is_corrected_inside_array_fields(dev):
    source = np.ones(2, [("position", ">f4", 3)])
    assert dev.to_device(source).to_host().tobytes() == np.ones(6, np.float32).tobytes()
    with pytest.raises(TypeError, match="cannot hold"):
        dev.empty(2, source.dtype)


def test_a_copy_between_devices_is_ordered_on_both_default_streams(sim, dev, kernel_of, racing):
    source, target = dev.to_device(GRID), cudaffi.Device(1).empty(GRID.shape, GRID.dtype)
    kernel = kernel_of("u64")
    kernel(source, grid=1, block=1)
    target.copy_from(source)
    kernel(source, grid=1, block=1)
    assert sim.take_faults() == []


def test_asarray_orders_our_own_array_for_the_given_stream(sim, dev, racing):
    first, second = dev.create_stream(nonblocking=True), dev.create_stream(nonblocking=True)
    array = dev.zeros(4, stream=first)
    assert cudaffi.asarray(array, stream=second) is array
    array.buffer.fill(1, stream=second)
    assert sim.take_faults() == []
