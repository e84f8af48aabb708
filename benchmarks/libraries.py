"""Small calls of cuBLAS and its kin, where the binding's own cost shows, in nanoseconds.

Ours check their arrays and order them. CuPy's bare bindings take integers, and do neither.
"""

import importlib
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from sampling import Results, Statement, time_statements
from workbench import Workbench

import cudaffi
from cudaffi import cublas, cublaslt, cufft, curand, nccl, runtime

SIZE, REPEATS, WORKSPACE = 32, 200, 32 << 20
Names = dict[str, Any]


def _blas(_: Names, ending: ExitStack) -> Names:
    ending.callback(cublas.cublasDestroy, handle := cublas.cublasCreate())
    return {"handle": handle}


def _blas_with_workspace(common: Names, ending: ExitStack) -> Names:
    """CuPy's binding cannot keep one: it sets the stream in each call, which takes that away."""
    handle = _blas(common, ending)["handle"]
    cublas.cublasSetWorkspace(handle, common["dev"].allocate(WORKSPACE), WORKSPACE)
    return {"handle": handle, "cupy_handle": _blas(common, ending)["handle"]}


def _blas_on(stream: str) -> Callable[[Names, ExitStack], Names]:
    def prepare(common: Names, ending: ExitStack) -> Names:
        handle = _blas(common, ending)["handle"]
        cublas.cublasSetStream(handle, common[stream])
        return {"handle": handle, "cupy_handle": _blas(common, ending)["handle"]}

    return prepare


def _light(_: Names, ending: ExitStack) -> Names:
    handle, single = cublaslt.cublasLtCreate(), runtime.CUDA_R_32F
    product = cublaslt.cublasLtMatmulDescCreate(cublas.CUBLAS_COMPUTE_32F, single)
    square = cublaslt.cublasLtMatrixLayoutCreate(single, SIZE, SIZE, SIZE)
    ending.callback(cublaslt.cublasLtDestroy, handle)
    ending.callback(cublaslt.cublasLtMatmulDescDestroy, product)
    ending.callback(cublaslt.cublasLtMatrixLayoutDestroy, square)
    return {"handle": handle, "product": product, "square": square}


def _transform(_: Names, ending: ExitStack) -> Names:
    plan = cufft.cufftPlan1d(SIZE * SIZE, cufft.CUFFT_C2C, 1)
    ending.callback(cufft.cufftDestroy, plan)
    return {"handle": plan}


def _generator(_: Names, ending: ExitStack) -> Names:
    generator = curand.curandCreateGenerator(curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)
    ending.callback(curand.curandDestroyGenerator, generator)
    return {"handle": generator}


def _one_rank(_: Names, ending: ExitStack) -> Names:
    ending.callback(
        nccl.ncclCommDestroy, comm := nccl.ncclCommInitRank(1, nccl.ncclGetUniqueId(), 0)
    )
    return {"handle": comm, "single": nccl.ncclFloat32, "add": nccl.ncclSum}


class Case(NamedTuple):
    """`call` is our function, or CuPy's of the same arguments. The arrays are `a`, `b` and `c`."""

    function: str
    statement: str
    prepare: Callable[[Names, ExitStack], Names]
    cupy: str | None = None
    arrays: str = "ours"
    dtype: str = "f4"
    has_side_stream: bool = False


PRODUCT = "call(handle, 0, 0, n, n, n, one, a, n, b, n, zero, c, n)"
SGEMM = Case("cublas.cublasSgemm", PRODUCT, _blas, "cupy_backends.cuda.libs.cublas.sgemm")
CASES = {
    "`cublasSgemm`, 32 x 32": SGEMM,
    "the same, with a workspace": SGEMM._replace(prepare=_blas_with_workspace),
    "the same, with other sizes each time": SGEMM._replace(statement=f"n ^= 48; {PRODUCT}"),
    "the same, on our stream": SGEMM._replace(prepare=_blas_on("stream"), has_side_stream=True),
    "the same, on tensors": SGEMM._replace(arrays="torch"),
    "the same, on tensors and their side stream": SGEMM._replace(
        prepare=_blas_on("side"), arrays="torch", has_side_stream=True
    ),
    "the same, on CuPy's arrays": SGEMM._replace(arrays="cupy"),
    "`cublasSaxpy`": Case(
        "cublas.cublasSaxpy",
        "call(handle, n, one, a, 1, b, 1)",
        _blas,
        "cupy_backends.cuda.libs.cublas.saxpy",
    ),
    "`cublasLtMatmul`, 32 x 32": Case(
        "cublaslt.cublasLtMatmul",
        "call(handle, product, one, a, square, b, square, zero, c, square, c, square, "
        "None, None, 0, None)",
        _light,
    ),
    "`cufftExecC2C`": Case(
        "cufft.cufftExecC2C",
        "call(handle, a, b, -1)",
        _transform,
        "cupy.cuda.cufft.execC2C",
        dtype="c8",
    ),
    "`curandGenerateUniform`": Case(
        "curand.curandGenerateUniform",
        "call(handle, a, n)",
        _generator,
        "cupy_backends.cuda.libs.curand.generateUniform",
    ),
    "`ncclAllReduce`, one rank": Case(
        "nccl.ncclAllReduce", "call(a, b, n, single, add, handle, None)", _one_rank
    ),
}


def measure(bench: Workbench, rounds: int) -> Results:
    results: Results = {}
    common = {"dev": bench.device, "stream": bench.stream}
    common["side"] = bench.torch and bench.torch.cuda.Stream()
    for title, case in CASES.items():
        library, function = case.function.split(".")
        has_arrays = case.arrays == "ours" or getattr(bench, case.arrays)
        if has_arrays and cudaffi.load(library).available(function):
            with ExitStack() as ending:
                statements = _contenders(bench, case, common | case.prepare(common, ending))
                results[title] = time_statements(statements, REPEATS, rounds, bench.synchronize)
                bench.synchronize()
    return results


def _contenders(bench: Workbench, case: Case, common: Names) -> dict[str, Statement]:
    library, function = case.function.split(".")

    def statement(call: object, arrays: Any, scalars: Any, **more: Any) -> Statement:
        names = common | {"call": call, "n": SIZE} | more
        names |= dict(zip(("a", "b", "c", "one", "zero"), (*arrays, *scalars), strict=True))
        return Statement(case.statement, names, "global n")

    contenders = {}
    for name, copy in bench.copies.items():
        if hasattr(copy, library):
            # Each copy has its own classes of handles.
            theirs = {k: int(v) for k, v in common.items() if hasattr(v, "__index__")}
            call = getattr(getattr(copy, library), function)
            arrays, handles = _arrays(bench, case, copy), {} if copy is cudaffi else theirs
            contenders[name] = statement(call, arrays, (1.0, 0.0), **handles)
            if case.arrays == "torch" and case.has_side_stream:
                within = lambda: bench.torch.cuda.stream(common["side"])  # noqa: E731
                contenders[name] = contenders[name]._replace(within=within)

    ours, host = _arrays(bench, case._replace(arrays="ours"), cudaffi), np.float32([1, 0])
    addresses, scalars = [int(a.handle) for a in ours], (host.ctypes.data, host.ctypes.data + 4)
    common["alive"] = ours, host
    pointers = map(cudaffi.driver.CUdeviceptr, scalars)
    contenders["cudaffi, on integers"] = statement(
        getattr(getattr(cudaffi, library), function), addresses, pointers
    )
    if bench.cupy and case.cupy:
        module, _, name = case.cupy.rpartition(".")
        handle = int(common.get("cupy_handle", common["handle"]))
        bare = statement(
            getattr(importlib.import_module(module), name), addresses, scalars, handle=handle
        )
        if case.has_side_stream:
            side = bench.cupy.cuda.Stream(non_blocking=True)
            bare = bare._replace(within=lambda: side)
        contenders["CuPy, on integers"] = bare
    return contenders


def _arrays(bench: Workbench, case: Case, copy: ModuleType) -> list[Any]:
    if case.arrays == "torch":
        return list(bench.torch.zeros((3, SIZE, SIZE), device="cuda"))
    maker = bench.cupy if case.arrays == "cupy" else copy.Device(0)
    return [maker.zeros((SIZE, SIZE), case.dtype) for _ in "abc"]
