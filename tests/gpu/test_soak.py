"""Mixed work on 16 threads ends with right results, and with memory where it began."""

import ctypes
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import kernels

import cudaffi

try:
    import torch
except ImportError:
    torch = None

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
THREADS = 16
WARM_UP_SECONDS = 8
M_MMAP_THRESHOLD = -3
ONE_CAPTURE = threading.Lock()


def through_arrays(dev, saxpy, stream, host):
    x, y = dev.to_device(host, stream=stream), dev.zeros(host.shape, host.dtype, stream=stream)
    saxpy(3, x, y, host.size, grid=-(-host.size // 256), block=256, stream=stream)
    return y.to_host(stream=stream)


def through_views(dev, saxpy, stream, host):
    x, out = dev.empty((host.size, 2), host.dtype, stream=stream), dev.pinned(host.size, host.dtype)
    x[:, 1].copy_from(host, stream=stream)
    y = x[::-1, 1].copy(stream=stream)
    saxpy(2, y, y, host.size, grid=-(-host.size // 256), block=256, stream=stream)
    y[::-1].to_host(out=out, stream=stream, wait=False)
    stream.synchronize()
    return out


def through_a_pool(dev, saxpy, stream, host):
    with dev.create_pool() as pool, dev.create_stream(nonblocking=True) as other:
        x = cudaffi.DeviceArray(pool.allocate(host.nbytes, stream=stream), host.shape, host.dtype)
        x.copy_from(host, stream=stream)
        other.wait(stream)
        saxpy(2, x, x, host.size, grid=-(-host.size // 256), block=256, stream=other)
        return x.to_host(stream=other)


def through_a_graph(dev, saxpy, stream, host):
    x, y, calls = (
        dev.to_device(host, stream=stream),
        dev.zeros(host.shape, host.dtype, stream=stream),
        [],
    )
    with cudaffi.Graph(dev) as graph:
        with graph.capture() as captured:
            saxpy(1, x, y, host.size, grid=-(-host.size // 256), block=256, stream=captured)
            captured.add_callback(calls.append, None)
        for _ in range(3):
            graph.launch(stream=stream)
        result = y.to_host(stream=stream)
    assert len(calls) == 3
    return result


def through_pinned_memory(dev, saxpy, stream, host):
    pinned, done = dev.allocate(host.nbytes, "pinned"), threading.Event()
    view = np.frombuffer(pinned.host_view(), host.dtype)
    view[:] = host
    with pytest.raises(cudaffi.CudaError):
        saxpy(2, pinned, pinned, host.size, grid=1, block=4096, stream=stream)
    saxpy(2, pinned, pinned, host.size, grid=-(-host.size // 256), block=256, stream=stream)
    stream.add_callback(done.set)
    assert done.wait(60)
    return view.copy()


def through_a_side_stream(dev, saxpy, stream, host):
    shape = {"grid": -(-host.size // 256), "block": 256}
    # PyTorch hands out the same 32 streams in turn, so threads would meet on them.
    with torch.cuda.stream(torch.cuda.ExternalStream(int(stream.handle))):
        x = torch.from_dlpack(dev.to_device(host))
        y = x.clone()
        saxpy(1, x, y, host.size, **shape)
        with dev.create_stream(nonblocking=True) as other:
            saxpy(1, x + 0, y, host.size, **shape, stream=other)
            cudaffi.asstream(torch.cuda.current_stream()).wait(other)
        return cudaffi.asarray(y).to_host()


def through_pytorchs_capture(dev, saxpy, stream, host):
    with torch.cuda.stream(torch.cuda.ExternalStream(int(stream.handle))):
        x, y = dev.to_device(host), torch.zeros(host.size, device="cuda")
        # It allows one capture at a time, and its own calls on other threads need this mode.
        with ONE_CAPTURE:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(capture_error_mode="thread_local")
            saxpy(1, x, y, host.size, grid=-(-host.size // 256), block=256)
            del x
            dev.empty(host.size)
            graph.capture_end()
            for _ in range(3):
                graph.replay()
            result = y.cpu().numpy()
            del graph
        return result


WAYS = [through_arrays, through_views, through_a_pool, through_a_graph, through_pinned_memory]
if torch:
    WAYS += [through_a_side_stream, through_pytorchs_capture]


def capture_without_us():
    with torch.cuda.stream(torch.cuda.Stream()):
        y, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        y.add_(1)
        graph.capture_end()
        for _ in range(3):
            graph.replay()
        y.cpu()


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def bytes_that_pytorch_keeps_per_capture(count=500):
    """It keeps host memory for each graph that it has captured, with or without cudaffi."""
    marks = []
    for _ in range(2):
        for _ in range(count):
            capture_without_us()
        torch.cuda.empty_cache()
        marks.append(resident_bytes())
    return max(0, marks[1] - marks[0]) // count


def work(dev, saxpy, seed, deadline):
    random = np.random.default_rng(seed)
    with dev.create_stream(nonblocking=True) as stream:
        turn = 0
        while time.monotonic() < deadline or turn < len(WAYS):
            size = 25_000_000 if turn % 256 == 0 and seed % 4 == 0 else random.integers(1, 50_000)
            host = random.integers(0, 1000, size, np.int32).astype(np.float32)
            assert np.array_equal(WAYS[turn % len(WAYS)](dev, saxpy, stream, host), 3 * host)
            turn += 1
    return turn


@pytest.mark.alone
def test_mixed_work_on_many_threads(pytestconfig):
    dev, seconds = cudaffi.Device(), pytestconfig.getoption("--soak")
    saxpy = cudaffi.Program(kernels.SAXPY).compile().kernel("saxpy")

    # Or each thread's arena would keep the last large NumPy temporary that it served.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)

    def run(threads, seconds):
        """The rounds that were done, and then the bytes in use on the device and on the host."""
        deadline = time.monotonic() + seconds
        rounds = sum(threads.map(lambda seed: work(dev, saxpy, seed, deadline), range(THREADS)))
        gc.collect()
        dev.synchronize()
        dev.trim()
        if torch:
            torch.cuda.empty_cache()
        return rounds, dev.memory_info().used, resident_bytes()

    per_capture = bytes_that_pytorch_keeps_per_capture() if torch else 0
    with ThreadPoolExecutor(THREADS) as threads:
        # The driver and the stager take their own memory on first need.
        _, device_before, host_before = run(threads, WARM_UP_SECONDS)
        rounds, device_after, host_after = run(threads, seconds)
    pytorchs_share = per_capture * (rounds // len(WAYS))
    print(
        f"{rounds} rounds; device {device_after - device_before:+} bytes, host "
        f"{host_after - host_before:+} bytes, of which PyTorch's captures {pytorchs_share}"
    )
    assert device_after - device_before <= 4 << 20
    assert host_after - host_before - pytorchs_share <= 32 << 20
