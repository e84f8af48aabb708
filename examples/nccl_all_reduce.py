"""An all-reduce with one process for each GPU. The unique id reaches the others as a pickle."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import cudaffi
from cudaffi import driver as cu
from cudaffi import nccl

COUNT = 1 << 20


def work(identifier: "nccl.ncclUniqueId", rank: int, ranks: int) -> np.ndarray:
    dev = cudaffi.Device(rank)
    dev.make_current()
    comm = nccl.ncclCommInitRank(ranks, identifier, rank)
    x = dev.to_device(np.full(COUNT, rank + 1, np.float32))
    with dev.create_stream(nonblocking=True) as stream:
        nccl.ncclAllReduce(x, x, COUNT, nccl.ncclFloat32, nccl.ncclSum, comm, stream)
        total = x.to_host()
    nccl.ncclCommDestroy(comm)
    return total


def main() -> None:
    cu.cuInit(0)
    ranks, identifier = cu.cuDeviceGetCount(), nccl.ncclGetUniqueId()
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(ranks, multiprocessing.get_context("spawn")) as pool:
        for total in pool.map(work, [identifier] * ranks, range(ranks), [ranks] * ranks):
            np.testing.assert_array_equal(total, ranks * (ranks + 1) / 2)
    print(f"The sum is right on each of {ranks} ranks.")


if __name__ == "__main__":
    main()
