"""Two processes share a buffer: pickling sends its IPC handle, and the compiled kernel too."""

import multiprocessing

import numpy as np

import cudaffi

SOURCE = 'extern "C" __global__ void twice(int *x) { x[threadIdx.x] *= 2; }'


def work(kernel: cudaffi.Kernel, buffer: cudaffi.Buffer) -> None:
    with buffer:
        kernel(buffer, grid=1, block=buffer.nbytes // 4)
        buffer.device.synchronize()


def main() -> None:
    host = np.arange(256, dtype=np.int32)
    array = cudaffi.Device(0).to_device(host)
    kernel = cudaffi.Program(SOURCE).compile().kernel("twice")
    # CUDA does not survive a fork. The buffer must stay open here while the worker uses it.
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(kernel, array.buffer))
    worker.start()
    worker.join()
    np.testing.assert_array_equal(array.to_host(), 2 * host)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
