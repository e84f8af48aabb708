"""A kernel is timed with events, and named and tied to its source for NVIDIA's profilers."""

import numpy as np
import nvtx

import cudaffi

SOURCE = """
extern "C" __global__ void twice(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
"""
LENGTH, REPEATS = 1 << 24, 20


def main() -> None:
    dev = cudaffi.Device(0)
    code = cudaffi.Program(SOURCE, name="twice.cu").compile(options=["-lineinfo"])
    stream = dev.create_stream()
    twice = code.kernel("twice").configure(threads=LENGTH, stream=stream)
    x, y = dev.to_device(np.ones(LENGTH, np.float32)), dev.empty(LENGTH, np.float32)
    twice(x, y, LENGTH)  # The first launch also loads the code.

    with nvtx.annotate("doubling"):
        start = stream.record()
        for _ in range(REPEATS):
            twice(x, y, LENGTH)
        seconds = stream.record().milliseconds_since(start) / 1000 / REPEATS
    np.testing.assert_array_equal(y.to_host(), 2)
    print(f"The kernel takes {seconds * 1e6:.0f} us, or {2 * x.nbytes / seconds / 1e9:.0f} GB/s.")


if __name__ == "__main__":
    main()
