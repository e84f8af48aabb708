"""Ordinary CUDA C++ compiles, and computes what NumPy does."""

import gc
import pickle
import shutil

import numpy as np
import pytest

import cudaffi
from cudaffi.core.compiling.with_nvrtc import Nvrtc

pytestmark = pytest.mark.gpu
COMPILERS = [
    "nvrtc",
    pytest.param("nvcc", marks=pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")),
]
LAUNCHES = """
    __global__ void child(float *row, int value) { row[threadIdx.x] = value * 100 + threadIdx.x; }
    extern "C" __global__ void parent(float *rows, int width) {
        child<<<1, width>>>(rows + threadIdx.x * width, threadIdx.x);
    }
"""


@pytest.fixture
def dev():
    return cudaffi.Device(0)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_cub_block_reduction(dev, random):
    if cudaffi.nvrtc.info.version.major < 12:
        pytest.skip("NVRTC 11 cannot compile CUB")
    source = """
        #include <cub/block/block_reduce.cuh>
        #define THREADS %d
        __global__ void sum_rows(const int *rows, int *sums) {
            using Reduce = cub::BlockReduce<int, THREADS>;
            __shared__ Reduce::TempStorage storage;
            int sum = Reduce(storage).Sum(rows[blockIdx.x * THREADS + threadIdx.x]);
            if (threadIdx.x == 0) sums[blockIdx.x] = sum;
        }
    """
    # The second one has the first's precompiled header.
    for threads in (128, 256):
        rows, sums = random.integers(-999, 999, (50, threads), "i4"), dev.empty(50, "i4")
        sum_rows = cudaffi.Program(source % threads).compile().kernel("sum_rows")
        sum_rows(dev.to_device(rows), sums, grid=50, block=threads)
        np.testing.assert_array_equal(sums.to_host(), rows.sum(axis=1))


def test_a_grid_sum_with_cooperative_groups(dev, random):
    source = """
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cstdint>
        namespace cg = cooperative_groups;
        extern "C" __global__ void total(const int64_t *x, size_t n, int64_t *parts, int64_t *sum) {
            auto grid = cg::this_grid();
            auto warp = cg::tiled_partition<32>(cg::this_thread_block());
            int64_t own = 0;
            for (size_t i = grid.thread_rank(); i < n; i += grid.size()) own += x[i];
            parts[grid.thread_rank() / 32] = cg::reduce(warp, own, cg::plus<int64_t>());
            grid.sync();
            if (grid.thread_rank() == 0)
                for (size_t i = 0; i < grid.size() / 32; ++i) *sum += parts[i];
        }
    """
    x, result = random.integers(-(2**40), 2**40, 1_000_003), dev.zeros((), "i8")
    total = cudaffi.Program(source).compile().kernel("total")
    parts = dev.empty(32 * 8, "i8")
    total(dev.to_device(x), x.size, parts, result, grid=32, block=256, cooperative=True)
    assert result.item() == x.sum()


def test_a_wmma_product(dev, random):
    source = """
        #include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void product(const half *a, const half *b, float *c) {
            fragment<matrix_a, 16, 16, 16, half, row_major> left;
            fragment<matrix_b, 16, 16, 16, half, row_major> right;
            fragment<accumulator, 16, 16, 16, float> sum;
            fill_fragment(sum, 0.0f);
            for (int k = 0; k < SIZE; k += 16) {
                load_matrix_sync(left, a + blockIdx.y * 16 * SIZE + k, SIZE);
                load_matrix_sync(right, b + k * SIZE + blockIdx.x * 16, SIZE);
                mma_sync(sum, left, right, sum);
            }
            float *tile = c + blockIdx.y * 16 * SIZE + blockIdx.x * 16;
            store_matrix_sync(tile, sum, SIZE, mem_row_major);
        }
    """
    (a, b), c = random.normal(size=(2, 64, 64)).astype("f2"), dev.empty((64, 64), "f4")
    product = cudaffi.Program(source).compile(defines={"SIZE": 64}).kernel("product")
    product(dev.to_device(a), dev.to_device(b), c, grid=(4, 4), block=32)
    np.testing.assert_allclose(c.to_host(), a.astype("f8") @ b.astype("f8"), atol=1e-3)


def test_curands_normal_numbers(dev):
    if not any((folder / "curand_kernel.h").exists() for folder in Nvrtc().toolkit.folders()):
        pytest.skip("needs cuRAND's headers")
    source = """
        #include <curand_kernel.h>
        extern "C" __global__ void normal(unsigned long long seed, float *out) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            curandStatePhilox4_32_10_t state;
            curand_init(seed, i, 0, &state);
            out[i] = curand_normal(&state);
        }
    """
    out = dev.empty(1 << 20, "f4")
    cudaffi.Program(source).compile().kernel("normal")(7, out, grid=4096, block=256)
    x = out.to_host().astype("f8")
    # Each is within five standard errors.
    assert abs(x.mean()) < 5 / 1024
    assert abs(x.var() - 1) < 5 * np.sqrt(2) / 1024
    assert abs((x**4).mean() - 3) < 5 * np.sqrt(96) / 1024


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_constant_table_and_a_counter(dev, random, compiler):
    source = """
        namespace sim { __constant__ float weights[4][3]; }
        __device__ unsigned calls;
        __managed__ float2 last;
        __device__ const int fixed[2] = {4, 5};
        __global__ void weigh(const float *x, float *y) {
            y[threadIdx.x] = 0;
            for (int j = 0; j < 3; ++j) y[threadIdx.x] += sim::weights[threadIdx.x][j] * x[j];
            last = {1.0f, float(fixed[atomicAdd(&calls, 1) / 4])};
        }
    """
    code = pickle.loads(pickle.dumps(cudaffi.Program(source).compile(compiler=compiler)))
    weights, x, y = random.random((4, 3), "f4"), random.random(3, "f4"), dev.empty(4, "f4")
    code.variable("sim::weights")[...] = weights
    code.kernel("weigh")(dev.to_device(x), y, grid=1, block=4)
    np.testing.assert_allclose(y.to_host(), weights @ x, rtol=1e-6)
    assert code.variable("last").to_host().tolist() == [1, 4]
    with pytest.raises((ValueError, TypeError), match="read-only"):
        code.variable("fixed").fill(0)
    calls = code.variable("calls", device=dev)
    code.close()
    gc.collect()
    dev.synchronize()
    assert (calls.dtype, calls.shape, calls.item()) == (np.uint32, (), 4)


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_a_child_launch(dev, target):
    if target == "ltoir" and not cudaffi.nvrtc.available("nvrtcGetLTOIR"):
        pytest.skip("NVRTC 11 has no LTO-IR")
    code = cudaffi.Program(LAUNCHES).compile(target)
    parent = (cudaffi.Linker(code).link() if target == "ltoir" else code).kernel("parent")
    rows = dev.zeros((8, 32), "f4")
    parent(rows, 32, grid=1, block=8)
    np.testing.assert_array_equal(rows.to_host(), np.add.outer(100 * np.arange(8), np.arange(32)))


def test_a_child_launch_that_the_driver_links(dev, request):
    if Nvrtc().toolkit.device_runtime() is None:
        pytest.skip("needs libcudadevrt.a of NVRTC's version")
    request.getfixturevalue("without_nvjitlink")
    test_a_child_launch(dev, "cubin")


def test_the_standard_functions_that_cudaffi_supplies(dev):
    source = r"""
        #include <cmath>
        #include <cstring>
        #include <limits>
        __global__ void run(char *text, int *out, float tiny) {
            int results[] = {
                int(strlen(text)), strcmp(text, "abd") < 0, strncmp(text, "abd", 2),
                int(strchr(text, 'c') - text), !strchr(text, 'z'), memcmp("\xff", "a", 1) > 0,
                fpclassify(tiny) == FP_SUBNORMAL, isnormal(double(tiny)), isunordered(NAN, 1),
                int(std::pow(2.0f, 3.0) + sqrt(16)), tiny < std::numeric_limits<float>::min(),
            };
            memcpy(out, results, sizeof results);
            memmove(text + 1, text, 6);
            memmove(text, text + 2, 3);
            strncpy(text + 7, "x", 3);
            strcpy(text + 10, "y");
        }
    """
    text = dev.to_device(np.frombuffer(b"abcdef\0?????", "i1"))
    out = dev.empty(11, "i4")
    cudaffi.Program(source).compile().kernel("run")(text, out, 1e-40, grid=1, block=1)
    assert out.to_host().tolist() == [6, 1, 0, 2, 1, 1, 1, 1, 1, 12, 1]
    assert text.to_host().tobytes() == b"bcdcdefx\0\0y\0"


@pytest.mark.cudaffi("driver", ">=12.4")
def test_the_driver_tells_of_a_binary_from_elsewhere():
    source = 'namespace a { __device__ short n[2] = {1, 2}; } extern "C" __global__ void k() {}'
    code = cudaffi.ObjectCode(cudaffi.Program(source).compile().code)
    assert code.kernels == ("k",)
    assert code.variable("a::n").view("i2").to_host().tolist() == [1, 2]
    with pytest.raises(ValueError, match="no variable 'm'"):
        code.variable("m")


def test_the_log_is_there_even_if_nvrtc_has_seen_the_source(monkeypatch):
    monkeypatch.setenv("CUDAFFI_CACHE_MB", "0")
    for _ in range(2):
        code = cudaffi.Program("__global__ void k() {}").compile(options=["-Xptxas", "-v"])
        assert "registers" in code.log
