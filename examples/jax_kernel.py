"""A kernel inside `jax.jit`. It runs on XLA's stream and on XLA's own buffers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

import cudaffi

SOURCE = """
extern "C" __global__ void cube(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i] * x[i];
}
"""
kernel = cudaffi.Program(SOURCE).compile().kernel("cube")


def cube(x: jax.Array) -> jax.Array:
    def launch(context: Any, out: Any, given: Any) -> None:
        kernel(given, out, x.size, threads=x.size, stream=context.stream)

    return buffer_callback(launch, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


@jax.jit
def model(x: jax.Array) -> jax.Array:
    return cube(x + 1).sum(axis=1)


def main() -> None:
    for seed in range(3):
        host = np.random.default_rng(seed).random((300, 70), np.float32)
        x = jnp.asarray(host)
        with jax.transfer_guard("disallow"):
            y = model(x)
        np.testing.assert_allclose(y, ((host + 1) ** 3).sum(axis=1), rtol=1e-5)
    print("The compiled function matches NumPy's.")


if __name__ == "__main__":
    main()
