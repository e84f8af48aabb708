"""Saved code and host functions."""

import shutil

import numpy as np
import pytest
from support.kernels import PAUSE

import cudaffi

pytestmark = pytest.mark.gpu
SOURCE = """
#include <cudaffi/array.cuh>
template <class T> __global__ void add(cudaffi::array<T, 1> x, long long nanoseconds) {
    pause_for(nanoseconds);
    x[threadIdx.x] += __CUDA_ARCH__ / 10;
}
"""
HOST_SOURCE = """
#include <stdexcept>
#include <cudaffi/array.cuh>
__global__ void add(cudaffi::array<int, 1> x, long long nanoseconds) {
    pause_for(nanoseconds);
    x[threadIdx.x] += 1;
}
int start(cudaffi::array<int, 1> x, int block, long long nanoseconds, cudaStream_t stream) {
    if (block < 0) throw std::invalid_argument("negative");
    add<<<1, block, 0, stream>>>(x, nanoseconds);
    return x.size();
}
"""
SLOW = 30_000_000


@pytest.mark.parametrize("has_own", [True, False], ids=["cubin", "PTX"])
def test_saved_code_runs_what_fits_the_gpu(arch, tmp_path, has_own):
    listed = ["sm_75", *[f"sm_{arch}"] * has_own]
    code = cudaffi.Program(PAUSE + SOURCE).compile(arch=listed, names=["add<int>", "add<float>"])
    code.save(tmp_path / "add.cudaffi")
    add = cudaffi.ObjectCode(tmp_path / "add.cudaffi").kernel("add")
    for dtype in ("i4", "f4", "i4"):
        add(x := cudaffi.Device(0).zeros(1, dtype), 0, threads=1)
        assert x.item() == (arch if has_own else 75)


@pytest.fixture(scope="module")
def start():
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return cudaffi.Program(PAUSE + HOST_SOURCE).compile(compiler="nvcc").function("start")


def test_a_host_function_is_ordered_between_streams_and_captured(start):
    dev = cudaffi.Device(0)
    x, streams = dev.zeros(8, "i4"), [dev.create_stream(nonblocking=True) for _ in range(2)]
    assert start(x[::-2], 4, 0) == 4
    for turn in range(1, 4):
        start(x[::-2], 4, SLOW, stream=streams[0])
        assert np.array_equal(x.to_host(stream=streams[1]), [0, 1 + turn] * 4)
    graph = cudaffi.Graph(dev)
    with graph.capture():
        start(x, 8, 0)
    graph.launch(), graph.launch()
    assert x.to_host().tolist() == [2, 6] * 4


def test_a_failed_launch_and_an_exception_raise(start):
    x = cudaffi.Device(0).zeros(1, "i4")
    with pytest.raises(cudaffi.CudaError, match="start failed with cudaErrorInvalid"):
        start(x, 4096, 0)
    with pytest.raises(RuntimeError, match="start threw: negative"):
        start(x, -1, 0)
    start(x, 1, 0)
    assert x.item() == 1
