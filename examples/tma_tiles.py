"""The hardware loads a matrix into shared memory, tile by tile, and each block transposes one.

It needs a GPU of compute capability 9.0 or later.
"""

import numpy as np

import cudaffi

SOURCE = r"""
struct alignas(128) CUtensorMap { char opaque[128]; };
constexpr int TILE = 32;

extern "C" __global__ void transpose(
    const __grid_constant__ CUtensorMap map, float *out, int rows, int columns
) {
    __shared__ alignas(128) float tile[TILE][TILE];
    __shared__ unsigned long long arrival;
    unsigned barrier = __cvta_generic_to_shared(&arrival), target = __cvta_generic_to_shared(tile);
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier));
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                     :: "r"(barrier), "r"(unsigned(sizeof tile)));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];"
                     :: "r"(target), "l"(&map), "r"(left), "r"(top), "r"(barrier) : "memory");
    }
    __syncthreads();
    for (int is_there = 0; !is_there;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0;"
                     " selp.b32 %0, 1, 0, p; }" : "=r"(is_there) : "r"(barrier) : "memory");
    int row = top + threadIdx.x, column = left + threadIdx.y;
    if (row < rows && column < columns) out[column * rows + row] = tile[threadIdx.x][threadIdx.y];
}
"""
ROWS, COLUMNS, TILE = 150, 100, 32


def main() -> None:
    dev = cudaffi.Device(0)
    matrix = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
    tiles = cudaffi.TensorMap(dev.to_device(matrix), box=(TILE, TILE))
    out = dev.empty((COLUMNS, ROWS), np.float32)
    transpose = cudaffi.Program(SOURCE).compile().kernel("transpose")
    transpose(tiles, out, ROWS, COLUMNS, threads=(COLUMNS, ROWS), block=(TILE, TILE))
    np.testing.assert_array_equal(out.to_host(), matrix.T)
    print("The tiles match NumPy's.")


if __name__ == "__main__":
    main()
