"""From source text to a loaded kernel, against CuPy's RawKernel, each with an empty cache."""

import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sampling import Results, summarise
from workbench import Workbench

import cudaffi
from cudaffi.core.kernels import mangled

SAXPY = """
extern "C" __global__ void run(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i] * THREADS;
}
"""
REDUCE = """
extern "C" __global__ void run(const float *x, float *total) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ Reduce::TempStorage storage;
    float sum = Reduce(storage).Sum(x[blockIdx.x * THREADS + threadIdx.x]);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}
"""
CUB = "#include <cub/block/block_reduce.cuh>"
LAUNCHED = "saxpy, from the cache, and its first launch"
# The includes, the kernel, the cases in order with their THREADS, and what divides the rounds.
SEQUENCES = [
    ("", SAXPY, dict.fromkeys(["saxpy, cold", "saxpy, from the cache", LAUNCHED], 1), 1),
    (CUB, REDUCE, {"CUB, cold": 128, "CUB, a second kernel": 256, "CUB, from the cache": 128}, 12),
]


def measure(bench: Workbench, scratch: Path, rounds: int) -> Results:
    os.environ["CUDAFFI_CACHE_DIR"] = str(scratch / "cudaffi")
    os.environ["CUPY_CACHE_DIR"] = str(scratch / "cupy")
    contenders: dict[str, Callable[[str], Any]] = {"cudaffi": _load}
    launches = {"cudaffi": lambda kernel: kernel(2.0, None, None, 0, grid=1, block=1)}
    if cupy := bench.cupy:
        contenders["CuPy"] = lambda source: cupy.RawKernel(source, "run").kernel
        launches["CuPy"] = lambda kernel: kernel((1,), (1,), (np.float32(2), 0, 0, np.int32(0)))
    samples: dict[str, dict[str, list[float]]] = {}
    for includes, body, steps, slowness in SEQUENCES:
        for round_number in range(1 + max(3, rounds // slowness)):
            for name in sorted(contenders, reverse=round_number % 2 == 1):
                # No cache has seen this beginning, nor has a precompiled header.
                beginning = f"#define ROUND_{uuid.uuid4().hex}\n{includes}\n"
                for case, threads in steps.items():
                    _forget(bench)
                    start = time.perf_counter()
                    loaded = contenders[name](f"{beginning}#define THREADS {threads}\n{body}")
                    if case == LAUNCHED:
                        launches[name](loaded)
                    taken = (time.perf_counter() - start) * 1e3
                    del loaded
                    samples.setdefault(case, {each: [] for each in contenders})[name].append(taken)
    # The first round only warms up.
    return {
        case: {name: summarise(taken[1:]) for name, taken in figures.items()}
        for case, figures in samples.items()
    }


def _load(source: str) -> object:
    kernel = cudaffi.Program(source).compile().kernel("run")
    assert kernel.handle
    return kernel


def _forget(bench: Workbench) -> None:
    """Neither has a kernel or its types in memory, nor has a module left to unload."""
    mangled.parse.cache_clear()
    if bench.cupy:
        bench.cupy.clear_memo()
    bench.device.synchronize()
