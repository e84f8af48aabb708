"""Record ten launches once, replay them, and then update their arguments."""

import numpy as np

import cudaffi

SOURCE = 'extern "C" __global__ void add(float *x, float step) { x[threadIdx.x] += step; }'


def main() -> None:
    dev = cudaffi.Device(0)
    add = cudaffi.Program(SOURCE).compile().kernel("add")
    x = dev.zeros(128, np.float32)
    with cudaffi.Graph(dev) as graph:
        for step in (1, 0.5):
            with graph.capture() as stream:
                for _ in range(10):
                    add(x, step, grid=1, block=x.size, stream=stream)
            for _ in range(100):
                graph.launch()
    np.testing.assert_array_equal(x.to_host(), np.full(128, 10 * 100 * (1 + 0.5)))
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
