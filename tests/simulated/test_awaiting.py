"""`await stream` and `await event`. The simulator calls back when a test says so."""

import asyncio
import threading

import pytest

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.usefixtures("racing")


@pytest.fixture(params=["stream", "event"])
def busy(request, dev):
    stream = dev.create_stream(nonblocking=True)
    dev.empty(4).fill(0, stream=stream)
    return stream if request.param == "stream" else stream.record()


async def started(awaitable):
    async def wait():
        await awaitable

    task = asyncio.create_task(wait())
    await asyncio.sleep(0)
    return task


def test_waits_use_no_thread_and_no_polling(sim, busy):
    async def main():
        threads, waits = threading.active_count(), sim.own_waits
        tasks = [await started(busy) for _ in range(20)]
        sim.take_trace()
        await asyncio.sleep(0.02)
        assert (sim.take_trace(), threading.active_count(), sim.own_waits) == ([], threads, waits)
        assert not any(task.done() for task in tasks)
        sim.library.announce(0)
        await asyncio.gather(*tasks)
        assert busy.is_done()
        await busy

    asyncio.run(main())


def test_a_failed_kernel_raises(sim, busy):
    async def main():
        task = await started(busy)
        sim.library.announce(int(cu.CUDA_ERROR_ILLEGAL_ADDRESS))
        with pytest.raises(cudaffi.CudaError, match="ILLEGAL_ADDRESS"):
            await task

    asyncio.run(main())


def test_cancelling_and_a_closed_loop_end_cleanly(sim, busy, caplog):
    async def main(announces):
        task = await started(busy)
        task.cancel()
        if announces:
            sim.library.announce(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.sleep(0)

    asyncio.run(main(False))
    asyncio.run(main(True))
    assert caplog.text == ""


def test_a_capturing_stream_is_refused(dev):
    async def main():
        with cudaffi.Graph(dev).capture() as stream:
            dev.empty(4).fill(0, stream=stream)
            with pytest.raises(ValueError, match="cannot be captured"):
                await stream

    asyncio.run(main())
