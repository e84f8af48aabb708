"""`await stream` and `await event`. While the simulator is stuck, no work ends."""

import asyncio
import threading

import pytest

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.usefixtures("racing")


@pytest.fixture(params=["stream", "event"])
def busy(request, sim, dev):
    stream = dev.create_stream(nonblocking=True)
    dev.empty(4).fill(0, stream=stream)
    sim.stuck = 1
    return stream if request.param == "stream" else stream.record()


async def started(awaitable):
    async def wait():
        await awaitable

    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    return task


def test_waits_never_block_and_take_no_thread_or_stream(sim, busy):
    async def main():
        waits, threads = sim.waits, threading.active_count()
        sim.take_trace()
        tasks = [await started(busy) for _ in range(40)]
        await asyncio.sleep(0.02)
        assert not any("StreamCreate" in call for call in sim.take_trace())
        assert (threading.active_count(), sim.waits) == (threads, waits)
        assert not any(task.done() for task in tasks)
        sim.busy = 0
        await asyncio.gather(*tasks)
        assert busy.is_done()
        await busy

    asyncio.run(main())


def test_awaiting_a_failed_kernel_raises(sim, busy):
    async def main():
        task = await started(busy)
        sim.failure = int(cu.CUDA_ERROR_ILLEGAL_ADDRESS)
        with pytest.raises(cudaffi.CudaError, match="ILLEGAL_ADDRESS"):
            await task

    asyncio.run(main())


def test_cancelling_ends_cleanly(sim, busy, caplog):
    async def main():
        task = await started(busy)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert caplog.text == ""


def test_awaiting_a_capturing_stream_is_refused(dev):
    async def main():
        with cudaffi.Graph(dev).capture() as stream:
            dev.empty(4).fill(0, stream=stream)
            with pytest.raises(ValueError, match="cannot be captured"):
                await stream

    asyncio.run(main())
