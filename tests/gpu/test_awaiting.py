"""`await stream` and `await event`, on the real driver."""

import asyncio
import threading

import pytest
from support import process

import cudaffi

pytestmark = pytest.mark.gpu
SOURCE = """
extern "C" __global__ void until(const volatile int *flag, int *out) {
    for (int i = 0; i < 20000 && *flag == 0; i++) __nanosleep(1000000);
    *out = *flag;
}
"""


@pytest.mark.parametrize("kind", ["stream", "event"])
def test_other_tasks_run_meanwhile(kind):
    dev, until = cudaffi.Device(0), cudaffi.Program(SOURCE).compile().kernel("until")
    flag, out, stream = dev.pinned(1, "i4"), dev.pinned(1, "i4"), dev.create_stream()

    async def wait(awaitable):
        await awaitable
        return out[0]

    async def main():
        for turn in (1, 2, 3):
            flag[0] = 0
            until(flag.ctypes.data, out.ctypes.data, threads=1, stream=stream)
            awaitable = stream if kind == "stream" else stream.record()
            threads = threading.active_count()
            cancelled, *tasks = [asyncio.create_task(wait(awaitable)) for _ in range(20)]
            await asyncio.sleep(0.02)
            assert (any(task.done() for task in tasks), threading.active_count()) == (0, threads)
            cancelled.cancel()
            flag[0] = turn
            assert await asyncio.gather(*tasks) == [turn] * 19

    asyncio.run(main())


PROGRAM = """
    import asyncio, cudaffi
    source = '''extern "C" __global__ void late(int *p) {
        for (int i = 0; i < 200; i++) __nanosleep(1000000);
        *p = 1;
    }'''
    dev, late = cudaffi.Device(0), cudaffi.Program(source).compile().kernel("late")
    stream = dev.create_stream()
"""


@pytest.mark.parametrize("awaited", ["stream", "stream.record()"])
def test_a_failed_kernel_raises(awaited):
    code = f"""{PROGRAM}
    async def main():
        late(None, threads=1, stream=stream)
        try:
            await {awaited}
        except cudaffi.CudaError as error:
            print(error.code.name)
    asyncio.run(asyncio.wait_for(main(), 30))
    """
    assert process.output(code) == "CUDA_ERROR_ILLEGAL_ADDRESS"


def test_a_loop_that_closes_first_ends_silently():
    code = f"""if 1:{PROGRAM}
    async def main():
        late(dev.empty(1, "i4"), threads=1, stream=stream)
        asyncio.ensure_future(stream)
        await asyncio.sleep(0.01)
    asyncio.run(main())
    """
    assert process.run("-c", code).stderr == ""
