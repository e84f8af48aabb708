"""A tiled matrix product: a template kernel with shared memory, timed with events."""

import numpy as np

import cudaffi

TILE = 16
SOURCE = """
template <class T, int TILE>
__global__ void matmul(const T *a, const T *b, T *c, int rows, int inner, int columns) {
    __shared__ T left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    T sum = 0;
    for (int start = 0; start < inner; start += TILE) {
        left[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
        right[y][x] = column < columns && start + y < inner ? b[(start + y) * columns + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns) c[row * columns + column] = sum;
}
"""


def main() -> None:
    rows, inner, columns = 300, 200, 250
    random = np.random.default_rng(0)
    a, b = random.random((rows, inner), np.float32), random.random((inner, columns), np.float32)

    dev, name = cudaffi.Device(0), f"matmul<float, {TILE}>"
    matmul = cudaffi.Program(SOURCE).compile(names=[name]).kernel(name)
    left, right, product = dev.to_device(a), dev.to_device(b), dev.empty((rows, columns), a.dtype)
    with dev.create_stream() as stream:
        grid = (-(-columns // TILE), -(-rows // TILE))
        multiply = matmul.configure(grid=grid, block=(TILE, TILE), stream=stream)
        multiply(left, right, product, rows, inner, columns)  # The first launch loads the code.
        start = stream.record()
        multiply(left, right, product, rows, inner, columns)
        milliseconds = stream.record().milliseconds_since(start)
        np.testing.assert_allclose(product.to_host(stream=stream), a @ b, rtol=1e-4)
    print(f"The result matches NumPy's, and took {milliseconds:.3f} ms.")


if __name__ == "__main__":
    main()
