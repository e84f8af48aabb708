"""A small matrix product through cuBLAS, where the binding's own cost shows, in nanoseconds."""

import importlib
import timeit
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from sampling import Results, interleave, summarise
from workbench import Workbench

import cudaffi

SIZE, REPEATS, WORKSPACE = 32, 200, 32 << 20
# CuPy's binding cannot keep one: it sets the stream in each call, which takes the workspace away.
WITH_WORKSPACE = "`cublasSgemm`, our arrays and a workspace"
PRODUCT = "sgemm(handle, 0, 0, n, n, n, one, a, n, b, n, zero, c, n)"


def measure(bench: Workbench, rounds: int) -> Results:
    """Ours checks arrays and orders them. CuPy's bare binding takes integers."""
    if not cudaffi.cublas.available("cublasSgemm"):
        return {}
    handle, scalars = cudaffi.cublas.cublasCreate(), np.array([1, 0], np.float32)
    equipped = cudaffi.cublas.cublasCreate()
    cudaffi.cublas.cublasSetWorkspace(equipped, bench.device.allocate(WORKSPACE), WORKSPACE)
    spaces: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, copy in bench.copies.items():
        if hasattr(copy, "cublas"):
            ours = [copy.Device(0).zeros((SIZE, SIZE), "f4") for _ in range(3)]
            space = {"sgemm": copy.cublas.cublasSgemm, "one": 1.0, "zero": 0.0}
            spaces["`cublasSgemm`, our arrays"][name] = space | _named(ours)
            spaces[WITH_WORKSPACE][name] = space | _named(ours) | {"handle": int(equipped)}
            if bench.torch:
                tensors = bench.torch.zeros((3, SIZE, SIZE), device="cuda")
                spaces["`cublasSgemm`, tensors"][name] = space | _named(tensors)
    if bench.cupy:
        bare = importlib.import_module("cupy_backends.cuda.libs.cublas").sgemm
        space = {"sgemm": bare, "one": scalars.ctypes.data, "zero": scalars.ctypes.data + 4}
        addresses = _named([int(array.handle) for array in ours])
        for contenders in spaces.values():
            contenders["CuPy, on integers"] = space | addresses

    shared, results = {"handle": int(handle), "n": SIZE}, {}
    for case, contenders in spaces.items():
        timers = {name: timeit.Timer(PRODUCT, globals=shared | s) for name, s in contenders.items()}
        loops = {name: partial(timer.timeit, REPEATS) for name, timer in timers.items()}
        results[case] = {
            name: summarise([seconds / REPEATS * 1e9 for seconds in taken])
            for name, taken in interleave(loops, rounds, bench.synchronize).items()
        }
    cudaffi.cublas.cublasDestroy(handle)
    cudaffi.cublas.cublasDestroy(equipped)
    return results


def _named(matrices: Any) -> dict[str, Any]:
    return dict(zip("abc", matrices, strict=True))
