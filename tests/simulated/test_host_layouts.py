"""Host arrays of any layout and dtype, which cross the bus without a copy of the whole."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from support import strides

import cudaffi
from cudaffi.core.arrays import copies

CUBE = np.arange(60 * 70 * 80, dtype="f4").reshape(60, 70, 80)
DENSE = {
    "transposed": lambda a: a.T,
    "permuted": lambda a: a.transpose(1, 2, 0),
    "reversed": lambda a: a[::-1, :, ::-1].transpose(2, 0, 1),
}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(copies, "MAX_PACKED_BYTES", 50_000)
    monkeypatch.setattr(copies, "MAX_SCRATCH_BYTES", 30_000)
    monkeypatch.setattr(copies, "SMALL_BYTES", 100)


@contextmanager
def without_a_copy_of(array):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < array.nbytes // 4
    finally:
        tracemalloc.stop()


def test_any_transfer_matches_numpy(dev):
    for seed in range(150):
        strides.check_transfers(dev, seed)


def test_any_transfer_in_parts_matches_numpy(dev, small_parts):
    for seed in range(150, 300):
        strides.check_transfers(dev, seed)


@pytest.mark.parametrize("layout", DENSE)
def test_dense_memory_is_rearranged_on_the_device(sim, dev, racing, layout):
    host, out = DENSE[layout](CUBE), DENSE[layout](np.zeros_like(CUBE))
    stream, before = dev.create_stream(nonblocking=True), sim.moved
    with without_a_copy_of(CUBE):
        dev.to_device(host, order="C", stream=stream).to_host(out=out)
    assert np.array_equal(out, host)
    assert sim.moved - before == 2 * CUBE.nbytes


def test_a_broadcast_host_array_crosses_the_bus_once(sim, dev):
    host, before = np.broadcast_to(CUBE[:, :1], CUBE.shape), sim.moved
    array = dev.to_device(host)
    assert sim.moved - before == CUBE[:, :1].nbytes
    assert np.array_equal(array.to_host(), host)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[:, ::2]])
@pytest.mark.parametrize(("given", "wanted"), [("f8", "f4"), ("i4", "f8"), (">f4", "f4")])
def test_a_dtype_is_converted_in_parts(dev, small_parts, view, given, wanted):
    host = view((CUBE / 3).astype(given))
    assigned = dev.empty(host.shape, wanted)
    with without_a_copy_of(CUBE):
        made = dev.to_device(host, wanted, order="C")
        assigned[...] = host
    for array in (made, assigned):
        assert array.to_host().tobytes() == host.astype(wanted).tobytes()


def test_a_conversion_that_fails_at_its_last_element_changes_nothing(dev, small_parts):
    array = dev.zeros(20_000)
    with pytest.raises(ValueError, match="could not convert"):
        array[...] = np.array(["1"] * 19_999 + ["one"])
    assert not array.to_host().any()


def test_the_host_converts_only_after_a_queued_copy_has_landed(dev, racing):
    stream, host = dev.create_stream(nonblocking=True), dev.pinned(8)
    dev.zeros(8).to_host(out=host, stream=stream, wait=False)
    assert not stream.is_done()
    dev.to_device(host, "f4", stream=dev.create_stream(nonblocking=True))
    assert stream.is_done()


@pytest.mark.parametrize("is_upload", [True, False])
def test_source_and_target_may_be_the_same_pinned_memory(dev, small_parts, is_upload):
    square = np.arange(40_000.0).reshape(200, 200)
    buffer = dev.allocate(square.nbytes, "pinned")
    array = cudaffi.DeviceArray(buffer, square.shape, square.dtype)
    host = np.ndarray(square.shape, square.dtype, buffer.host_view())
    host[...] = square
    array.copy_from(host.T) if is_upload else array.to_host(out=host.T)
    assert np.array_equal(array.to_host(), square.T)


def test_a_copy_without_waiting_cannot_swap_bytes(dev):
    with pytest.raises(ValueError, match="byte order"):
        dev.empty(8).copy_from(dev.pinned(8).view(">f8"), wait=False)
