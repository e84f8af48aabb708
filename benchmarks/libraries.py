"""Small calls of cuBLAS and its kin, where the binding's own cost shows, in nanoseconds.

Ours check their arrays and order them. CuPy's bare bindings take integers, and do neither.
"""

import importlib
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from sampling import Results, Statement, time_statements
from workbench import Workbench

import cudaffi

SIZE, REPEATS, WORKSPACE = 32, 200, 32 << 20
Names = dict[str, Any]
# What a call is given for an array: itself, or its address.
Given = Callable[[Any], Any]


# Each of these makes what a case's statement needs, through one copy of cudaffi.
def _blas(ours: ModuleType, ending: ExitStack) -> Names:
    ending.callback(ours.cublas.cublasDestroy, handle := ours.cublas.cublasCreate())
    return {"handle": handle}


def _blas_with_workspace(ours: ModuleType, ending: ExitStack) -> Names:
    """CuPy's binding loses it: that sets the stream in each call, which takes a workspace away."""
    names = _blas(ours, ending)
    ours.cublas.cublasSetWorkspace(names["handle"], ours.Device(0).allocate(WORKSPACE), WORKSPACE)
    return names


def _blas_on_our_stream(ours: ModuleType, ending: ExitStack) -> Names:
    names = _blas(ours, ending)
    ours.cublas.cublasSetStream(names["handle"], ours.Device(0).create_stream(nonblocking=True))
    return names


def _blas_on_a_side_stream(ours: ModuleType, ending: ExitStack) -> Names:
    names, cuda = _blas(ours, ending), importlib.import_module("torch").cuda
    ours.cublas.cublasSetStream(names["handle"], side := cuda.Stream())
    return names | {"within": partial(cuda.stream, side)}


def _light(ours: ModuleType, ending: ExitStack) -> Names:
    lt, single = ours.cublaslt, ours.runtime.CUDA_R_32F
    handle = lt.cublasLtCreate()
    product = lt.cublasLtMatmulDescCreate(ours.cublas.CUBLAS_COMPUTE_32F, single)
    square = lt.cublasLtMatrixLayoutCreate(single, SIZE, SIZE, SIZE)
    ending.callback(lt.cublasLtDestroy, handle)
    ending.callback(lt.cublasLtMatmulDescDestroy, product)
    ending.callback(lt.cublasLtMatrixLayoutDestroy, square)
    return {"handle": handle, "product": product, "square": square}


def _transform(ours: ModuleType, ending: ExitStack) -> Names:
    plan = ours.cufft.cufftPlan1d(SIZE, ours.cufft.CUFFT_C2C, SIZE)
    ending.callback(ours.cufft.cufftDestroy, plan)
    return {"handle": plan}


def _generator(ours: ModuleType, ending: ExitStack) -> Names:
    generator = ours.curand.curandCreateGenerator(ours.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)
    ending.callback(ours.curand.curandDestroyGenerator, generator)
    return {"handle": generator}


def _sparse(ours: ModuleType, ending: ExitStack, given: Given = lambda array: array) -> Names:
    """The identity matrix and two vectors. The descriptors keep their arrays."""
    sp, dev, single = ours.cusparse, ours.Device(0), ours.runtime.CUDA_R_32F
    places, index = dev.to_device(np.arange(SIZE + 1, dtype="i4")), sp.CUSPARSE_INDEX_32I
    parts = places, places[:SIZE], dev.to_device(np.ones(SIZE, "f4"))
    handle = sp.cusparseCreate()
    matrix = sp.cusparseCreateCsr(SIZE, SIZE, SIZE, *map(given, parts), index, index, 0, single)
    x, y = (sp.cusparseCreateDnVec(SIZE, given(dev.zeros(SIZE, "f4")), single) for _ in "xy")
    ending.callback(sp.cusparseDestroy, handle)
    ending.callback(sp.cusparseDestroySpMat, matrix)
    for vector in (x, y):
        ending.callback(sp.cusparseDestroyDnVec, vector)
    return {"handle": handle, "matrix": matrix, "x": x, "y": y, "single": single}


def _solver(ours: ModuleType, ending: ExitStack, given: Given = lambda array: array) -> Names:
    solver, dev = ours.cusolver, ours.Device(0)
    ending.callback(solver.cusolverDnDestroy, handle := solver.cusolverDnCreate())
    size = solver.cusolverDnSpotrf_bufferSize(handle, 0, SIZE, None, SIZE)
    arrays = dev.to_device(np.eye(SIZE, dtype="f4")).T, dev.empty(size, "f4"), dev.zeros(1, "i4")
    eye, work, info = map(given, arrays)
    return {"handle": handle, "eye": eye, "work": work, "size": size, "info": info}


def _one_rank(ours: ModuleType, ending: ExitStack) -> Names:
    nccl = ours.nccl
    comm = nccl.ncclCommInitRank(1, nccl.ncclGetUniqueId(), 0)
    ending.callback(nccl.ncclCommDestroy, comm)
    return {"handle": comm, "single": nccl.ncclFloat32, "add": nccl.ncclSum}


class Case(NamedTuple):
    """`call` is our function, or CuPy's of the same arguments. The arrays are `a`, `b` and `c`."""

    function: str
    statement: str
    prepare: Callable[[ModuleType, ExitStack], Names]
    cupy: str | None = None
    arrays: str = "ours"
    dtype: str = "f4"
    has_side_stream: bool = False


PRODUCT = "call(handle, 0, 0, n, n, n, one, a, n, b, n, zero, c, n)"
SGEMM = Case("cublas.cublasSgemm", PRODUCT, _blas, "cupy_backends.cuda.libs.cublas.sgemm")
SPMV = Case(
    "cusparse.cusparseSpMV",
    "call(handle, 0, one, matrix, x, zero, y, single, 0, a)",
    _sparse,
    "cupy_backends.cuda.libs.cusparse.spMV",
)
POTRF = Case(
    "cusolver.cusolverDnSpotrf",
    "call(handle, 0, n, eye, n, work, size, info)",
    _solver,
    "cupy_backends.cuda.libs.cusolver.spotrf",
)
CASES = {
    "`cublasSgemm`, 32 x 32": SGEMM,
    "the same, with a workspace": SGEMM._replace(prepare=_blas_with_workspace),
    "the same, with other sizes each time": SGEMM._replace(statement=f"n ^= 48; {PRODUCT}"),
    "the same, on our stream": SGEMM._replace(prepare=_blas_on_our_stream, has_side_stream=True),
    "the same, on tensors": SGEMM._replace(arrays="torch"),
    "the same, on tensors and their side stream": SGEMM._replace(
        prepare=_blas_on_a_side_stream, arrays="torch", has_side_stream=True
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
    "`cusparseSpMV`, 32 x 32": SPMV,
    "the same, with None for the workspace": SPMV._replace(
        statement=SPMV.statement.replace(" a)", " none)")
    ),
    "`cusolverDnSpotrf`, 32 x 32": POTRF,
    "the same, with None for its workspace": POTRF._replace(
        statement=POTRF.statement.replace("work", "none")
    ),
    "`ncclAllReduce`, one rank": Case(
        "nccl.ncclAllReduce", "call(a, b, n, single, add, handle, None)", _one_rank
    ),
}


def measure(bench: Workbench, rounds: int) -> Results:
    results: Results = {}
    for title, case in CASES.items():
        library, function = case.function.split(".")
        has_arrays = case.arrays == "ours" or getattr(bench, case.arrays)
        if has_arrays and cudaffi.load(library).available(function):
            with ExitStack() as ending:
                contenders = {
                    name: _checked(bench, case, copy, ending)
                    for name, copy in bench.copies.items()
                    if hasattr(copy, library)
                }
                contenders |= _bare(bench, case, contenders["cudaffi"], ending)
                results[title] = time_statements(contenders, REPEATS, rounds, bench.synchronize)
                bench.synchronize()
    return results


def _checked(bench: Workbench, case: Case, ours: ModuleType, ending: ExitStack) -> Statement:
    names = case.prepare(ours, ending) | _arrays(bench, case.arrays, case.dtype, ours)
    names |= {"call": attrgetter(case.function)(ours), "n": SIZE, "one": 1.0, "zero": 0.0}
    names["none"] = None
    return Statement(case.statement, names, "global n", names.get("within", nullcontext))


def _bare(
    bench: Workbench, case: Case, checked: Statement, ending: ExitStack
) -> dict[str, Statement]:
    """They share the checked call's handle where they can, so that the library does the same."""
    arrays, host = _arrays(bench, "ours", case.dtype, cudaffi), np.float32([1, 0])
    scalars = {"one": host.ctypes.data, "zero": host.ctypes.data + 4}
    names = checked.names | {name: int(array.handle) for name, array in arrays.items()}
    if case.prepare in (_sparse, _solver):
        names |= case.prepare(cudaffi, ending, lambda a: int(ending.enter_context(a).handle))
        # On integers, the workspace is always the caller's.
        names["none"] = names.get("work", names["a"])
    names["alive"] = arrays, host
    pointers = {name: cudaffi.driver.CUdeviceptr(address) for name, address in scalars.items()}
    contenders = {"cudaffi, on integers": checked._replace(names=names | pointers)}
    if bench.cupy and case.cupy:
        module, _, function = case.cupy.rpartition(".")
        names |= scalars | {"call": getattr(importlib.import_module(module), function)}
        if case.prepare in (_blas_with_workspace, _blas_on_our_stream, _blas_on_a_side_stream):
            names |= _blas(cudaffi, ending)
        names |= {
            name: int(names[name]) for name in ("handle", "matrix", "x", "y") if name in names
        }
        side = bench.cupy.cuda.Stream(non_blocking=True) if case.has_side_stream else nullcontext()
        contenders["CuPy, on integers"] = checked._replace(names=names, within=lambda: side)
    return contenders


def _arrays(bench: Workbench, package: str, dtype: str, ours: ModuleType) -> Names:
    if package == "torch":
        return {name: bench.torch.zeros((SIZE, SIZE), device="cuda") for name in "abc"}
    maker = bench.cupy if package == "cupy" else ours.Device(0)
    return {name: maker.zeros((SIZE, SIZE), dtype) for name in "abc"}
