"""Heat spreads over a plate from its top edge, until no cell changes any more."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void relax(const float *old, float *next, int side, float least, int *moved) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int i = y * side + x;
    if (x >= side || y >= side) return;
    bool is_edge = x == 0 || y == 0 || x == side - 1 || y == side - 1;
    next[i] = is_edge ? old[i] : (old[i - 1] + old[i + 1] + old[i - side] + old[i + side]) / 4;
    if (fabsf(next[i] - old[i]) > least) *moved = 1;
}
"""
SIDE, LEAST, STEPS_BETWEEN_CHECKS = 96, 1e-3, 100


def solve_on_the_gpu() -> tuple[np.ndarray, int]:
    dev = cudaffi.Device(0)
    relax = cudaffi.Program(SOURCE).compile().kernel("relax")
    relax = relax.configure(grid=(SIDE // 16, SIDE // 16), block=(16, 16))
    plate = dev.zeros((SIDE, SIDE), np.float32)
    plate[0] = 100
    plate[1:, 0] = np.linspace(100, 0, SIDE - 1)
    moved, steps = dev.to_device([1], np.int32), 0
    while moved:
        for _ in range(STEPS_BETWEEN_CHECKS):
            moved.fill(0)
            following = dev.empty(plate.shape, plate.dtype)
            relax(plate, following, SIDE, LEAST, moved)
            plate = following
        steps += STEPS_BETWEEN_CHECKS
    return plate.to_host(), steps


def solve_with_numpy(steps: int) -> np.ndarray:
    plate = np.zeros((SIDE, SIDE), np.float32)
    plate[0] = 100
    plate[1:, 0] = np.linspace(100, 0, SIDE - 1)
    for _ in range(steps):
        plate[1:-1, 1:-1] = (
            plate[1:-1, :-2] + plate[1:-1, 2:] + plate[:-2, 1:-1] + plate[2:, 1:-1]
        ) / 4
    return plate


def main() -> None:
    plate, steps = solve_on_the_gpu()
    np.testing.assert_allclose(plate, solve_with_numpy(steps), atol=1e-3)
    np.testing.assert_allclose(plate, solve_with_numpy(steps + 1), atol=2 * LEAST)
    print(f"The plate settled after {steps} steps, and matches NumPy's.")


if __name__ == "__main__":
    main()
