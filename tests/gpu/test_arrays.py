"""Views, the cache, pinned memory and large copies on real hardware."""

import multiprocessing
import pickle
import random
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import compute_sanitizer, process, strides, views
from support.threads import run_together

import cudaffi
from cudaffi import driver as cu
from cudaffi import runtime

pytestmark = pytest.mark.gpu
many = settings(max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
ONE = {"grid": 1, "block": 1}
SOURCE = """
extern "C" __global__ void late(float *x, float value) {
    for (int i = 0; i < 30; i++) __nanosleep(1000000);
    *x = value;
}
"""


@pytest.fixture(scope="module")
def dev():
    return cudaffi.Device(0)


@pytest.fixture(scope="module")
def late(dev):
    """It is warm, and so are the kernels of strided copies."""
    kernel, x = cudaffi.Program(SOURCE).compile().kernel("late"), dev.zeros((2, 2), "f4")
    kernel(x, 0, **ONE)
    x.T.copy().T.fill(1)
    dev.synchronize()
    return kernel


@many
@given(st.data())
def test_views_are_numpys(dev, data):
    views.check_views(dev, data)


@many
@given(st.data())
def test_assignments_are_numpys(dev, data):
    views.check_assignment(dev, data)


def test_any_copy_fill_and_transfer_is_numpys(dev):
    for seed in range(1000):
        strides.check_copy_and_fill(dev, seed)
        strides.check_transfers(dev, seed)


@pytest.mark.parametrize("name", strides.COPIES)
def test_each_strided_kernel(dev, name):
    strides.check_kernel(dev, name)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_nothing_in_the_strided_kernels(tool):
    done = compute_sanitizer.run([f"--tool={tool}"], "-m", "support.strides")
    assert (done.returncode, "all right" in done.stdout) == (0, True), done.stdout


@pytest.mark.slow
def test_a_transposition_beyond_31_bits(dev):
    rows, columns = 40_000, 60_004
    array, row = dev.empty((rows, columns), "u1"), (np.arange(columns) % 251).astype("u1")
    array[...] = row
    array[-1] = 255
    turned = array.T.copy()
    for index in (0, 32_767, 32_768, rows - 2):
        assert np.array_equal(turned[:, index].to_host(), row)
    assert turned[-1].to_host().tolist() == [row[-1]] * (rows - 1) + [255]


def test_large_host_arrays_of_any_layout(dev):
    cube = np.arange(300 * 301 * 302, dtype="f4").reshape(300, 301, 302)
    for view in (lambda a: a.T, lambda a: a[::-1].transpose(1, 2, 0), lambda a: a[:, ::2].T):
        host, out = view(cube), view(np.zeros_like(cube))
        array = dev.to_device(host, order="C")
        assert np.array_equal(array.to_host(), host)
        assert np.array_equal(array.to_host(out=out), host)
        assert np.array_equal(dev.to_device(host, "f8", order="C").to_host(), host)


def test_large_strided_copies(dev):
    host = np.arange(6000 * 6001, dtype="u4").reshape(6000, 6001)
    array = dev.to_device(host)
    assert np.array_equal(array[:, 17].to_host(), host[:, 17])
    assert np.array_equal(array.T.to_host(), host.T)
    for each in (array, host):
        each.reshape(-1)[1:] = each.reshape(-1)[:-1]
        each[::-1] = each
        each[:, 1::2] = np.arange(3000)
        each[::3, ::5] = 7
    assert np.array_equal(array.to_host(), host)


def test_indices_beyond_32_bits(dev):
    array = dev.zeros((3, (1 << 31) + 3), "u1")
    array[:, 1:] = 5
    assert array[:, :: (1 << 31) + 2].to_host().tolist() == [[0, 5]] * 3


def test_strided_copies_need_no_compiler():
    code = """
        import sys, numpy, cudaffi
        array = cudaffi.Device(0).to_device(numpy.eye(2))
        array[:, 0] = 3
        print(array.T.copy().to_host().tolist())
    """
    assert process.output(code, CUDAFFI_NVRTC_PATH="/absent") == "[[3.0, 3.0], [0.0, 1.0]]"


def test_views_and_copies_without_waiting_are_captured(dev):
    source, out, graph = dev.pinned(4, "f4"), dev.pinned((2, 4), "f4"), cudaffi.Graph(dev)
    with graph.capture() as stream:
        x = dev.empty((4, 2), "f4", stream=stream)
        x[:, 0].copy_from(source, stream=stream, wait=False)
        x[:, 1].fill(9, stream=stream)
        x.T.to_host(out=out, stream=stream, wait=False)
    del x
    for turn in range(3):
        source[:] = turn
        graph.launch()
        dev.synchronize()
        assert out.tolist() == [[turn] * 4, [9] * 4]


@pytest.mark.parametrize("first", ["default", "ours"])
def test_a_block_is_reused_only_after_its_last_use(dev, late, first):
    stream, other = (dev.create_stream(nonblocking=True) for _ in range(2))
    stream = stream if first == "ours" else None
    for _ in range(3):
        late(dev.empty(1, "f4", stream=stream), 1, **ONE, stream=stream)
        again = dev.empty(1, "f4", stream=stream)
        again.fill(2, stream=other)
        dev.synchronize()
        assert again == 2
        del again


def test_also_after_pytorchs_use_of_it(dev, late):
    torch = pytest.importorskip("torch")
    for _ in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            late(torch.from_dlpack(dev.empty(1, "f4")), 1, **ONE)
        arrays = [dev.zeros(1, "f4") for _ in range(8)]
        dev.synchronize()
        assert not any(arrays)


def test_pytorchs_tensors_are_sources_on_its_stream(dev, late):
    torch = pytest.importorskip("torch")
    ours = dev.zeros((3, 2), "f4")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(2, 3, device="cuda")
        for value in (1, 2, 3):
            late(tensor, value, **ONE)
            ours.copy_from(tensor.T)
            tensor.zero_()
            assert ours[0, 0] == value


def test_a_copy_without_waiting_returns_at_once(dev, late):
    stream, x = dev.create_stream(nonblocking=True), dev.zeros(1 << 20, "f4")
    source, out = np.ones(1 << 20, "f4"), dev.pinned(1 << 20, "f4")
    with dev.pin(source):
        for value in (2, 3):
            x.copy_from(source, stream=stream, wait=False)
            for _ in range(10):
                late(x, value, **ONE, stream=stream)
            x.to_host(out=out, stream=stream, wait=False)
            assert not stream.is_done()
            stream.synchronize()
            assert out[:2].tolist() == [value, 1]


@pytest.mark.parametrize("size", [(1 << 20) + 1, 5_000_011, 40_000_003])
def test_staged_copies_on_several_threads(dev, size):
    results = []

    def work(seed):
        source = np.random.default_rng(seed).integers(0, 256, size + seed, np.uint8)[seed:]
        results.extend(np.array_equal(dev.to_device(source).to_host(), source) for _ in range(5))

    run_together(lambda seed=seed: work(seed) for seed in range(4))
    assert results == [True] * 20


@pytest.mark.slow
def test_interrupts_at_any_moment_leave_copies_right():
    assert process.run("-m", "support.interrupts", 300, PYTHONPATH=process.PATH).stdout == "right\n"


@pytest.mark.slow
@pytest.mark.alone
def test_the_cache_is_bounded_and_gives_way(dev):
    dev.zeros(1).to_host()
    dev.trim()
    before, sizes, peak = dev.memory_info(), random.Random(0), 0
    for _ in range(1000):
        dev.empty(int(2 ** sizes.uniform(12, 27)), "u1")
        peak = max(peak, dev.memory_info().used - before.used)
    # The bound, and a quarter more than the one array that is alive.
    assert 64 << 20 < peak <= (1024 + 160) << 20
    with pytest.raises(cudaffi.OutOfMemoryError, match="bytes are wanted"):
        dev.empty(before.total + 1, "u1")
    [dev.empty(128 << 20, "u1") for _ in range(8)]
    assert dev.memory_info().free < before.free - (512 << 20)
    with dev.empty(before.free - (256 << 20), "u1"):
        assert dev.memory_info().free < 512 << 20
    dev.trim()


@pytest.mark.slow
@pytest.mark.alone
def test_a_loop_keeps_a_large_block_which_then_goes_back_by_itself(dev):
    def free():
        return cu.cuMemGetInfo()[0]

    dev.make_current()
    dev.trim()
    before, size = free(), min(2 << 30, dev.memory_info().total // 5)
    for _ in range(5):
        dev.empty(size, "u1")[:8].fill(1)
    dev.synchronize()
    assert free() <= before - size + (64 << 20)
    deadline = time.monotonic() + 30
    while free() < before - (64 << 20):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_many_small_arrays_keep_their_values_and_go_to_another_process(dev):
    arrays = [dev.empty(100, "i4") for _ in range(3000)]
    for number, array in enumerate(arrays):
        array.fill(number)
    # Two of one slab, which the receiver opens twice and closes one at a time.
    script = "a.fill(-1); a.close(); b.device.synchronize(); b.fill(-2); b.device.synchronize()"
    shared = {"a": arrays[2000].share(), "b": arrays[2002].share()}
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=(script, shared))
    worker.start()
    worker.join()
    expected = [{2000: -1, 2002: -2}.get(number, number) for number in range(3000)]
    assert worker.exitcode == 0
    assert [set(array.to_host().tolist()) for array in arrays] == [{each} for each in expected]
    del arrays, array, shared
    dev.trim()


@pytest.mark.slow
@pytest.mark.alone
def test_an_idle_pool_gives_way(dev):
    dev.trim()
    pool, stream = dev.create_pool(), dev.create_stream(nonblocking=True)
    size = dev.memory_info().free * 2 // 3
    for give_way in (lambda: dev.allocate(size).close(), dev.trim):
        pool.allocate(size, stream=stream).close()
        dev.synchronize()
        assert pool.reserved >= size
        give_way()
        assert pool.reserved == 0
        dev.synchronize()


def test_fortran_order_printing_and_pickles(dev):
    host = np.asfortranarray(np.arange(3e6).reshape(1500, 2000))
    array = dev.to_device(host, order="F")
    for each in (array, array.copy().copy(order="F"), pickle.loads(pickle.dumps(array))):
        each.buffer.copy_to(content := bytearray(host.nbytes))
        assert content == host.tobytes("F")
    assert (str(array), str(array[::-3, 5:])) == (str(host), str(host[::-3, 5:]))
    for _ in range(3):
        zeros = dev.zeros((30, 20), order="F")
        assert not zeros.to_host().any()
        zeros.fill(1)


def test_a_view_of_a_cached_array_goes_to_another_process(dev):
    dev.zeros(8, "u1")
    array = dev.to_device(np.arange(8, dtype="u1"))
    assert pickle.loads(pickle.dumps(array[4:].buffer)).handle == array.handle + 4
    script = "b.fill(9); b.device.synchronize()"
    spawn = multiprocessing.get_context("spawn")
    worker = spawn.Process(target=exec, args=(script, {"b": array[4:].buffer}))
    worker.start()
    worker.join()
    assert (worker.exitcode, array.to_host().tolist()) == (0, [0, 1, 2, 3, 9, 9, 9, 9])


def test_both_bindings_take_arrays(dev):
    array, out = dev.zeros((2, 4), "u1"), np.zeros(8, "u1")
    for _ in range(2):
        cu.cuMemsetD2D8(array, 4, 7, 2, 2)
        runtime.cudaMemcpy(out, array, 8, runtime.cudaMemcpyDeviceToHost)
        assert out.tolist() == [7, 7, 0, 0] * 2
        with pytest.raises(ValueError, match="holds 8 bytes, but the call needs 9"):
            cu.cuMemsetD2D8(array, 4, 7, 1, 3)
        with pytest.raises(ValueError, match="'src' holds 4 bytes"):
            runtime.cudaMemcpy(out, array[1], 8, runtime.cudaMemcpyDeviceToHost)
    assert cudaffi.DeviceArray.from_address(array.handle + 4, 2, "u1").to_host().tolist() == [7, 7]
