"""GPU arrays that are just as long as their data, between guards that no call may touch."""

import functools

import numpy as np

import cudaffi
from cudaffi import runtime
from support.kernels import PAUSE

SPIN = PAUSE + 'extern "C" __global__ void spin(long long time) { pause_for(time); }'
TYPES = {
    "float32": runtime.CUDA_R_32F,
    "float64": runtime.CUDA_R_64F,
    "complex64": runtime.CUDA_C_32F,
    "complex128": runtime.CUDA_C_64F,
}
_GUARD, _MARK, _NANOSECONDS = 4096, 0xA5, 3_000_000


@functools.cache
def _spin():
    kernel = cudaffi.Program(SPIN).compile().kernel("spin")
    kernel(0, threads=1)
    return kernel


class Guarded:
    """Arrays for a library on `stream`. Another stream fills them late, to expose a missed wait."""

    def __init__(self, dtype):
        self.dev, self.dtype, self._rng = (
            cudaffi.Device(0),
            np.dtype(dtype),
            np.random.default_rng(0),
        )
        self.real, self.type = np.finfo(dtype).dtype, TYPES[self.dtype.name]
        self.stream, self._other = (self.dev.create_stream(nonblocking=True) for _ in "12")
        self._wholes = []

    def random(self, *shape):
        real, imaginary = self._rng.uniform(-1, 1, (2, *shape))
        return (real + 1j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def put(self, data):
        whole = self.dev.to_device(np.full(data.nbytes + 2 * _GUARD, _MARK, "u1"))
        self._wholes.append(whole)
        array = whole[_GUARD:-_GUARD].view(data.dtype)
        array.copy_from(np.ascontiguousarray(data).ravel())
        return array

    def empty(self, length, dtype=None):
        return self.put(np.full(length, 7, self.dtype if dtype is None else dtype))

    def rewinder(self, arrays):
        """Gives a function that zeroes the arrays, and restores them after a slow kernel."""
        saved = [array.copy() for array in arrays]

        def rewind():
            for array in arrays:
                array.fill(0, stream=self._other)
            _spin()(_NANOSECONDS, threads=1, stream=self._other)
            for array, data in zip(arrays, saved, strict=True):
                array.copy_from(data, stream=self._other)

        return rewind

    def run(self, call, arrays, set_stream, is_captured=False):
        """Repeats `call` on the same data, since only later calls can take the quick path."""
        rewind = self.rewinder(arrays)
        for _ in range(3):
            rewind()
            result = call()
        if is_captured:
            with cudaffi.Graph(self.dev) as graph:
                with graph.capture() as stream:
                    set_stream(stream)
                    call()
                set_stream(self.stream)
                rewind()
                graph.launch()
        return result

    def compare(self, found, expected, roundings=1000):
        tolerance = roundings * np.finfo(self.dtype).eps * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(found, expected, 0, tolerance)

    def check_guards(self):
        for whole in self._wholes:
            content = whole.to_host()
            assert {*content[:_GUARD], *content[-_GUARD:]} == {_MARK}
