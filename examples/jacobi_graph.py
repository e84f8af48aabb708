"""A Jacobi solver that stops by itself: the whole loop is one launch of a graph."""

import numpy as np

import cudaffi

SOURCE = """
extern "C" __global__ void relax(const float *old, float *next, int side, float least, int *moved) {
    int x = blockIdx.x * blockDim.x + threadIdx.x + 1;
    int y = blockIdx.y * blockDim.y + threadIdx.y + 1;
    int i = y * side + x;
    if (x >= side - 1 || y >= side - 1) return;
    next[i] = (old[i - 1] + old[i + 1] + old[i - side] + old[i + side]) / 4;
    if (moved && fabsf(next[i] - old[i]) > least) *moved = 1;
}
extern "C" __global__ void count(int *steps) { *steps += 2; }
"""
SIDE, LEAST = 48, 1e-3


def first_plate() -> np.ndarray:
    plate = np.zeros((SIDE, SIDE), np.float32)
    plate[0] = 100
    return plate


def solve_on_the_gpu() -> tuple[np.ndarray, int]:
    dev, code = cudaffi.Device(0), cudaffi.Program(SOURCE).compile()
    relax, count, inner = code.kernel("relax"), code.kernel("count"), (SIDE - 2, SIDE - 2)
    plate, other = dev.to_device(first_plate()), dev.to_device(first_plate())
    moved, steps = dev.to_device([1], np.int32), dev.zeros(1, np.int32)

    graph = cudaffi.Graph(dev)
    with graph.capture() as stream, graph.while_(moved, stream=stream) as body:
        # A graph's arguments are fixed, so one round goes there and back.
        moved.fill(0, stream=body)
        relax(plate, other, SIDE, LEAST, None, threads=inner, stream=body)
        relax(other, plate, SIDE, LEAST, moved, threads=inner, stream=body)
        count(steps, threads=1, stream=body)
    graph.launch()
    return plate.to_host(), steps.item()


def solve_with_numpy() -> tuple[np.ndarray, int]:
    plate, steps, change = first_plate(), 0, np.inf
    while steps % 2 or change > np.float32(LEAST):
        inner = (plate[1:-1, :-2] + plate[1:-1, 2:] + plate[:-2, 1:-1] + plate[2:, 1:-1]) / 4
        change = np.abs(inner - plate[1:-1, 1:-1]).max()
        plate[1:-1, 1:-1] = inner
        steps += 1
    return plate, steps


def main() -> None:
    (plate, steps), (expected, expected_steps) = solve_on_the_gpu(), solve_with_numpy()
    assert steps == expected_steps
    np.testing.assert_allclose(plate, expected, atol=1e-4)
    print(f"The device stopped after {steps} steps, as NumPy does, with the same plate.")


if __name__ == "__main__":
    main()
