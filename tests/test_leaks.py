"""Each shape of call leaves memory and reference counts flat: a million times if it stays in C."""

import ctypes
import operator
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.leaks import FEWER, MALLINFO, MILLION, drift, enters_python, refused

import cudaffi
from cudaffi._engine.calls import failure
from cudaffi.compat._scope import CompatScope

pytestmark = pytest.mark.slow

# Unlike a small int, this number has a reference count of its own.
BIG = 1 << 40
LAUNCH = (BIG, 1, 1, 1, 1, 1, 1, 0, None)
INVALID_VALUE, NOT_READY = 1, 600
TYPED = (
    (BIG, 1.5, np.float32(2), np.int8(1)),
    (ctypes.c_void_p, ctypes.c_double, ctypes.c_float, None),
)

IN_C = {
    "scalars": lambda cu, _: (cu.cuMemsetD8Async, cu.CUdeviceptr(BIG), np.uint8(1), 1 << 63, None),
    "float": lambda cu, _: (cu.cuTexRefSetMipmapLevelClamp, BIG, 1.5, BIG),
    "handle out": lambda cu, _: (cu.cuMemAlloc, BIG),
    "enum out": lambda cu, _: (cu.cuCtxGetCacheConfig,),
    "two out": lambda cu, _: (cu.cuMemGetAddressRange, BIG),
    "struct out": lambda cu, _: (cu.cuArrayGetDescriptor, BIG),
    "attribute out": lambda cu, _: (cu.cuPointerGetAttribute, cu.CU_POINTER_ATTRIBUTE_CONTEXT, BIG),
    "query": lambda cu, _: (cu.cuStreamQuery, cu.CUstream(BIG)),
    "text": lambda cu, _: (cu.cuModuleGetFunction, BIG, "gérbe"),
    "buffer read": lambda cu, _: (cu.cuMemcpyHtoD, BIG, np.zeros(8), 64),
    "buffer written": lambda cu, _: (cu.cuMemcpyDtoH, bytearray(64), BIG, 64),
    "list and struct": lambda cu, _: (
        cu.cuGraphAddKernelNode, BIG, [cu.CUgraphNode(1), BIG], cu.CUDA_KERNEL_NODE_PARAMS()
    ),
    "kernel parameters": lambda cu, _: (
        cu.cuLaunchKernel, *LAUNCH,
        [np.float32(1), ctypes.c_int(1), cu.CUdeviceptr(1), cu.CUmemLocation()], None,
    ),
    "new handle": lambda cu, _: (cu.CUstream, BIG),
    "handle to int": lambda cu, _: (int, cu.CUstream(BIG)),
    "handles compared": lambda cu, _: (operator.eq, cu.CUstream(BIG), cu.CUstream(BIG)),
    "handle and int compared": lambda cu, _: (operator.lt, cu.CUstream(BIG), BIG),
    "new struct": lambda cu, _: (partial(cu.CUlaunchConfig, gridDimX=1000, hStream=BIG),),
    "field read": lambda cu, _: (getattr, cu.CUlaunchConfig(hStream=BIG), "hStream"),
    "field written": lambda cu, _: (setattr, cu.CUlaunchConfig(), "hStream", cu.CUstream(BIG)),
    "compat member": lambda _, compat: (getattr, compat["CUmemAllocationProp"](), "location"),
    "compat status": lambda _, compat: (compat["cuMemcpyDtoH"], bytes(64), BIG, 64),
    "compat pair": lambda _, compat: (compat["cuMemAlloc"], BIG),
    "compat tuple": lambda _, compat: (compat["cuMemGetAddressRange"], BIG),
    "compat typed parameters": lambda _, compat: (compat["cuLaunchKernel"], *LAUNCH, TYPED, 0),
}  # fmt: skip

IN_PYTHON = {
    "keywords": lambda cu: (partial(cu.cuMemAlloc, bytesize=BIG),),
    "size then fill": lambda cu: (cu.cuGraphGetNodes, BIG),
    "image and options": lambda cu: (cu.cuModuleLoadDataEx, b"code", [], []),
    "other iterable": lambda cu: (cu.cuGraphAddEmptyNode, BIG, range(BIG, BIG + 2)),
    "handle from NumPy": lambda cu: (cu.CUstream, np.int64(BIG)),
    "struct by position": lambda cu: (cu.CUmemLocation, 1, 1000),
    "nested struct": lambda cu: (getattr, cu.CUmemAllocationProp(), "location"),
    "list field": lambda cu: (setattr, cu.CUlaunchConfig(), "attrs", [cu.CUlaunchAttribute()]),
    "wrong count": lambda cu: (refused, TypeError, cu.cuMemAlloc, BIG, BIG),
    "wrong range": lambda cu: (refused, OverflowError, cu.cuMemAlloc, 1 << 70),
    "wrong text": lambda cu: (refused, ValueError, cu.cuModuleGetFunction, BIG, "a\0b"),
    "short buffer": lambda cu: (refused, ValueError, cu.cuMemcpyDtoH, bytearray(8), BIG, 64),
    "read-only buffer": lambda cu: (refused, ValueError, cu.cuMemcpyDtoH, bytes(64), BIG, 64),
    "wrong item": lambda cu: (refused, TypeError, cu.cuGraphAddEmptyNode, BIG, [BIG, 1.5]),
    "wrong kernel parameter": lambda cu: (
        refused, TypeError, cu.cuLaunchKernel, *LAUNCH, [np.float32(1), 1.5], None
    ),
    "wrong handle": lambda cu: (refused, TypeError, cu.CUstream, 1.5),
    "wrong field": lambda cu: (refused, TypeError, setattr, cu.CUlaunchConfig(), "gridDimX", 1.5),
    "unknown field": lambda cu: (refused, TypeError, partial(cu.CUlaunchConfig, bogus=BIG)),
}  # fmt: skip


@pytest.fixture
def compat(cu):
    return CompatScope(cu._scope)


@pytest.fixture
def assert_flat_in_c(mode):
    def check(call):
        assert mode == "abi" or not enters_python(call)
        assert drift(call, MILLION if mode == "api" else FEWER) == {}

    return check


@pytest.mark.parametrize("shape", IN_C)
def test_calls_that_stay_in_c_leak_nothing(cu, compat, assert_flat_in_c, shape):
    assert_flat_in_c(partial(*IN_C[shape](cu, compat)))


@pytest.mark.parametrize("shape", IN_PYTHON)
def test_calls_that_are_left_to_python_leak_nothing(cu, shape):
    assert drift(partial(*IN_PYTHON[shape](cu)), FEWER) == {}


def test_a_query_that_is_not_ready_leaks_nothing(fake, cu, assert_flat_in_c):
    fake.script("cuStreamQuery", status=NOT_READY)
    assert cu.cuStreamQuery(BIG) is False
    assert_flat_in_c(partial(cu.cuStreamQuery, BIG))


def test_a_failure_in_compat_leaks_nothing(fake, compat, assert_flat_in_c):
    fake.script("cuArrayGetDescriptor_v2", status=INVALID_VALUE)
    assert compat["cuArrayGetDescriptor"](BIG) == (INVALID_VALUE, None)
    assert_flat_in_c(partial(compat["cuArrayGetDescriptor"], BIG))


@pytest.mark.parametrize("explained", [False, True])
def test_a_failure_that_raises_leaks_nothing(fake, cu, mode, monkeypatch, explained):
    """Only the unexplained failure runs a million times: building the message is slow Python."""
    monkeypatch.setattr(failure, "_quiet", SimpleNamespace(active=not explained))
    fake.script("cuMemcpyDtoH_v2", status=INVALID_VALUE)
    call = partial(refused, cudaffi.CudaError, cu.cuMemcpyDtoH, bytearray(64), BIG, 64)
    assert drift(call, MILLION if mode == "api" and not explained else FEWER) == {}


def test_leaks_are_noticed():
    kept, value = [], object()
    assert any(repr(value) in name for name in drift(partial(kept.append, value), FEWER))
    assert "objects" in drift(partial(lambda: kept.append(object())), FEWER)
    assert not MALLINFO or "KiB" in drift(partial(lambda: kept.append(bytes(1024))), FEWER)
