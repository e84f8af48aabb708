"""Views, assignment and copies of any strides, against NumPy."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import views
from support.packages import ExportingInteger

import cudaffi
from cudaffi.core.arrays import copies

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
many = settings(max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))


@many
@given(st.data())
def test_views_match_numpy(dev, data):
    views.check_views(dev, data)


@many
@given(st.data())
def test_assignments_match_numpy(dev, data):
    views.check_assignment(dev, data)


@pytest.mark.parametrize("shift", [1, -1])
def test_an_overlapping_shift_by_one_element_matches_numpy(dev, shift):
    host = np.arange(100.0)
    ahead, behind = (np.s_[1:], np.s_[:-1])[::shift]
    array, other = dev.to_device(host), dev.to_device(host)
    array[ahead] = array[behind]
    other[ahead].buffer.copy_from(other[behind].buffer)
    host[ahead] = host[behind]
    assert array.to_host().tolist() == other.to_host().tolist() == host.tolist()


def test_only_a_columns_own_bytes_cross_the_bus(sim, dev):
    array, before = dev.zeros((100, 100), "f4"), sim.moved
    array[:, 3] = np.arange(100)
    assert array[:, 3].to_host().tolist() == list(range(100))
    array[...] = np.arange(100)
    assert sim.moved - before == 3 * 400


def test_a_large_strided_transfer_goes_in_parts(sim, dev, monkeypatch):
    monkeypatch.setattr(copies, "MAX_PACKED_BYTES", 600)
    host = np.arange(3000.0).reshape(1, 3, 1000)
    array = dev.empty((1000, 3, 1))
    before = sim.allocated
    array.T.copy_from(host)
    assert np.array_equal(array.T.to_host(), host)
    assert sim.allocated - before < 4000


def test_a_strided_copy_between_devices_works_but_takes_no_stream(dev):
    source, target = dev.to_device(GRID), cudaffi.Device(1).zeros((6, 8), "f4")
    target[:, ::2] = source.T
    assert np.array_equal(target.to_host()[:, ::2], GRID.T)
    with pytest.raises(ValueError, match="between two devices"):
        target[:, ::2].copy_from(source.T, stream=dev.create_stream())


def test_another_packages_array_is_a_source(dev, package, racing, their_stream):
    ours = dev.zeros((2, 64), "u1")
    with package.stream(their_stream()):
        theirs = package.empty()
        cudaffi.asarray(theirs).fill(7)
        for _ in range(2):
            theirs.touch()
            ours[0].copy_from(theirs)
            theirs.touch()
            ours[...] = theirs
    assert ours.to_host().tolist() == [[0] + [7] * 63] * 2


def test_rows_are_iterated(dev):
    assert [row.to_host().tolist() for row in dev.to_device(GRID)] == GRID.tolist()


def test_from_address_keeps_its_owner_and_refuses_host_memory(sim, dev, racing):
    buffer, before = cudaffi.Device(1).allocate(96), sim.alive
    buffer.copy_from(GRID)
    array = cudaffi.DeviceArray.from_address(buffer.handle, (6, 4), "f4", (4, 24), buffer)
    with pytest.raises(ValueError, match="not memory that a GPU can use"):
        cudaffi.DeviceArray.from_address(GRID.ctypes.data, 4, "f4")
    del buffer
    assert (sim.settle(), array.device.ordinal) == (before, 1)
    assert np.array_equal(array.to_host(), GRID.T)


def test_to_device_converts_and_a_pool_makes_arrays(dev):
    array = dev.to_device([1, 2], dtype="f2")
    assert (array.dtype, array.to_host().tolist()) == (np.float16, [1, 2])
    array = dev.create_pool().empty((2, 3), "i2", stream=dev.create_stream())
    assert (array.shape, array.buffer.nbytes) == ((2, 3), 12)


def test_numpys_integer_is_an_index_though_it_has_dlpack(dev):
    assert np.array_equal(dev.to_device(GRID)[ExportingInteger(2), ::2].to_host(), GRID[2, ::2])


def test_wrong_indices_shapes_and_assignments_are_refused(dev):
    array = dev.to_device(GRID)
    wide = cudaffi.DeviceArray(array.buffer, (2, 6), "f4", strides=(0, 4))
    closed = array[0]
    closed.close()
    for call, error, message in [
        (lambda: array[[0, 1]], IndexError, "not a list; for fancy indexing, use cupy"),
        (lambda: array[GRID > 0], IndexError, "fancy"),
        (lambda: array[True], IndexError, "fancy"),
        (lambda: array[array[0, 0]], IndexError, "fancy"),
        (lambda: array[1.0], IndexError, "not a float"),
        (lambda: array[4], IndexError, "outside axis 0, whose length is 4"),
        (lambda: array[0, 0, 0], IndexError, "too many"),
        (lambda: array[..., ...], IndexError, "only one"),
        (lambda: array[::0], ValueError, "step cannot be zero"),
        (lambda: array.T.reshape(-1), ValueError, r"use .copy\(\)"),
        (lambda: array.reshape(5, -1), ValueError, "cannot take the shape"),
        (lambda: array.transpose(0, 0), ValueError, "once"),
        (lambda: array.T.view("u1"), ValueError, "without gaps"),
        (lambda: array.view("c16"), ValueError, "does not divide"),
        (lambda: array.item(), TypeError, "not one number"),
        (lambda: array.__setitem__(0, [1, 2]), ValueError, "cannot be broadcast"),
        (lambda: array.__setitem__(0, dev.zeros(6)), TypeError, "does not convert"),
        (lambda: array.view("u1").fill(256), OverflowError, "256"),
        (lambda: wide.copy_from(GRID[:2]), ValueError, "broadcast view"),
        (lambda: closed[0], ValueError, "closed"),
        (lambda: closed.copy(), ValueError, "closed"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert np.array_equal(array.to_host(), GRID)


def test_a_repr_tells_the_layout_and_asks_nothing_of_the_gpu(sim, dev):
    array = dev.empty((40, 30), "f4")
    column = array[:, 1]
    sim.take_trace()
    assert repr(array) == "<DeviceArray (40, 30) float32 on device 0, 4,800 bytes>"
    assert repr(column) == "<DeviceArray (40,) float32 on device 0, 160 bytes, strides (120,)>"
    assert sim.take_trace() == []
    assert repr(dev) == "<Device 0: Simulator, sm_90, 1 GiB>"
