"""Each launch is made twice, since only a kernel's later launches can run in C."""

import ctypes
import struct
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
from support import process
from support.threads import run_together

import cudaffi
from cudaffi import driver as cu
from cudaffi.core.resource import Resource
from cudaffi.core.shared import EAGER_EVENTS

ONE = {"grid": 1, "block": 1}


def arrived(sim, size):
    return bytes(sim.read(ctypes.c_char * size, "arguments"))


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        ("f32", 2, struct.pack("f", 2)),
        ("f32", 0.1, struct.pack("f", 0.1)),
        ("f32", float("inf"), struct.pack("f", float("inf"))),
        ("f32", np.float32(3), struct.pack("f", 3)),
        ("f32", ctypes.c_float(3), struct.pack("f", 3)),
        ("f64", np.float64(0.1), struct.pack("d", 0.1)),
        ("u32", -1, b"\xff" * 4),
        ("u32", 2**32 - 1, b"\xff" * 4),
        ("u32", cu.CUDA_ERROR_INVALID_VALUE, struct.pack("i", 1)),
        ("u8", True, b"\1"),
        ("u16", np.int16(-2), struct.pack("h", -2)),
        ("u64", 2**64 - 1, b"\xff" * 8),
        ("u64", None, bytes(8)),
        ("u64", cu.CUdeviceptr(9), struct.pack("Q", 9)),
        (8, np.complex64(1 + 2j), struct.pack("ff", 1, 2)),
        (2, np.float16(1), np.float16(1).tobytes()),
        (12, np.array([(1, 2, 3)], "i4,i4,i4")[0], struct.pack("3i", 1, 2, 3)),
    ],
)
def test_values_are_converted_by_the_kernels_own_parameters(
    sim, kernel_of, declared, value, expected
):
    kernel = kernel_of(declared)
    for _ in range(2):
        sim.read(ctypes.c_char * 16, "arguments").raw = b"?" * 16
        kernel(value, **ONE)
        assert arrived(sim, len(expected)) == expected


@pytest.mark.parametrize(
    ("declared", "value", "error", "message"),
    [
        ("u32", 2.0, TypeError, "must be an integer, not float"),
        ("u32", 2**32, OverflowError, "must be from -2147483648 to 4294967295"),
        ("u8", -129, OverflowError, "must be from -128"),
        ("f32", 1e39, OverflowError, "too large for a float"),
        ("f32", np.float64(1), TypeError, "float64 of 8 bytes, but the kernel takes a float"),
        ("f32", np.int32(1), TypeError, "int32, but the kernel takes a float"),
        ("u32", np.float32(1), TypeError, "the kernel takes a 32-bit integer"),
        ("u32", np.int64(1), TypeError, "of 8 bytes"),
        ("u32", None, TypeError, "must be an integer"),
        ("u64", np.zeros(4), TypeError, "ndarray on the host; copy it with Device.to_device"),
        ("u64", [1], TypeError, "list on the host"),
        (12, 1, TypeError, "12 bytes of a type that is not known"),
        (12, np.int64(1), TypeError, "takes 12 bytes"),
    ],
)
def test_wrong_values_are_refused_by_position(sim, kernel_of, declared, value, error, message):
    kernel = kernel_of("u32", declared)
    good = np.zeros(1, f"V{declared}")[0] if isinstance(declared, int) else 0
    for _ in range(2):
        before = sim.launches
        with pytest.raises(error, match=f"argument 2 of k .*{message}"):
            kernel(0, value, **ONE)
        assert sim.launches == before
        kernel(0, good, **ONE)


def test_arrays_structs_and_geometry_arrive(sim, dev, kernel_of):
    kernel, array, stream = kernel_of("u64", 8), dev.empty(4), dev.create_stream()
    geometry = {"grid": (2, 3), "block": [4, 5, np.int64(6)], "shared": 7, "stream": stream}
    launcher = kernel.configure(**geometry)
    for launch in [lambda *values: kernel(*values, **geometry), launcher] * 2:
        sim.read(ctypes.c_void_p, "launch_stream").value = None
        launch(array, cu.CUmemLocation(1, 5))
        assert arrived(sim, 16) == struct.pack("Qii", array.handle, 1, 5)
        assert list(sim.read(ctypes.c_uint * 7, "geometry")) == [2, 3, 1, 4, 5, 6, 7]
        assert sim.read(ctypes.c_void_p, "launch_stream").value == stream.handle
    stream.close()
    with pytest.raises(ValueError, match="Stream is closed"):
        launcher(array, cu.CUmemLocation())
    array.close()
    with pytest.raises(ValueError, match="argument 1 of k is a closed DeviceArray"):
        kernel(array, cu.CUmemLocation(), **ONE)


def test_a_launch_with_wrong_arguments_or_options_is_refused(dev, kernel_of):
    kernel = kernel_of("f32")
    kernel(1, **ONE)
    for launch, error, message in [
        (lambda: kernel(**ONE), TypeError, "takes 1 arguments, but 0"),
        (lambda: kernel(1, 2, **ONE), TypeError, "takes 1 arguments, but 2"),
        (lambda: kernel(1, grid=1), TypeError, "needs grid= and block="),
        (lambda: kernel(1), TypeError, "needs grid= and block="),
        (lambda: kernel(1, grid=0, block=1), ValueError, "grid must be at least 1"),
        (lambda: kernel(1, grid=1.0, block=1), TypeError, "grid must be an integer"),
        (lambda: kernel(1, grid=(1, 1, 1, 1), block=1), ValueError, "one to three dimensions"),
        (lambda: kernel(1, **ONE, thread=1), TypeError, "no option 'thread'"),
        (lambda: kernel(1, **ONE, stream=dev.empty(1)), TypeError, "stream must be a Stream"),
        (lambda: kernel(1, grid=3, block=1, cluster=2), ValueError, "multiple of the cluster"),
        (lambda: kernel(dev.empty(1), **ONE), TypeError, "argument 1 of k is an array"),
        (lambda: kernel.configure(**ONE)(1, grid=2), TypeError, "is configured"),
    ]:
        with pytest.raises(error, match=message):
            launch()


def test_without_ptx_sizes_come_from_the_driver_and_values_must_be_sized(sim):
    sim.expect_parameters([4, 8])
    kernel = cudaffi.ObjectCode(b"\x7fELF").kernel("k")
    for _ in range(2):
        kernel(np.float32(1), None, **ONE)
        for values, message in [
            ((1, None), "is a bare int"),
            ((np.int64(1), None), "takes 4 bytes"),
            ((), "takes 2"),
        ]:
            with pytest.raises(TypeError, match=message):
                kernel(*values, **ONE)


def test_without_ptx_or_parameter_sizes_only_sized_values_are_taken():
    code = """
        import cudaffi, numpy
        kernel = cudaffi.ObjectCode(b"\\x7fELF").kernel("k")
        kernel(numpy.int32(1), cudaffi.Device().empty(1), grid=1, block=1)
        try:
            kernel(1, grid=1, block=1)
        except TypeError as error:
            print(error)
    """
    assert "does not say what it takes" in process.output(code, CUDAFFI_CUDA="12.0")


def test_a_launch_goes_to_the_device_of_its_arrays(sim, dev, kernel_of):
    kernel, other = kernel_of("u64", "u64"), cudaffi.Device(1)
    here, there = dev.empty(1), other.empty(1)
    for array, context in [(here, 0x100), (there, 0x101)] * 2:
        kernel(array, array, **ONE)
        assert (sim.read(ctypes.c_void_p, "launch_context").value, cu.cuCtxGetCurrent()) == (
            context,
            0x100,
        )
    with pytest.raises(
        ValueError, match="argument 2 of k is on device 0, but the launch is on device 1"
    ):
        kernel(there, here, **ONE)
    dev.enable_access(other)
    kernel(here, there, **ONE)
    for unreachable in (other.create_pool().allocate(8), other.allocate_growable(8)):
        with pytest.raises(ValueError, match="argument 2 of k is .* memory of device 1"):
            kernel(here, unreachable, **ONE)


def test_plain_launches_do_not_enter_python(dev, kernel_of, mode):
    if mode != "api":
        pytest.skip("only the C engine avoids Python")
    kernel, stream, entered = kernel_of("f32", "u64", "u32", 8), dev.create_stream(), []
    values = (2, dev.empty(1), np.int32(1), cu.CUmemLocation())
    launcher = kernel.configure(grid=1, block=(1, 2), stream=stream)
    for profile in (
        None,
        lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name),
    ):
        sys.setprofile(profile)
        kernel(*values, grid=(1, 2), block=1, shared=8, stream=stream)
        launcher(*values)
        sys.setprofile(None)
    assert entered == []


def test_a_failed_launch_raises(sim, kernel_of):
    kernel = kernel_of()
    # After another stream has waited for this one, its next launches first record an event.
    for _ in range(EAGER_EVENTS + 1):
        kernel(**ONE)
    sim.fail_in = 1
    with pytest.raises(cudaffi.OutOfMemoryError, match="cuLaunchKernel"):
        kernel(**ONE)


def test_no_launch_is_lost_when_threads_use_their_own_streams(sim, dev, kernel_of):
    kernel, shared, before = kernel_of("u64", "u64", "f32"), dev.empty(1), sim.launches
    barrier = threading.Barrier(16)

    def work():
        barrier.wait()
        with dev.create_stream() as stream, dev.empty(1) as own:
            for turn in range(200):
                kernel(own, shared, turn, **ONE, stream=stream)

    run_together([work] * 16)
    assert sim.launches - before == 16 * 200


def test_a_streams_events_get_one_owner_when_two_threads_record_the_first(dev, monkeypatch):
    """A second owner would replace the first, whose release destroys the events that are in use."""
    stream, owners, both = dev.create_stream(), [], threading.Barrier(2)

    def slow_resource(*arguments):
        with suppress(threading.BrokenBarrierError):
            both.wait(0.2)
        owners.append(Resource(*arguments))
        return owners[-1]

    monkeypatch.setattr("cudaffi.core.ordering.timeline.Resource", slow_resource)
    run_together([stream._timeline.own_events] * 2)
    monkeypatch.undo()
    assert len(owners) == 1


def test_a_launch_by_vectorcall_packs_and_checks_its_arguments(sim, kernel_of, mode):
    """From 3.12 on Python calls kernels this way. The sanitizers run on 3.11, which does not."""
    if mode == "abi":
        pytest.skip("only the C engine has two calling conventions")
    vectorcall = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(("PyVectorcall_Call", ctypes.pythonapi))
    kernel = kernel_of("u32", "f32")
    launcher = kernel.configure(**ONE)
    for target, keywords in [(kernel, ONE | {"shared": 8}), (launcher, {})]:
        target(0, 0, **keywords)
        vectorcall(target, (3, 0.5), keywords)
        assert arrived(sim, 8) == struct.pack("If", 3, 0.5)
        with pytest.raises(TypeError, match="argument 1 of k"):
            vectorcall(target, (0.5, 3), keywords)
        with pytest.raises(TypeError, match="bogus"):
            vectorcall(target, (3, 0.5), keywords | {"bogus": 1})


def test_cluster_and_cooperative_reach_the_driver(sim, kernel_of):
    kernel = kernel_of()
    for options, cluster, cooperative in [
        ({"cluster": (2, 3)}, [2, 3, 1], 0),
        ({"cooperative": True}, [0, 0, 0], 1),
        ({"cluster": 2, "cooperative": True}, [2, 1, 1], 1),
        ({"cluster": None, "cooperative": False}, [0, 0, 0], 0),
    ] * 2:
        kernel(grid=(4, 6), block=5, shared=7, **options)
        assert list(sim.read(ctypes.c_uint * 7, "geometry")) == [4, 6, 1, 5, 1, 1, 7]
        assert (list(sim.read(ctypes.c_uint * 3, "cluster")), sim.cooperative) == (
            cluster,
            cooperative,
        )
