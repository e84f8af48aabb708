"""Split the SMs in two, and see that each partition's kernels stay on its own. Needs CUDA 12.4."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void where(unsigned *sm) {
    asm("mov.u32 %0, %%smid;" : "=r"(sm[blockIdx.x]));
    __nanosleep(10000);
}
"""
BLOCKS = 4096


def main() -> None:
    dev = cudaffi.Device(0)
    where = cudaffi.Program(SOURCE).compile().kernel("where")
    used = []
    for partition in dev.split([16, 16]):
        with partition, partition.create_stream() as stream:
            sms = dev.empty(BLOCKS, np.uint32)
            where(sms, grid=BLOCKS, block=1, stream=stream)
            used.append(np.unique(sms.to_host(stream=stream)))
            assert len(used[-1]) <= partition.sm_count
    np.testing.assert_array_equal(np.intersect1d(*used), [])
    print(f"The partitions ran on {len(used[0])} and {len(used[1])} SMs, and shared none.")


if __name__ == "__main__":
    main()
