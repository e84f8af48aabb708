"""The GPU soak's kinds of work, on 16 threads. The simulator sees every leaked handle."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cudaffi

THREADS = 16
ROUNDS = 120
HOST = np.arange(64, dtype=np.float32)


def through_arrays(dev, kernel, stream):
    x = dev.to_device(HOST, stream=stream)
    kernel(x, grid=1, block=1, stream=stream)
    return x.to_host(stream=stream)


def through_a_pool(dev, kernel, stream):
    with dev.create_pool() as pool, dev.create_stream(nonblocking=True) as other:
        x = cudaffi.DeviceArray(pool.allocate(HOST.nbytes, stream=stream), HOST.shape, HOST.dtype)
        x.copy_from(HOST, stream=stream)
        other.wait(stream)
        kernel(x, grid=1, block=1, stream=other)
        return x.to_host(stream=other)


def through_a_graph(dev, kernel, stream):
    x = dev.to_device(HOST, stream=stream)
    with cudaffi.Graph(dev) as graph:
        with graph.capture() as captured:
            kernel(x, grid=1, block=1, stream=captured)
            captured.add_callback(int)
        graph.launch(stream=stream)
        return x.to_host(stream=stream)


@pytest.mark.slow
def test_mixed_work_on_many_threads_leaks_nothing_and_invalidates_no_capture(
    dev, sim, kernel_of, release_thread
):
    kernel, ways = kernel_of("u64"), [through_arrays, through_a_pool, through_a_graph]

    def work(first):
        with dev.create_stream(nonblocking=True) as stream:
            for turn in range(first, first + ROUNDS):
                assert np.array_equal(ways[turn % len(ways)](dev, kernel, stream), HOST)

    work(0)
    before = sim.settle()
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(work, range(THREADS)))
    assert (sim.settle(), sim.take_faults()) == (before, [])
