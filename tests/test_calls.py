"""The calling conventions: arguments, outputs, options and errors."""

import ctypes
import errno
import inspect
import pickle
import struct
import threading
import time

import numpy as np
import pytest
from support.system import IS_WINDOWS

import cudaffi

DRIVER_FILE = "standin_driver.dll" if IS_WINDOWS else "libcuda.so"


def twice(call):
    """The result of a second call, since only a function's later calls take the quick path."""
    return [call(), call()][1]


def refused(fake, call, error, message):
    for _ in range(2):
        fake.script("")
        with pytest.raises(error, match=message):
            call()
        assert set(fake.trace) <= {"cuDriverGetVersion"}


def test_a_function_has_a_signature_and_a_docstring_and_pickles(cu):
    assert str(inspect.signature(cu.cuGraphAddDependencies)) == "(hGraph, from_, to, edgeData)"
    assert cu.cuLogsCurrent.__doc__.splitlines() == [
        "Returns iterator_out.",
        "",
        "In C: CUresult cuLogsCurrent(CUlogIterator *iterator_out, unsigned int flags)",
        "Since CUDA 12.9.",
        "See https://docs.nvidia.com/cuda/cuda-driver-api/",
    ]
    assert pickle.loads(pickle.dumps(cudaffi.driver.cuInit)) is cudaffi.driver.cuInit


def test_keywords_are_those_of_13_5_where_headers_swapped_them(standin):
    fake = standin("runtime", 12090)
    fake.script("cudaGraphKernelNodeCopyAttributes")
    fake.load().cudaGraphKernelNodeCopyAttributes(hSrc=2, hDst=1)
    assert (fake.word(0), fake.word(1)) == (1, 2)


def test_wrong_argument_counts_and_keywords_are_refused(cu, fake):
    refused(fake, lambda: cu.cuMemAlloc(), TypeError, "cuMemAlloc.*'bytesize'")
    refused(fake, lambda: cu.cuMemAlloc(1, 2), TypeError, "cuMemAlloc")
    refused(fake, lambda: cu.cuMemAlloc(size=1), TypeError, "cuMemAlloc.*'size'")


def test_a_void_pointer_takes_an_address_or_a_fitting_buffer(cu, fake):
    array = np.zeros(8, np.uint8)
    for value, address in [(array, array.ctypes.data), (5, 5), (cu.CUdeviceptr(6), 6), (None, 0)]:
        fake.script("cuMemcpyDtoH_v2")
        twice(lambda value=value: cu.cuMemcpyDtoH(value, 1, 8))
        assert fake.word(0) == address
    for value, error, message in [
        (array[:7], ValueError, "'dstHost' holds 7 bytes, but the call needs 8"),
        (bytes(8), ValueError, "'dstHost' must be a writable"),
        (np.zeros(16, np.uint8)[::2], ValueError, "contiguous"),
        (np.uint64(1), TypeError, "could mean an address or its own memory"),
        (ctypes.c_void_p(1), TypeError, "could mean an address or its own memory"),
        ("text", TypeError, "must be an address or a buffer"),
    ]:
        refused(fake, lambda value=value: cu.cuMemcpyDtoH(value, 1, 8), error, message)


def test_a_pitched_copy_needs_its_whole_extent(standin):
    fake = standin("runtime")
    copy = fake.load().cudaMemcpy2D
    copy(bytearray(40), 16, 1, 16, 8, 3, 0)
    refused(fake, lambda: copy(bytearray(39), 16, 1, 16, 8, 3, 0), ValueError, "needs 40")


def test_kernel_parameters_take_only_values_with_a_c_size(cu, fake):
    def launch(parameters):
        return cu.cuLaunchKernel(1, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)

    record = np.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f4")])[0]
    values = (
        record,
        ctypes.c_double(3),
        cu.CUstream(4),
        cu.CUmemLocation(1, 5),
        ctypes.c_void_p(6),
    )
    fake.script("cuLaunchKernel", peek={9: 8 * len(values)}, follow={9: 8})
    twice(lambda: launch(values))
    assert fake.followed(9) == [
        struct.pack(*f) for f in (("if", 1, 2), ("d", 3), ("Q", 4), ("ii", 1, 5), ("Q", 6))
    ]
    fake.script("cuLaunchKernel")
    launch(1234)
    assert fake.word(9) == 1234
    launch((np.int8(1),) * 2000)
    for bare in (2, 2.0, np.zeros(4), None):
        refused(
            fake,
            lambda bare=bare: launch((np.int32(1), bare)),
            TypeError,
            "'kernelParams' item 1 .* has no C size",
        )


def test_text_parameters_take_paths_and_refuse_what_c_cannot_hold(cu, fake, tmp_path):
    fake.script("cuModuleLoad", peek={1: len(bytes(tmp_path))})
    cu.cuModuleLoad(tmp_path)
    assert fake.pointee(1) == bytes(tmp_path)
    refused(fake, lambda: cu.cuModuleLoad("a\0b"), ValueError, "'fname' must not contain a NUL")
    refused(fake, lambda: cu.cuModuleLoad(None), TypeError, "'fname' must be str")
    refused(fake, lambda: cu.cuModuleLoad("\ud800"), ValueError, "'fname'")
    fake.script("cuDeviceGetName", poke={0: b"GPU \xff\0"})
    assert cu.cuDeviceGetName(0) == "GPU \\xff"


def test_lists_that_share_a_count_must_agree(cu, fake):
    refused(
        fake,
        lambda: cu.cuGraphAddDependencies(1, [1, 2], [3], None),
        ValueError,
        "'to' has 1 items, but the other lists have 2",
    )
    encode = lambda: cu.cuTensorMapEncodeTiled(0, 2, 0, [1, 1], [1, 1], [1, 1], [1, 1], 0, 0, 0, 0)  # noqa: E731
    refused(fake, encode, ValueError, "'globalStrides' has 2 items, but the call needs 1")
    fake.script("cuGraphAddDependencies_v2")
    cu.cuGraphAddDependencies(1, [1, 2], iter([3, 4]), None)
    assert (fake.word(3), fake.word(4)) == (0, 2)


def test_a_returned_list_is_sized_by_a_first_call_and_grows_if_too_small(cu, fake, standin):
    fake.script("cuGraphGetNodes", poke={1: struct.pack("3Q", 7, 8, 9)})
    assert cu.cuGraphGetNodes(1) == [7, 8, 9]
    assert fake.trace == ["cuGraphGetNodes"] * 2
    nvml = standin("nvml")
    symbol = "nvmlDeviceGetSupportedMemoryClocks"
    nvml.script(
        symbol,
        status=cudaffi.nvml.NVML_ERROR_INSUFFICIENT_SIZE,
        times=1,
        poke={1: struct.pack("I", 100)},
    )
    assert len(getattr(nvml.load(), symbol)(None)) == 100


def test_an_absurd_output_size_is_refused_at_once(cu, fake):
    refused(fake, lambda: cu.cuMemGetLocationInfo(1, 1 << 60, 1, 0), ValueError, "the limit is")


def test_jit_options_come_back_in_the_list(cu, fake):
    options, log = (
        [cu.CU_JIT_WALL_TIME, cu.CU_JIT_ERROR_LOG_BUFFER, cu.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES],
        bytearray(64),
    )
    values = [0.0, log, 64]
    fake.script("cuModuleLoadDataEx", poke={4: struct.pack("f4xQQ", 1.5, 0, 12)})
    cu.cuModuleLoadDataEx(b"image", options, values)
    assert values == [1.5, log, 12]
    refused(
        fake,
        lambda: cu.cuModuleLoadDataEx(b"image", options, [0.0, log, 65]),
        ValueError,
        "length of 64, but .* says 65",
    )
    refused(
        fake,
        lambda: cu.cuModuleLoadDataEx(b"image", options, [0.0]),
        ValueError,
        "has 1 items, but options has 3",
    )


def test_a_link_state_keeps_its_options_until_it_is_destroyed(cu, fake):
    log = bytearray(64)
    fake.script("cuLinkCreate_v2", poke={3: struct.pack("Q", 0x51)})
    state = cu.cuLinkCreate(
        [cu.CU_JIT_ERROR_LOG_BUFFER, cu.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES], (log, 64)
    )
    log[:9] = b"bad input"
    fake.script("cuLinkAddFile_v2", status=cu.CUDA_ERROR_INVALID_IMAGE)
    with pytest.raises(cudaffi.CompileError) as caught:
        cu.cuLinkAddFile(state, 0, "file", None, None)
    assert caught.value.log == "bad input"
    with pytest.raises(BufferError):
        log.clear()
    del caught
    cu.cuLinkDestroy(state)
    log.clear()


def test_queries_return_a_bool_and_last_errors_a_status(cu, fake, standin):
    fake.script("cuStreamQuery", status=cu.CUDA_ERROR_NOT_READY)
    assert twice(lambda: cu.cuStreamQuery(None)) is False
    runtime = standin("runtime")
    runtime.script("cudaGetLastError", status=2)
    assert runtime.load().cudaGetLastError() is cudaffi.runtime.cudaErrorMemoryAllocation


def test_errors_carry_their_facts_and_pickle(cu, fake):
    for _ in range(2):
        fake.script("cuMemAlloc_v2", status=2)
        with pytest.raises(
            cudaffi.OutOfMemoryError,
            match=r"(?s)cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY \(2\).*CUDA 13.5",
        ) as caught:
            cu.cuMemAlloc(1)
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.library, error.code, error.name, error.function) == (
            "driver",
            2,
            "CUDA_ERROR_OUT_OF_MEMORY",
            "cuMemAlloc",
        )
        assert str(error) == str(caught.value)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (3, "Call cuInit"),
        (201, "per thread"),
        (700, "context is lost"),
        (803, f"{DRIVER_FILE}.* does not fit"),
        (804, f"{DRIVER_FILE}.* forward-compat"),
        (31337, r"UNKNOWN_31337 \(31337\)"),
    ],
)
def test_errors_say_what_to_do(cu, fake, status, words):
    fake.script("cuCtxSynchronize", status=status)
    with pytest.raises(cudaffi.CudaError, match=words):
        cu.cuCtxSynchronize()


def test_an_enum_member_newer_than_the_driver_is_pointed_out(standin):
    fake = standin("driver", 12000)
    cu = fake.load()
    for _ in range(2):
        fake.script("cuDeviceGetAttribute", status=1)
        with pytest.raises(
            cudaffi.CudaError, match="CU_DEVICE_ATTRIBUTE_NUMA_ID came with CUDA 12.2"
        ):
            cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_NUMA_ID, 0)


def test_only_marked_outputs_are_read_after_a_failure(cu, fake):
    fake.script("cuMemBatchDecompressAsync", status=1, poke={3: struct.pack("Q", 4)})
    with pytest.raises(cudaffi.CudaError, match="errorIndex: 4") as caught:
        cu.cuMemBatchDecompressAsync([], 0, None)
    assert caught.value.details == {"errorIndex": 4}
    fake.script("cuFuncGetName", status=1, poke={0: struct.pack("Q", 1)})
    with pytest.raises(cudaffi.CudaError) as caught:
        cu.cuFuncGetName(None)
    assert caught.value.details == {}


def test_a_handle_left_by_a_failed_create_is_freed(standin):
    fake = standin("nvjitlink")
    fake.load().info  # noqa: B018
    fake.script("__nvJitLinkCreate_13_5", status=1, poke={0: struct.pack("Q", 9)})
    with pytest.raises(cudaffi.CudaError):
        fake.load().nvJitLinkCreate([])
    assert fake.trace[-1] == "__nvJitLinkDestroy_13_5"


def test_cufile_returns_counts_and_raises_each_kind_of_failure(standin):
    fake = standin("cufile")
    cufile, buffer = fake.load(), bytearray(16)
    fake.script("cuFileDriverOpen", status=801 << 32)
    assert cufile.cuFileDriverOpen() is None
    fake.script("cuFileDriverOpen", status=201 << 32 | cufile.CU_FILE_CUDA_DRIVER_ERROR)
    with pytest.raises(cudaffi.CudaError, match="CUDA_ERROR_INVALID_CONTEXT"):
        cufile.cuFileDriverOpen()
    fake.script("cuFileRead", status=4, poke={1: b"data"})
    assert (cufile.cuFileRead(1, buffer, 8, 0, 0), buffer[:4]) == (4, b"data")
    fake.script("cuFileWrite", status=4, peek={1: 4})
    assert (cufile.cuFileWrite(1, b"more", 4, 0, 0), fake.pointee(1)) == (4, b"more")
    fake.script("cuFileRead", status=-1, errno=errno.EIO)
    with pytest.raises(cudaffi.CudaError, match="EIO"):
        cufile.cuFileRead(1, buffer, 8, 0, 0)
    fake.script("cuFileRead", status=-cufile.CU_FILE_INVALID_VALUE)
    with pytest.raises(cudaffi.CudaError, match="CU_FILE_INVALID_VALUE"):
        cufile.cuFileRead(1, buffer, 8, 0, 0)
    refused(fake, lambda: cufile.cuFileRead(1, buffer, 8, 0, 9), ValueError, "needs 17")


def test_calls_release_the_gil(c_library):
    source = """
        #include <unistd.h>
        static volatile int released;
        int cuInit(int flags) { released = flags; return 0; }
        int cuCtxSynchronize(void) {
            for (int i = 0; i < 20000 && !released; i++) usleep(1000);
            return !released;
        }
    """
    cu = cudaffi.load("driver", path=c_library("libcuda.so", source))
    for _ in range(2):
        cu.cuInit(0)
        other = threading.Thread(target=lambda: (time.sleep(0.05), cu.cuInit(1)))
        other.start()
        assert cu.cuCtxSynchronize() is None
        other.join()
