"""y = 2x + y on the GPU."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""


def main() -> None:
    a, b = np.random.default_rng(0).random((2, 8000), dtype=np.float32)
    dev = cudaffi.Device(0)
    saxpy = cudaffi.Program(SOURCE).compile().kernel("saxpy")
    x, y = dev.to_device(a), dev.to_device(b)
    saxpy(2.0, x, y, a.size, grid=32, block=256)
    np.testing.assert_allclose(y.to_host(), 2 * a + b, rtol=1e-6)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
