"""What gives way before an allocation fails, and what the error accounts for."""

import pickle

import pytest

import cudaffi

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _four_mebibytes_free(sim):
    sim.capacity = sim.allocated + 4 * MIB


def idle_pool(dev, **options):
    pool = dev.create_pool(**options)
    pool.allocate(3 * MIB)
    dev.synchronize()
    assert (pool.used, pool.reserved) == (0, 3 * MIB)
    return pool


@pytest.mark.parametrize("way", ["array", "buffer", "another pool"])
def test_an_idle_pool_is_trimmed_before_an_allocation_fails(dev, way):
    pool = idle_pool(dev)
    if way == "array":
        made = dev.empty(2 * MIB, "u1")
    else:
        made = (dev if way == "buffer" else dev.create_pool()).allocate(2 * MIB)
    assert (made.nbytes, pool.reserved) == (2 * MIB, 0)


def test_a_closed_pool_that_one_buffer_keeps_is_trimmed_before_an_allocation_fails(dev):
    with idle_pool(dev) as pool:
        kept = pool.allocate(8)
    assert (dev.allocate(2 * MIB).nbytes, kept.nbytes) == (2 * MIB, 8)


def test_a_device_trims_its_own_pools(dev):
    pool = idle_pool(dev)
    cudaffi.Device(1).trim()
    assert pool.reserved == 3 * MIB
    dev.trim()
    assert pool.reserved == 0


@pytest.mark.linux
def test_the_error_counts_what_a_pool_could_not_give_back(dev):
    with idle_pool(dev, ipc=True), pytest.raises(cudaffi.OutOfMemoryError) as caught:
        dev.allocate(2 * MIB)
    assert "Its pools have 3,145,728 more" in str(caught.value)


def test_the_error_counts_what_is_kept_for_other_processes(dev):
    stored = pickle.dumps(dev.allocate(3 * MIB))
    with pytest.raises(cudaffi.OutOfMemoryError, match="3,145,728 are shared with other processes"):
        dev.allocate(2 * MIB)
    pickle.loads(stored)
    assert dev.allocate(2 * MIB).nbytes == 2 * MIB
