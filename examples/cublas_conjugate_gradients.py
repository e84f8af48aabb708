"""Conjugate gradients: cuBLAS and a kernel of our own in one graph, with scalars on the device."""

import numpy as np

import cudaffi
from cudaffi import cublas

SOURCE = """
extern "C" __global__ void divide(const double *a, const double *b, double *quotients) {
    quotients[0] = *b == 0 ? 0 : *a / *b;
    quotients[1] = -quotients[0];
}
"""
SIZE, ITERATIONS = 512, 40


def main() -> None:
    rng = np.random.default_rng(0)
    noise, right = rng.standard_normal((SIZE, SIZE)), rng.standard_normal(SIZE)
    matrix = noise @ noise.T / SIZE + np.eye(SIZE)

    dev = cudaffi.Device(0)
    dev.make_current()
    divide = cudaffi.Program(SOURCE).compile().kernel("divide")
    a, r, p = dev.to_device(matrix), dev.to_device(right), dev.to_device(right)
    x, ap, step = dev.zeros(SIZE, "f8"), dev.empty(SIZE, "f8"), dev.empty(2, "f8")
    zero, one, old, new, curvature = dev.to_device(np.array([[0], [1], [right @ right], [0], [0]]))

    handle = cublas.cublasCreate()
    cublas.cublasSetPointerMode(handle, cublas.CUBLAS_POINTER_MODE_DEVICE)
    with cudaffi.Graph(dev) as graph:
        with graph.capture() as stream:
            cublas.cublasSetStream(handle, stream)
            # Setting the stream resets the workspace. Without one, the graph would allocate.
            cublas.cublasSetWorkspace(handle, dev.empty(4 << 20, "u1"), 4 << 20)
            cublas.cublasDgemv(
                handle, cublas.CUBLAS_OP_N, SIZE, SIZE, one, a, SIZE, p, 1, zero, ap, 1
            )
            cublas.cublasDdot(handle, SIZE, p, 1, ap, 1, curvature)
            divide(old, curvature, step, threads=1, block=1, stream=stream)
            cublas.cublasDaxpy(handle, SIZE, step[:1], p, 1, x, 1)
            cublas.cublasDaxpy(handle, SIZE, step[1:], ap, 1, r, 1)
            cublas.cublasDdot(handle, SIZE, r, 1, r, 1, new)
            divide(new, old, step, threads=1, block=1, stream=stream)
            cublas.cublasDscal(handle, SIZE, step[:1], p, 1)
            cublas.cublasDaxpy(handle, SIZE, one, r, 1, p, 1)
            cublas.cublasDcopy(handle, 1, new, 1, old, 1)
        for _ in range(ITERATIONS):
            graph.launch()
        solution = x.to_host()
    cublas.cublasDestroy(handle)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, right), atol=1e-9)
    print("The solution matches NumPy's.")


if __name__ == "__main__":
    main()
