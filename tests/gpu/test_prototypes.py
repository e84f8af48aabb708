"""Problems that are solved with libraries which cudaffi does not bind, from their own headers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.kernels import PAUSE

import cudaffi
from cudaffi import driver as cu
from cudaffi.runtime import CUDA_C_64F, CUDA_R_32F, CUDA_R_32I, CUDA_R_64F

pytestmark = [pytest.mark.gpu, pytest.mark.linux]

# It takes about 50 ms, so that work which did not wait for it would read the old values.
LATE_FILL = """
template <class T> __device__ void fill(T *x, int n, double value) {
    pause_for(50000000);
    for (int i = 0; i < n; i++) x[i] = value * (i + 1);
}
extern "C" __global__ void doubles(double *x, int n, double value) { fill(x, n, value); }
extern "C" __global__ void floats(float *x, int n, double value) { fill(x, n, value); }
"""
# The library is slow too, and no declaration shows its stream. It works in the current context.
OWN_STREAM = """
__global__ void twice(const float *x, float *y, int n) {
    pause_for(50000000);
    for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}
extern "C" cudaError_t toyTwice(const float *x, float *y, int n) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    twice<<<1, 1, 0, stream>>>(x, y, n);
    return cudaStreamDestroy(stream);
}
"""


@pytest.fixture
def dev():
    return cudaffi.Device(0)


@pytest.fixture
def fill_late(dev):
    code, stream = cudaffi.Program(PAUSE + LATE_FILL).compile(), dev.create_stream(nonblocking=True)
    kernels = {"float64": code.kernel("doubles"), "float32": code.kernel("floats")}

    def fill_late(x, value):
        kernels[x.dtype.name](x, x.size, value, grid=1, block=1, stream=stream)

    return fill_late


def from_header(name, **options):
    try:
        return cudaffi.prototype(Path(f"{name}.h"), name, **options)
    except FileNotFoundError:
        pytest.skip(f"needs the wheel of {name}")


@pytest.fixture(scope="module")
def toy(tmp_path_factory, arch):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    source = tmp_path_factory.mktemp("toy") / "toy.cu"
    source.write_text(PAUSE + OWN_STREAM)
    library = source.with_name("libtoy.so")
    options = ["-shared", "-Xcompiler=-fPIC", f"-arch=sm_{arch}"]
    subprocess.run(["nvcc", *options, source, "-o", library], check=True)
    return cudaffi.prototype("cudaError_t toyTwice(const float *x, float *y, int n);", library)


@pytest.fixture(params=["primary", "the user's"])
def either_context(request, dev):
    if request.param == "primary":
        yield
        return
    made = cu.cuCtxCreate_v2(0, cu.cuDeviceGet(0))
    yield
    cu.cuCtxDestroy(made)


@pytest.mark.usefixtures("either_context")
def test_a_library_with_a_stream_of_its_own_is_ordered_both_ways(dev, fill_late, toy):
    x, y = dev.zeros(8, "f4"), dev.zeros(8, "f4")
    for value in (1.0, 2.0, 3.0):
        fill_late(x, value)
        toy.toyTwice(x, y, 8)
        assert np.array_equal(y.to_host(), 2 * value * np.arange(1, 9))


def test_cutensornet_computes_a_state_from_gates_that_only_the_state_keeps(dev, fill_late):
    folders = [Path(each, "include") for each in pytest.importorskip("cuquantum").__path__]
    net, stream = from_header("cutensornet", include=folders), dev.create_stream(nonblocking=True)
    handle, pure = net.cutensornetCreate(), net.CUTENSORNET_STATE_PURITY_PURE
    state = net.cutensornetCreateState(handle, pure, 2, np.int64([2, 2]), CUDA_C_64F)
    hadamard, changing = np.complex128([[1, 1], [1, -1]]) / 2**0.5, dev.zeros((2, 2), "c16")

    def apply(gate, qubit):
        is_immutable = is_adjoint = is_unitary = 0
        net.cutensornetStateApplyTensorOperator(
            *(handle, state, 1, np.int32([qubit]), gate, None),
            *(is_immutable, is_adjoint, is_unitary, np.int64([0])),
        )

    apply(dev.to_device(hadamard), 0)
    apply(changing, 1)
    # This would take the first gate's memory, if that had been dropped.
    amplitudes = dev.zeros((2, 2), "c16")
    accessor = net.cutensornetCreateAccessor(handle, state, 0, None, np.int64([2, 1]))
    work, size = net.cutensornetCreateWorkspaceDescriptor(handle), 1 << 24
    net.cutensornetAccessorPrepare(handle, accessor, size, work, stream)
    scratch = net.CUTENSORNET_MEMSPACE_DEVICE, net.CUTENSORNET_WORKSPACE_SCRATCH
    net.cutensornetWorkspaceSetMemory(handle, work, *scratch, dev.allocate(size), size)
    for value in (1.0, 2.0, 3.0):
        fill_late(changing.view("f8"), value)
        net.cutensornetAccessorCompute(handle, accessor, None, work, amplitudes, None, stream)
        gate = (value * np.arange(1, 9)).view("c16").reshape(2, 2)
        np.testing.assert_allclose(amplitudes.to_host(), np.outer(hadamard[:, 0], gate[:, 0]))
    net.cutensornetDestroyWorkspaceDescriptor(work)
    net.cutensornetDestroyAccessor(accessor)
    net.cutensornetDestroyState(state)
    net.cutensornetDestroy(handle)


@pytest.mark.parametrize("has_stream", [True, False])
def test_cudss_solves_a_system_whose_right_side_is_written_on_another_stream(
    dev, fill_late, has_stream
):
    cudss, n = from_header("cudss"), 64
    if cudss.CUDSS_VERSION_MAJOR < 1:
        pytest.skip("is written for cuDSS 1.0")
    dense = 4 * np.eye(n) - np.eye(n, k=1) - 2 * np.eye(n, k=-1)
    rows, columns = np.nonzero(dense)
    starts = np.searchsorted(rows, np.arange(n + 1))
    handle = cudss.cudssCreate()
    if has_stream:
        cudss.cudssSetStream(handle, dev.create_stream(nonblocking=True))
    config, data = cudss.cudssConfigCreate(), cudss.cudssDataCreate(handle)
    # Only the matrix keeps these three arrays.
    matrix = cudss.cudssMatrixCreateCsr(
        *(n, n, len(rows), dev.to_device(starts.astype("i4")), None),
        *(dev.to_device(columns.astype("i4")), dev.to_device(dense[rows, columns])),
        *(CUDA_R_32I, CUDA_R_32I, CUDA_R_64F),
        *(cudss.CUDSS_MTYPE_GENERAL, cudss.CUDSS_MVIEW_FULL, cudss.CUDSS_BASE_ZERO),
    )
    x, b = dev.zeros(n, "f8"), dev.zeros(n, "f8")
    vectors = [
        cudss.cudssMatrixCreateDn(n, 1, n, array, CUDA_R_64F, cudss.CUDSS_LAYOUT_COL_MAJOR)
        for array in (x, b)
    ]
    for phase in (cudss.CUDSS_PHASE_ANALYSIS, cudss.CUDSS_PHASE_FACTORIZATION):
        cudss.cudssExecute(handle, phase, config, data, matrix, *vectors)
    for value in (1.0, 2.0, 3.0):
        fill_late(b, value)
        cudss.cudssExecute(handle, cudss.CUDSS_PHASE_SOLVE, config, data, matrix, *vectors)
        expected = np.linalg.solve(dense, value * np.arange(1, n + 1))
        np.testing.assert_allclose(x.to_host(), expected, rtol=1e-10)
    for each in (matrix, *vectors):
        cudss.cudssMatrixDestroy(each)
    cudss.cudssDataDestroy(handle, data)
    cudss.cudssConfigDestroy(config)
    cudss.cudssDestroy(handle)


def test_cutensor_transposes_on_the_stream_that_the_call_names(dev, fill_late):
    tensor, stream = from_header("cutensor"), dev.create_stream(nonblocking=True)
    handle = tensor.cutensorCreate()
    # Without strides, a tensor's first mode is its quickest.
    first, second = (
        tensor.cutensorCreateTensorDescriptor(handle, 2, np.int64(extents), None, CUDA_R_32F, 128)
        for extents in ([8, 4], [4, 8])
    )
    operation = tensor.cutensorCreatePermutation(
        *(handle, first, np.int32([0, 1]), tensor.CUTENSOR_OP_IDENTITY),
        *(second, np.int32([1, 0]), tensor.CUTENSOR_COMPUTE_DESC_32F),
    )
    preference = tensor.cutensorCreatePlanPreference(
        handle, tensor.CUTENSOR_ALGO_DEFAULT, tensor.CUTENSOR_JIT_MODE_NONE
    )
    plan = tensor.cutensorCreatePlan(handle, operation, preference, 0)
    a, b = dev.zeros((4, 8), "f4"), dev.zeros((8, 4), "f4")
    for value in (1.0, 2.0, 3.0):
        fill_late(a, value)
        tensor.cutensorPermute(handle, plan, np.float32(2), a, b, stream)
        assert np.array_equal(b.to_host(), 2 * value * np.arange(1, 33).reshape(4, 8).T)
    with pytest.raises(TypeError, match="'alpha' is 0, but an int here is an address"):
        tensor.cutensorPermute(handle, plan, 0, a, b, stream)
    tensor.cutensorDestroyPlan(plan)
    tensor.cutensorDestroyPlanPreference(preference)
    tensor.cutensorDestroyOperationDescriptor(operation)
    for descriptor in (first, second):
        tensor.cutensorDestroyTensorDescriptor(descriptor)
    tensor.cutensorDestroy(handle)


def test_cudnn_computes_a_softmax_on_its_handles_stream(dev, fill_late):
    pytest.importorskip("torch")  # It brings cuDNN, and loads the library's parts.
    nn = from_header("cudnn")
    handle, rows = nn.cudnnCreate(), nn.cudnnCreateTensorDescriptor()
    nn.cudnnSetStream(handle, dev.create_stream(nonblocking=True))
    nn.cudnnSetTensor4dDescriptor(rows, nn.CUDNN_TENSOR_NCHW, nn.CUDNN_DATA_FLOAT, 4, 8, 1, 1)
    x, y = dev.zeros((4, 8), "f4"), dev.zeros((4, 8), "f4")
    method = nn.CUDNN_SOFTMAX_ACCURATE, nn.CUDNN_SOFTMAX_MODE_CHANNEL
    for value in (0.1, 0.2, 0.3):
        fill_late(x, value)
        nn.cudnnSoftmaxForward(handle, *method, np.float32(1), rows, x, np.float32(0), rows, y)
        powers = np.exp(value * np.arange(1, 33).reshape(4, 8))
        np.testing.assert_allclose(y.to_host(), powers / powers.sum(1, keepdims=True), rtol=1e-5)
    nn.cudnnDestroyTensorDescriptor(rows)
    nn.cudnnDestroy(handle)
