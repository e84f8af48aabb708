import pytest
from support import kernels

from cudaffi import driver as cu
from cudaffi import nvrtc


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
