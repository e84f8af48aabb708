import os

import pytest
from support import kernels, process

from cudaffi import LibraryNotFoundError, nvrtc
from cudaffi import driver as cu
from cudaffi.core.compiling import toolkit


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Keeps JAX out of this process, where its thread would spoil later tests' captures."""
    if not pyfuncitem.get_closest_marker("jax") or os.environ.get("TEST_MAY_USE_JAX"):
        return None
    pytest.importorskip("jax")
    test = f"{pyfuncitem.path}::{pyfuncitem.name}"
    done = process.run("-m", "pytest", "-q", "-p", "no:cacheprovider", test, TEST_MAY_USE_JAX=1)
    assert "1 passed" in done.stdout, done.stdout
    return True


@pytest.fixture(scope="session")
def context():
    cu.cuInit(0)
    return cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(0))


@pytest.fixture(autouse=True)
def current_context(context):
    cu.cuCtxSetCurrent(context)


@pytest.fixture(scope="session")
def arch(context):
    major, minor = cu.cuDeviceComputeCapability(0)
    return 10 * major + minor


@pytest.fixture(scope="session")
def saxpy_cubin(arch):
    return kernels.compile_source(kernels.SAXPY, nvrtc.nvrtcGetCUBIN, f"-arch=sm_{arch}")


@pytest.fixture
def saxpy(saxpy_cubin, current_context):
    module = cu.cuModuleLoadData(saxpy_cubin)
    yield cu.cuModuleGetFunction(module, "saxpy")
    cu.cuModuleUnload(module)


@pytest.fixture
def stream(current_context):
    stream = cu.cuStreamCreate(cu.CU_STREAM_NON_BLOCKING)
    yield stream
    cu.cuStreamDestroy(stream)


@pytest.fixture
def upload(current_context):
    """Copies an array to the device for the length of the test."""
    pointers = []

    def upload(array):
        pointers.append(cu.cuMemAlloc(array.nbytes))
        cu.cuMemcpyHtoD(pointers[-1], array, array.nbytes)
        cu.cuCtxSynchronize()
        return pointers[-1]

    yield upload
    for pointer in pointers:
        cu.cuMemFree(pointer)


@pytest.fixture
def without_nvjitlink(monkeypatch, tmp_path):
    """Leaves linking to the driver. A test that never looks for nvJitLink fails."""
    if nvrtc.info.version > cu.info.version:
        pytest.skip("needs an NVRTC that is no newer than the driver, which links its code")
    find, asked = toolkit.of_library, []

    def of_library(name):
        asked.append(name)
        if name == "nvjitlink":
            raise LibraryNotFoundError("it is hidden", library=name, searched=())
        return find(name)

    monkeypatch.setattr(toolkit, "of_library", of_library)
    monkeypatch.setenv("CUDAFFI_CACHE_DIR", str(tmp_path))
    yield
    assert "nvjitlink" in asked
