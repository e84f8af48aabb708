"""A pool's buffers in another process."""

import pickle

import numpy as np
import pytest
from support import process

import cudaffi

pytestmark = pytest.mark.gpu
WORK = """
    import pickle, cudaffi
    for _ in range(2):
        for buffer in pickle.loads({!r}):
            array = cudaffi.DeviceArray(buffer, buffer.nbytes // 4, "i4")
            array[...] = array.to_host() + 1
        buffer.device.synchronize()
        del buffer, array
"""


def test_another_process_works_on_the_same_memory():
    dev = cudaffi.Device(0)
    pool, stream = dev.create_pool(ipc=True), dev.create_stream(nonblocking=True)
    for turn in range(2):
        first, second = (pool.empty(n, "i4", stream=stream) for n in (6, 1 << 20))
        first.fill(turn, stream=stream), second.fill(10, stream=stream)
        stream.synchronize()
        process.output(WORK.format(pickle.dumps([first[1:3].buffer, second.buffer, first.buffer])))
        assert (first.to_host() - turn).tolist() == [2, 4, 4, 2, 2, 2]
        assert np.all(second.to_host() == 12)
