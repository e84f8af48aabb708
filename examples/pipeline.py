"""Batches go up, through a kernel and down on three streams, so that copies overlap kernels."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void soften(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = log1pf(expf(x[i]));
}
"""
BATCHES, LENGTH = 24, 1 << 18


def main() -> None:
    dev = cudaffi.Device(0)
    soften = cudaffi.Program(SOURCE).compile().kernel("soften")
    streams = [dev.create_stream(nonblocking=True) for _ in range(3)]
    inputs = np.random.default_rng(0).standard_normal((BATCHES, LENGTH), np.float32)
    outputs = dev.pinned(inputs.shape, np.float32)

    with dev.pin(inputs):
        for i in range(BATCHES):
            stream = streams[i % len(streams)]
            batch = dev.empty(LENGTH, np.float32, stream=stream)
            batch.copy_from(inputs[i], stream=stream, wait=False)
            soften(batch, LENGTH, grid=LENGTH // 256, block=256, stream=stream)
            batch.to_host(out=outputs[i], stream=stream, wait=False)
        for stream in streams:
            stream.synchronize()

    np.testing.assert_allclose(outputs, np.log1p(np.exp(inputs)), rtol=1e-5)
    print(f"The {BATCHES} batches match NumPy's.")


if __name__ == "__main__":
    main()
