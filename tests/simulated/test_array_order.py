"""C and Fortran order, and host arrays that could mean two things."""

import sys

import numpy as np
import pytest

import cudaffi
from cudaffi.core.backend import IS_COMPILED

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
FORTRAN = np.asfortranarray(CUBE)
MASKED = np.ma.masked_equal(np.float32([1, -9999, 3]), -9999)
ORDERS = pytest.mark.parametrize("order", ["C", "F"])


def memory_of(array):
    array.buffer.copy_to(content := bytearray(array.nbytes))
    return content


@ORDERS
@pytest.mark.parametrize("host", [CUBE, FORTRAN, FORTRAN[:, ::-2], FORTRAN.astype(">f4")])
def test_order_sets_the_memory_layout_and_keeps_the_values(dev, host, order):
    other = dev.to_device(host, order="CF".replace(order, ""))
    expected = host.astype("f4", order=order)
    for array in (dev.to_device(host, order=order), other.copy(order=order)):
        assert (array.strides, memory_of(array)) == (expected.strides, expected.tobytes(order))
        assert np.array_equal(array.to_host(), host)
        assert np.array_equal(array.to_host(out=np.zeros_like(expected)), host)


@ORDERS
def test_new_arrays_have_numpys_strides(dev, order):
    for _ in range(3):
        dev.empty(CUBE.shape, "f4").fill(7)
        zeros = dev.zeros(CUBE.shape, "f4", order=order)
        assert not any(memory_of(zeros))
        made = [maker.empty(CUBE.shape, "f4", order=order) for maker in (dev, dev.create_pool())]
        assert {array.strides for array in (zeros, *made)} == {CUBE.copy(order).strides}


@pytest.mark.skipif(not IS_COMPILED, reason="it needs the objects' C")
@ORDERS
def test_allocating_with_an_order_stays_in_c(dev, order):
    entered = []
    for profile in (None, None, lambda frame, event, _: event == "call" and entered.append(frame)):
        sys.setprofile(profile)
        dev.empty((3, 4), "f4", order=order)[1:]
        dev.zeros((3, 4), "f4", order=order)
        sys.setprofile(None)
    assert entered == []


def test_a_transfer_in_fortran_order_needs_no_kernel(sim, dev):
    array = dev.to_device(FORTRAN, order="F")
    array.to_host(out=np.empty_like(FORTRAN))
    assert "cuLaunchKernel" not in sim.take_trace()


@pytest.mark.parametrize("host", [FORTRAN, CUBE[0].T, FORTRAN[:, :2, 0], FORTRAN[:, None, ::-1]])
def test_a_host_array_in_fortran_order_needs_an_explicit_order(sim, dev, host):
    for dtype in (None, "f8"):
        with pytest.raises(ValueError, match=r'in Fortran order.*order="F".*order="C"'):
            dev.to_device(host, dtype)
    assert "cuMemAlloc" not in sim.take_trace()


@pytest.mark.parametrize(
    "host",
    [
        FORTRAN[:, :1, 0],
        FORTRAN[0, 0],
        FORTRAN[:0],
        CUBE.transpose(2, 0, 1),
        np.broadcast_to(np.arange(3), (2, 3)),
    ],
)
def test_a_host_array_that_is_not_clearly_fortran_gets_c_order(dev, host):
    assert memory_of(dev.to_device(host)) == host.tobytes()


def test_a_copy_is_in_c_order_unless_told(dev):
    assert dev.to_device(FORTRAN, order="F").copy().strides == CUBE.strides


@pytest.mark.parametrize("order", ["K", "f", "", 1])
def test_an_order_other_than_c_or_f_is_refused(dev, order):
    array = dev.zeros((2, 3))
    dev.zeros((2, 3))
    for make, arguments in [(dev.empty, [6]), (dev.zeros, [6]), (dev.to_device, [CUBE])]:
        with pytest.raises(ValueError, match="order must be one of 'C', 'F'"):
            make(*arguments, order=order)
    with pytest.raises(ValueError, match="order must be one of 'C', 'F'"):
        array.copy(order=order)


def test_an_array_with_masked_elements_is_refused(dev):
    array, records = dev.zeros(3, "f4"), np.ma.array(np.zeros(1, "f4,i4"), mask=[(False, True)])
    for call in [
        lambda: dev.to_device(MASKED),
        lambda: dev.to_device([[MASKED], [MASKED.data]]),
        lambda: dev.to_device(records),
        lambda: array.copy_from(MASKED),
        lambda: array.buffer.copy_from(MASKED),
        lambda: array.__setitem__(..., MASKED),
        lambda: array.__setitem__(0, MASKED[1]),
        lambda: array.fill(MASKED[1]),
        lambda: array.to_host(out=MASKED.copy()),
        lambda: cudaffi.Texture(MASKED),
        lambda: cudaffi.Texture(array).copy_from(MASKED),
    ]:
        with pytest.raises(ValueError, match=r"masked elements.*array.filled\(value\)"):
            call()
    assert not array.to_host().any()


def test_a_masked_array_without_masked_elements_is_taken(dev):
    for host in (MASKED[::2], np.ma.array([1, 3])):
        assert dev.to_device(host).to_host().tolist() == [1, 3]
