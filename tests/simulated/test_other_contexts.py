"""Older packages' streams, green contexts, and a second GPU."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.usefixtures("racing")
THRICE = range(3)
# The simulator's one green context, which is of the first device.
GREEN = 0x1100


@contextmanager
def current(context):
    cu.cuCtxPushCurrent(context)
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def without_the_protocol(module, name, attribute, handle):
    base = type(name, (), {"__module__": module})
    return type("Stream", (base,), {attribute: handle})()


@pytest.mark.parametrize("whose", ["PyTorch 2.9", "CuPy 13", "torch.accelerator"])
def test_streams_without_the_cuda_stream_protocol_are_taken(
    sim, dev, torch, kernel_of, their_stream, monkeypatch, whose
):
    class Generic:
        device, stream_id, device_index, device_type = SimpleNamespace(type="cuda"), 3, 0, 1

    handle, kernel = their_stream(), kernel_of()
    old = without_the_protocol("torch._C", "_CudaStreamBase", "cuda_stream", handle)
    monkeypatch.setattr(torch, "Stream", Generic, raising=False)
    monkeypatch.setattr(torch.cuda, "Stream", lambda **_: old, raising=False)
    stream = {
        "PyTorch 2.9": old,
        "CuPy 13": without_the_protocol("cupy.cuda.stream", "_BaseStream", "ptr", handle),
        "torch.accelerator": Generic(),
    }[whose]
    for _ in THRICE:
        kernel(threads=1, stream=stream)
        assert sim.launch_stream == handle == cudaffi.asstream(stream).handle
        cu.cuStreamSynchronize(stream)


def test_a_launch_without_arrays_follows_a_packages_side_stream(
    sim, dev, package, kernel_of, their_stream
):
    kernel = kernel_of("u64")
    with package.stream(side := their_stream()):
        array = package.empty()
        for _ in THRICE:
            kernel(array.data.ptr, threads=1)
            assert sim.launch_stream == side
            array.touch()


@pytest.mark.parametrize("given", ["tensor", "address", "tensor and stream"])
def test_work_inside_a_green_context_is_ordered_with_its_default_stream(
    dev, torch, kernel_of, given
):
    kernel, stream = kernel_of("u64"), dev.create_stream(nonblocking=True)
    with current(GREEN):
        for _ in THRICE:
            tensor = torch.empty()
            argument = tensor.data.ptr if given == "address" else tensor
            kernel(argument, threads=1, stream=stream if "stream" in given else None)
            tensor.touch()


def test_a_tensor_follows_the_current_stream_of_its_own_device(
    sim, dev, package, kernel_of, their_stream
):
    kernel, second = kernel_of("u64"), cudaffi.Device(1)
    own = second.create_stream(nonblocking=True)
    side = int(own.handle)
    with current(second._context.handle):
        package.use(side)
        tensor = package.empty()
    tensor.data.device_id = 1
    package.use(their_stream(), on_second_device=side)
    for _ in THRICE:
        kernel(tensor, threads=1)
        assert (sim.launch_stream, cu.cuCtxGetDevice()) == (side, 0)
    dev.enable_access(second)
    stream = dev.create_stream(nonblocking=True)
    for _ in THRICE:
        kernel(tensor, threads=1, stream=stream)
        cu.cuMemsetD8Async(tensor.data.ptr, 0, 1, side)
    sim.settle()
    with current(second._context.handle):
        package.reset()


@pytest.mark.parametrize("origin", ["pool", "growable"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1]], ids=["whole", "strided"])
def test_pool_and_virtual_memory_is_copied_between_devices(dev, origin, view):
    def make(device):
        growable = partial(device.allocate_growable, limit=64)
        buffer = (device.create_pool().allocate if origin == "pool" else growable)(64)
        return cudaffi.DeviceArray(buffer, 8, "f8")

    here, there, values = make(dev), make(cudaffi.Device(1)), np.arange(8.0)
    streams = [dev.create_stream(), cudaffi.Device(1).create_stream()]
    for stream in [None, *([None] if view.step else streams)]:
        here.copy_from(values := values + 1)
        there.copy_from(here[view], stream=stream)
        here.fill(0)
        here[view].copy_from(there, stream=stream)
        assert here.to_host().tolist() == values.tolist()
