"""A kernel on PyTorch's tensors, and PyTorch on our arrays, without a copy."""

import numpy as np
import torch

import cudaffi

SOURCE = """
extern "C" __global__ void square(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i];
}
"""


def main() -> None:
    square = cudaffi.Program(SOURCE).compile().kernel("square")
    x = torch.arange(1000, dtype=torch.float32, device="cuda")
    dev = cudaffi.Device(0)
    with dev.empty(1000, np.float32) as y:
        square(x, y, len(x), grid=4, block=256, stream=torch.cuda.current_stream())
        result = (torch.from_dlpack(y) + x).cpu().numpy()
    np.testing.assert_array_equal(result, np.arange(1000) ** 2 + np.arange(1000))
    print("The result matches NumPy's.")

    # So that a leak checker sees PyTorch's memory returned too.
    del x
    dev.synchronize()
    torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
