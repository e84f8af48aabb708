"""The cache at every size: changing sizes, many small arrays, and more than its limit."""

import pickle
import random
import time
from functools import partial

import numpy as np
import pytest
from support import process
from support.leaks import enters_python
from support.threads import run_together

import cudaffi
from cudaffi import driver as cu
from cudaffi.compat import driver as compat
from cudaffi.core import pickles
from cudaffi.core.context import uuid_of
from cudaffi.core.memory import bins, cache, receiving
from cudaffi.core.ordering import addresses

MIB = 1 << 20
# A sixteenth of the simulated device. LARGE is beyond that, and within a quarter.
LIMIT, LARGE = 64 * MIB, 100 * MIB


@pytest.fixture
def kernel(kernel_of):
    return partial(kernel_of("u64"), grid=1, block=1)


@pytest.fixture
def in_slabs(monkeypatch):
    monkeypatch.setattr(cache, "BLOCKS_BEFORE_SLABS", 0)


@pytest.fixture
def patient(monkeypatch):
    """However slowly a test runs, its allocations count as one loop."""
    monkeypatch.setattr(cache, "IDLE_SECONDS", 600)


def allocations(sim):
    trace = sim.take_trace()
    return trace.count("cuMemAlloc") - trace.count("cuMemHostAlloc")


def loop_over_a_large_temporary(sim, dev, turns=4):
    sim.take_trace()
    for _ in range(turns):
        dev.empty(LARGE, "u1")
    return allocations(sim)


def test_a_block_is_at_most_an_eighth_too_large_in_c_and_in_python(sim, dev, mode):
    for nbytes in (
        n + step for bits in range(25) for n in (1 << bits, 9 << bits) for step in (0, 1)
    ):
        assert nbytes <= bins.rounded(nbytes) <= max(nbytes * 9 // 8, nbytes + 511) or nbytes > MIB
        if nbytes < LIMIT:
            assert enters_python(partial(dev.empty, nbytes, "u1")) == (mode == "abi")
            assert dev.empty(nbytes, "u1")._resource.nbytes == bins.rounded(nbytes)
            dev.trim()


@pytest.mark.parametrize("alive", [0, 4, 16])
def test_random_sizes_need_no_driver_and_stay_within_the_bound(sim, dev, patient, alive):
    before, choices, arrays, held, live, misses = sim.allocated, random.Random(0), [], 0, 0, []
    for _ in range(2000):
        arrays.append(dev.empty(int(2 ** choices.uniform(12, 23)), "u1"))
        misses.append(allocations(sim))
        held, live = max(held, sim.allocated - before), max(live, sum(a.nbytes for a in arrays))
        if len(arrays) > alive:
            del arrays[choices.randrange(len(arrays))]
    assert sum(misses[1000:]) <= 10
    assert held <= 1.25 * live + LIMIT
    arrays.clear()
    dev.trim()
    assert sim.allocated == before


def test_what_larger_blocks_waste_is_bounded(sim, dev):
    before, kept = sim.allocated, []
    for _ in range(12):
        dev.empty(16 * MIB, "u1")
        kept.append(dev.empty(4 * MIB, "u1"))
    dev.trim()
    assert 48 * MIB < sim.allocated - before <= 48 * MIB + LIMIT // 2


def test_reuse_of_a_larger_block_waits_for_its_earlier_work(dev, kernel, racing):
    for stream in [dev.create_stream(nonblocking=True) for _ in range(3)]:
        kernel(first := dev.empty(3000, "u1"))
        address, first = first._address, None
        kernel(second := dev.empty(1000, "u1"), stream=stream)
        assert second._address == address
        second.to_host()
        del second


def test_a_large_block_is_freed_at_once_until_a_loop_wants_it_again(sim, dev, patient, mode):
    before = sim.allocated
    dev.empty(LARGE, "u1")
    dev.synchronize()
    assert sim.allocated == before
    assert loop_over_a_large_temporary(sim, dev, 20) == 1
    assert enters_python(partial(dev.empty, LARGE, "u1")) == (mode == "abi")


def test_a_loop_may_have_several_large_temporaries(sim, dev, patient):
    for _ in range(6):
        sim.take_trace()
        [dev.empty(size * MIB, "u1") for size in (70, 50, 90)]
    assert allocations(sim) == 0


def test_a_loop_keeps_at_most_a_quarter_of_the_device(sim, dev, patient):
    before = sim.allocated
    for _ in range(6):
        [dev.empty(LARGE, "u1") for _ in range(4)]
    dev.synchronize()
    assert (sim.allocated - before) // LARGE == 2


def test_a_block_is_not_kept_unless_as_much_is_free_for_others(sim, dev, patient):
    free, sim.free_bytes = sim.free_bytes, 2 * LARGE - 1
    try:
        assert loop_over_a_large_temporary(sim, dev) == 4
    finally:
        sim.free_bytes = free


def test_no_loop_raises_a_bound_that_the_user_has_set():
    code = """
        import ctypes, os, cudaffi
        library, dev = ctypes.CDLL(os.environ["CUDAFFI_DRIVER_PATH"]), cudaffi.Device(0)
        for _ in range(4):
            dev.empty(100 << 20, "u1")
            dev.synchronize()
        print(ctypes.c_int64.in_dll(library, "allocated").value >> 20)
    """
    assert process.output(code, CUDAFFI_MEMORY_CACHE_MB="64") == "0"


@pytest.mark.parametrize("what", ["whole blocks", "slabs", "a loop's large block"])
def test_idle_memory_goes_back_by_itself(sim, dev, patient, monkeypatch, request, what):
    before = sim.allocated
    if what == "a loop's large block":
        loop_over_a_large_temporary(sim, dev)
    else:
        [dev.empty(10 * MIB if what == "whole blocks" else 1 << 17, "u1") for _ in range(4)]
        [dev.empty(1 << 17, "u1") for _ in range(400 * (what == "slabs"))]
    dev.synchronize()
    assert sim.allocated - before >= 40 * MIB
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0)
    thread = request.getfixturevalue("release_thread")
    thread.until(lambda: sim.allocated == before and dev._cache.room == LIMIT)


def test_a_block_goes_back_though_the_driver_was_slow_to_give_it(
    sim, dev, monkeypatch, release_thread
):
    def allocate_slowly(nbytes):
        time.sleep(0.1)  # The release thread looks at a cache that does not have the block yet.
        return allocate(nbytes)

    before, allocate = sim.allocated, cu.cuMemAlloc
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0)
    monkeypatch.setattr(cu, "cuMemAlloc", allocate_slowly)
    dev.empty(60 * MIB, "u1")
    release_thread.until(lambda: sim.allocated == before)


def test_idle_slabs_beyond_the_limit_go_back_at_a_synchronise(sim, dev, in_slabs):
    before = sim.allocated
    [dev.empty(1 << 18, "u1") for _ in range(2 * LIMIT >> 18)]
    dev.synchronize()
    assert sim.allocated - before <= LIMIT


def test_releasing_idle_memory_spares_blocks_in_use_and_a_busy_device(sim, dev, kernel):
    def look_twice(between):
        for _ in range(2):
            between()
            dev._cache._release_idle()
        return dev._cache.unused

    assert look_twice(lambda: dev.empty(40 * MIB, "u1").device.synchronize()) == 40 * MIB
    sim.busy, running = 1, dev.create_stream(nonblocking=True)
    kernel(dev.allocate(8), stream=running)
    assert look_twice(dev.create_event) == 40 * MIB
    assert look_twice(dev.synchronize) == 0


def test_many_small_arrays_share_few_allocations(sim, dev):
    before, count = sim.allocated, 0
    arrays = []
    for number in range(5000):
        arrays.append(dev.empty(100, "f4"))
        arrays[-1].fill(number)
        count += allocations(sim)
    assert count == cache.BLOCKS_BEFORE_SLABS + 5
    assert all((array.to_host() == number).all() for number, array in enumerate(arrays))
    last = arrays[-1]
    arrays.clear()
    dev.trim()
    assert (sim.allocated - before) // (512 << 10) == 1
    assert (last.to_host() == 4999).all()


def test_arrays_in_one_slab_do_not_wait_for_each_other(sim, dev, racing, in_slabs):
    first, second = (dev.create_stream(nonblocking=True) for _ in range(2))
    arrays = [dev.zeros(8, stream=stream) for stream in (first, second)]
    assert abs(arrays[0]._address - arrays[1]._address) == 512
    assert not sim.is_ordered(first, second)


@pytest.mark.parametrize("how", ["export", "address"])
def test_an_exported_block_of_a_slab_is_reused_only_after_the_consumers_work(
    sim, dev, torch, racing, their_stream, in_slabs, how
):
    size, neighbour = 1 << 18, dev.empty(1 << 18, "u1")
    with torch.stream(their_stream()):
        array = dev.empty(size, "u1")
        if how == "export":
            torch.from_dlpack(array).touch()
        else:
            cu.cuMemsetD8Async(array.handle, 0, 1, torch.current)
    address, array = array._address, None
    others = [dev.zeros(size, "u1") for _ in range(22)]
    assert address not in [each._address for each in (neighbour, *others)]
    dev.synchronize()
    assert dev.zeros(size, "u1")._address == address


def test_a_slab_is_freed_only_after_another_devices_work(sim, dev, racing, in_slabs):
    other = cudaffi.Device(1)
    stream, kept = other.create_stream(nonblocking=True), other.empty(8)
    arrays = [dev.empty(8) for _ in range(3)]
    kept.copy_from(arrays[-1], stream=stream)
    del arrays
    dev.trim()
    assert stream.is_done()


def test_a_shared_block_of_a_slab_is_sent_as_its_own_range(sim, dev, in_slabs):
    first, second = (dev.to_device(np.full(8, value)) for value in (1, 2))
    reduced = second.buffer.__reduce__()
    assert reduced[1][-2:] == (second._address - first._address, 64)
    address, second = second._address, None
    dev.trim()
    assert address not in [each._address for each in [dev.empty(8, "i8") for _ in range(1100)]]
    arrived = reduced[0](*reduced[1])
    assert cudaffi.DeviceArray(arrived, 8, "i8").to_host().tolist() == [2] * 8


def test_received_blocks_of_one_slab_are_each_found_by_their_address(dev, monkeypatch):
    # The driver gives the same pointer for a handle that is open already.
    slab, closed = dev.allocate(8192), []
    monkeypatch.setattr(
        cu, "cuIpcOpenMemHandle", lambda handle, flags: cu.CUdeviceptr(slab._address)
    )
    monkeypatch.setattr(cu, "cuIpcCloseMemHandle", lambda pointer: closed.append(int(pointer)))
    monkeypatch.setattr(pickles, "receive", lambda what, ticket, open_it: open_it(lambda: None))
    uuid, offsets = uuid_of(dev.ordinal), [4096 + 8, 1024]
    arrived = [receiving.restore(uuid, (), bytes(64), None, 512, at, 400) for at in offsets]
    found = [int(each.handle) for each in arrived]
    assert found == [slab._address + at for at in offsets]
    owners = [addresses._registry.find(each).owner() for each in found]
    assert owners == [each._live() for each in arrived]
    del arrived, owners
    dev.synchronize()
    assert closed == [slab._address] * 2


def test_the_binding_refuses_an_ipc_handle_that_would_open_at_another_array(dev, in_slabs):
    first, second = dev.empty(8), dev.empty(8)
    for _ in range(2):
        assert cu.cuIpcGetMemHandle(first) == cu.cuIpcGetMemHandle(dev.allocate(8))
        for form in (second, second.handle, int(second.handle)):
            with pytest.raises(ValueError, match=r"'dptr' is one of several .* array.share\(\)"):
                cu.cuIpcGetMemHandle(form)


def test_compat_refuses_an_ipc_handle_that_would_open_at_another_array(dev, in_slabs):
    first, second = dev.empty(8), dev.empty(8)
    for _ in range(3):
        assert compat.cuIpcGetMemHandle(int(first.handle))[0] == compat.CUresult.CUDA_SUCCESS
        for form in (int(second.handle), compat.CUdeviceptr(int(second.handle))):
            with pytest.raises(ValueError, match="'dptr' is one of several"):
                compat.cuIpcGetMemHandle(form)


def test_a_large_array_that_another_process_had_is_not_reused(sim, dev, patient):
    loop_over_a_large_temporary(sim, dev)
    pickle.loads(pickle.dumps(dev.empty(LARGE, "u1").share()))
    dev.synchronize()
    assert loop_over_a_large_temporary(sim, dev) == 1


def test_idle_slabs_make_no_allocation_fail(sim, dev):
    sim.capacity = sim.allocated + 40 * MIB
    [dev.empty(1 << 17, "u1") for _ in range(200)]
    assert dev.allocate(38 * MIB).nbytes == 38 * MIB


def test_threads_never_get_the_same_block(dev, monkeypatch, release_thread):
    monkeypatch.setattr(cache, "BLOCKS_BEFORE_SLABS", 4)

    def work(number):
        choices = random.Random(number)
        for turn in range(40):
            sizes = choices.choices([60_000, 100_000, 300_000, 600_000], k=6)
            arrays = [dev.empty(size, "u1")[:8] for size in sizes]
            for index, array in enumerate(arrays):
                array.fill(8 * number + index)
            if turn % 10 == number:
                dev.trim()
            results.append([a.to_host()[0] - 8 * number for a in arrays] == list(range(6)))

    results = []
    run_together(partial(work, number) for number in range(4))
    dev.trim()
    assert (results, dev._cache.unused, dev._cache.surplus) == ([True] * 160, 0, 0)


@pytest.mark.parametrize("last_step", ["pass", "cache_of(context_of(0))._slabs.settle()"])
def test_slabs_are_freed_at_exit(last_step):
    """The release thread may have begun to settle the blocks whose address was taken."""
    code = f"""
        import atexit, ctypes, os
        library = ctypes.CDLL(os.environ["CUDAFFI_DRIVER_PATH"])
        atexit.register(lambda: print(ctypes.c_int64.in_dll(library, "allocated").value))
        import cudaffi
        from cudaffi.core.context import context_of
        from cudaffi.core.memory.cache import cache_of
        arrays = [cudaffi.Device(0).zeros(8) for _ in range(3000)]
        arrays[-1].handle
        del arrays
        cudaffi.Device(0).synchronize()
        {last_step}
    """
    assert process.output(code) == "0"
