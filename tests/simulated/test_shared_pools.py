"""A pool's buffers in another process. The simulator opens each as new memory full of a mark."""

import os
import pickle

import pytest
from support import process
from support.simulator import ReleaseThread

from cudaffi._system import handover

RECEIVE = """
    import pickle, cudaffi
    for _ in range(2):
        try:
            buffer = pickle.loads({!r})
        except pickle.UnpicklingError as error:
            print(error)
        else:
            buffer.copy_to(content := bytearray(buffer.nbytes))
            print(content.decode())
            del buffer
"""


@pytest.mark.windows
def test_an_ipc_pool_is_refused_on_windows(dev):
    with pytest.raises(ValueError, match="only on Linux"):
        dev.create_pool(ipc=True)


@pytest.mark.linux
def test_a_pickle_opens_for_as_long_as_its_buffer_is_there(sim, dev):
    before = sim.alive
    with dev.create_pool(ipc=True) as pool, pool.empty(8, "u1") as array:
        stored = pickle.dumps(array[2:5].buffer)
        assert pickle.loads(stored).handle == array[2:].handle
        assert process.output(RECEIVE.format(stored)).split() == ["ZZZ"] * 2
    ReleaseThread.until(lambda: sim.settle() == before)
    assert "this shared memory is gone" in process.output(RECEIVE.format(stored))


def test_pickling_a_plain_pools_buffer_says_to_pass_ipc(dev):
    with pytest.raises(TypeError, match="ipc=True"):
        pickle.dumps(dev.create_pool().allocate(8))


@pytest.mark.linux
def test_a_file_descriptor_is_handed_over_only_with_its_secret():
    address, secret = ticket = handover.offer(os.open(os.devnull, os.O_RDONLY))
    with pytest.raises(pickle.UnpicklingError):
        handover.fetch((address, bytes(len(secret))))
    os.close(handover.fetch(ticket))
    handover.withdraw(ticket)
    with pytest.raises(pickle.UnpicklingError):
        handover.fetch(ticket)
