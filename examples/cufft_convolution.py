"""A circular convolution of two images: cuFFT transforms them, and a kernel multiplies."""

import numpy as np

import cudaffi
from cudaffi import cufft

SOURCE = """
extern "C" __global__ void multiply(float2 *a, const float2 *b, float scale, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        a[i] = make_float2(scale * (a[i].x * b[i].x - a[i].y * b[i].y),
                           scale * (a[i].x * b[i].y + a[i].y * b[i].x));
}
"""
HEIGHT, WIDTH = 200, 300


def main() -> None:
    image = np.random.default_rng(0).random((HEIGHT, WIDTH), np.float32)
    box = np.zeros_like(image)
    box[:3, :3] = 1 / 9

    dev = cudaffi.Device(0)
    dev.make_current()
    multiply = cudaffi.Program(SOURCE).compile().kernel("multiply")
    forward = cufft.cufftPlan2d(HEIGHT, WIDTH, cufft.CUFFT_R2C)
    inverse = cufft.cufftPlan2d(HEIGHT, WIDTH, cufft.CUFFT_C2R)
    first, second = (dev.empty((HEIGHT, WIDTH // 2 + 1), np.complex64) for _ in range(2))
    blurred = dev.empty(image.shape, np.float32)

    cufft.cufftExecR2C(forward, dev.to_device(image), first)
    cufft.cufftExecR2C(forward, dev.to_device(box), second)
    multiply(first, second, 1 / image.size, first.size, threads=first.size)
    cufft.cufftExecC2R(inverse, first, blurred)

    expected = sum(np.roll(image, shift, (0, 1)) for shift in np.ndindex(3, 3)) / 9
    np.testing.assert_allclose(blurred.to_host(), expected, atol=1e-5)
    cufft.cufftDestroy(forward)
    cufft.cufftDestroy(inverse)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
