"""cuda.bindings' calling convention, tested without that package."""

import ctypes
import functools
import gc
import inspect
import struct
import sys
import weakref

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi.compat import driver, runtime

LAUNCH = (1, 1, 1, 1, 1, 1, 1, 0, 0)
SUCCESS = driver.CUresult.CUDA_SUCCESS


def twice(test):
    """Runs a test twice: a function's first call binds it, and only later ones can run in C."""

    @functools.wraps(test)
    def repeated(fake, **fixtures):
        for _ in range(2):
            fake.script("")
            test(fake, **fixtures)

    return repeated


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_int))


@twice
def test_a_result_is_the_status_and_the_outputs(fake, cu):
    assert cu.cuInit(0)[0] is SUCCESS
    assert cu.cuMemGetInfo() == (SUCCESS, 3, 3)
    assert type(cu.cuDeviceGet(0)[1]) is driver.CUdevice
    fake.script("cuMemGetInfo_v2", status=2)
    assert cu.cuMemGetInfo() == (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None, None)
    fake.script("cuEventQuery", status=600)
    assert cu.cuEventQuery(1)[0] is driver.CUresult.CUDA_ERROR_NOT_READY
    fake.script("cuEventQuery", status=12345)
    assert cu.cuEventQuery(1)[0].value == 12345


def test_size_then_fill_is_two_calls(fake, cu):
    fake.script("cuGraphGetNodes")
    assert (cu.cuGraphGetNodes(1), fake.word(1)) == ((SUCCESS, [], 3), 0)
    fake.script("cuGraphGetNodes", poke={1: struct.pack("3Q", 4, 5, 6)})
    assert cu.cuGraphGetNodes(1, numNodes=3) == (SUCCESS, [*map(driver.CUgraphNode, (4, 5, 6))], 3)
    assert str(inspect.signature(cu.cuGraphGetNodes)) == "(hGraph, numNodes=0)"


@twice
def test_a_count_covers_the_start_of_its_list_and_no_more(fake, cu):
    fake.script("cuGraphAddEmptyNode", peek={2: 8})
    cu.cuGraphAddEmptyNode(1, [7, 8], 1)
    assert (fake.pointee(2), fake.word(3)) == (struct.pack("Q", 7), 1)
    for short in [], [7]:
        with pytest.raises(RuntimeError, match="'dependencies' has . items, but the call needs 2"):
            cu.cuGraphAddEmptyNode(1, short, 2)
    fake.script("cuGraphAddDependencies_v2")
    cu.cuGraphAddDependencies(1, [2], [3], [], 1)
    assert fake.word(3) == 0


def test_text_is_bytes_and_ends_at_its_first_nul(fake, cu):
    fake.script("cuDeviceGetPCIBusId", poke={0: b"0:1\0"})
    _, padded = cu.cuDeviceGetPCIBusId(length=6, dev=0)
    assert padded == b"0:1\0  "
    fake.script("cuDeviceGetByPCIBusId", peek={1: 4})
    cu.cuDeviceGetByPCIBusId(padded)
    assert fake.pointee(1) == b"0:1\0"


@twice
def test_bytes_can_be_an_output_buffer(fake, cu):
    for target in bytes(2), bytes(1):
        fake.script("cuMemcpyDtoH_v2", poke={0: b"x"})
        cu.cuMemcpyDtoH(target, 1, 1)
        assert target[0] == ord("x")
    with pytest.raises(ValueError, match="holds 2 bytes, but the call needs 3"):
        cu.cuMemcpyDtoH(bytes(2), 1, 3)


@twice
def test_cpythons_shared_bytes_are_never_written(fake, cu):
    shared = b"ab"[:1]
    fake.script("cuMemcpyDtoH_v2", poke={0: b"x"})
    with pytest.raises(ValueError, match=r"'dstHost' is b'a', .* pass bytearray\(1\)"):
        cu.cuMemcpyDtoH(shared, 1, 1)
    with pytest.raises(ValueError, match=r"pass bytearray\(1\)"):
        cu.CUDA_MEMCPY2D().dstHost = shared
    with pytest.raises(ValueError, match=r"pass bytearray\(1\)"):
        cu.cuLinkCreate(1, [driver.CUjit_option.CU_JIT_INFO_LOG_BUFFER], [shared])
    assert (fake.trace, shared[0]) == ([], ord("a"))


@twice
def test_an_integer_parameter_takes_any_number_but_no_text(fake, cu):
    fake.script("cuMemcpyHtoD_v2")
    cu.cuMemcpyHtoD(np.uint64(1), np.uint64(2), 3.5)
    assert [fake.word(i) for i in range(3)] == [1, 2, 3]
    with pytest.raises(TypeError, match="argument 'ByteCount' must be an integer, not str"):
        cu.cuMemcpyHtoD(1, 2, "3")


@twice
@pytest.mark.parametrize(
    ("value", "ctype", "content"),
    [
        (-2, ctypes.c_int, struct.pack("i", -2)),
        (-1, ctypes.c_uint16, b"\xff\xff"),
        (1 << 63, ctypes.c_size_t, struct.pack("Q", 1 << 63)),
        (np.int64(7), ctypes.c_int8, b"\7"),
        (True, ctypes.c_bool, b"\1"),
        (1.5, ctypes.c_float, struct.pack("f", 1.5)),
        (np.float32(1.5), ctypes.c_double, struct.pack("d", 1.5)),
        (ctypes.c_float(1.5), ctypes.c_float, struct.pack("f", 1.5)),
        (ctypes.c_int(3), ctypes.c_double, struct.pack("d", 3)),
        (9, ctypes.c_void_p, struct.pack("Q", 9)),
        (driver.CUdeviceptr(9), ctypes.c_void_p, struct.pack("Q", 9)),
        (driver.CUdeviceptr(9), None, struct.pack("Q", 9)),
        (driver.CUresult(2), None, struct.pack("i", 2)),
        (Pair(1, 2), None, struct.pack("2i", 1, 2)),
    ],
)
def test_kernel_parameters_are_packed_by_their_ctypes_types(fake, cu, value, ctype, content):
    fake.script("cuLaunchKernel", peek={9: 8}, follow={9: len(content)})
    assert cu.cuLaunchKernel(*LAUNCH, ((value,), (ctype,)), 0) == (SUCCESS,)
    assert fake.followed(9) == [content]


@twice
def test_kernel_parameters_may_be_none_empty_an_address_or_an_array(fake, cu):
    pointers = np.zeros(2, np.uint64)
    for form, address in (None, 0), (0, 0), (((), ()), 0), (8, 8), (pointers, pointers.ctypes.data):
        fake.script("cuLaunchKernel")
        cu.cuLaunchKernel(*LAUNCH, form, 0)
        assert fake.word(9) == address


@pytest.mark.parametrize(
    ("form", "error", "message"),
    [
        (((1,), (None,)), TypeError, "item 0 must be a handle, a struct or a ctypes value"),
        (((1,), (int,)), TypeError, "item 0 has the type <class 'int'>"),
        (((1,), ([],)), TypeError, "item 0 has the type"),
        (((300,), (ctypes.c_int8,)), OverflowError, "item 0 must be from -128 to 255"),
        (((1, 2), (ctypes.c_int,)), TypeError, "has 2 values, but 1 types"),
        ((1, 2), TypeError, r"must be \(\(values\), \(ctypes types\)\)"),
    ],
)
def test_wrong_kernel_parameters_are_refused(fake, cu, form, error, message):
    with pytest.raises(error, match=f"argument 'kernelParams' {message}"):
        cu.cuLaunchKernel(*LAUNCH, form, 0)
    assert fake.trace == []


def test_a_struct_keeps_its_list_and_a_view_shares_its_memory(cu):
    attribute, config = cu.CUlaunchAttribute(), cu.CUlaunchConfig()
    attribute.value.clusterDim.x = 4
    config.numAttrs = 2
    config.attrs = [attribute] * 3
    del attribute
    gc.collect()
    assert (config.numAttrs, [a.value.clusterDim.x for a in config.attrs]) == (2, [4, 4, 4])
    for view in cu.CUlaunchConfig(config.getPtr()), cu.CUlaunchConfig(_ptr=config.getPtr()):
        view.gridDimX += 1
        assert (view.getPtr(), len(view.attrs)) == (config.getPtr(), 2)
    assert config.gridDimX == 2


def test_a_nested_member_follows_assignment_and_outlives_its_parent(cu):
    properties = cu.CUmemAllocationProp()
    location = properties.location
    properties.location = cu.CUmemLocation(id=3)
    assert (location.id, properties.location.id) == (3, 3)
    parent = weakref.ref(properties)
    del properties
    gc.collect()
    assert parent().location.id == location.id == 3
    del location
    gc.collect()
    assert parent() is None


def test_the_two_lists_of_a_batch_are_set_together(cu):
    batch = cu.CUDA_MEMCPY_BATCH_NODE_PARAMS()
    batch.set_dsts_srcs([1, 2], [3, 4])
    assert (batch.count, batch.dsts, batch.srcs) == (2, [1, 2], [3, 4])
    with pytest.raises(ValueError, match="dsts has 1 items, but srcs has 0"):
        batch.set_dsts_srcs([1], [])


def test_the_runtimes_make_functions_and_sizeof_work(standin):
    code = """
        from cudaffi.compat.runtime import *
        pointer = make_cudaPitchedPtr(1, 2, 3, 4)
        print(pointer.ptr, pointer.pitch, pointer.xsize, pointer.ysize, make_cudaPos(5, 6, 7).z)
        print(make_cudaExtent(8, 9, 10).height, getLocalRuntimeVersion()[1], sizeof(dim3), dim3().y)
    """
    found = process.output(code, CUDAFFI_RUNTIME_PATH=standin("runtime").path)
    assert found.split() == "1 2 3 4 7 9 13050 12 1".split()
    with pytest.raises(TypeError, match="sizeof"):
        runtime.sizeof(int)


def test_a_missing_function_or_library_is_a_runtime_error(standin, compat_over, tmp_path):
    with pytest.raises(RuntimeError, match="needs CUDA 12.9") as caught:
        compat_over(standin("driver", 11080)).cuLogsCurrent(0)
    assert isinstance(caught.value, cudaffi.SymbolUnavailableError)
    code = """
        import sys
        sys.modules.pop("cuda", None)  # cuda-bindings 12.9 imports it at start-up.
        import cudaffi
        from cudaffi.compat import driver
        try:
            driver.cuInit(0)
        except RuntimeError as error:
            print(isinstance(error, cudaffi.LibraryNotFoundError), "cuda" in sys.modules)
    """
    assert process.output(code, CUDAFFI_DRIVER_PATH=tmp_path / "absent.so") == "True False"


@pytest.mark.usefixtures("fake")
def test_common_calls_do_not_enter_python(cu, mode):
    if mode != "api":
        pytest.skip("only the C engine avoids Python")
    device, stream, event = driver.CUdevice(0), driver.CUstream(1), driver.CUevent(2)
    pointer, host, config = driver.CUdeviceptr(3), np.zeros(8), cu.CUlaunchConfig()
    typed = (
        (2.0, np.float32(2), pointer, 3, 4),
        (ctypes.c_float,) * 2 + (None, ctypes.c_void_p, ctypes.c_int),
    )
    wide, narrow = [driver.cuuint64_t(16)] * 2, [driver.cuuint32_t(1)] * 2
    calls = [
        (cu.cuCtxGetCurrent,),
        (cu.cuCtxGetDevice,),
        (cu.cuDeviceGetAttribute, driver.CUdevice_attribute(1), device),
        (cu.cuStreamCreate, driver.CUstream_flags(1)),
        (cu.cuStreamQuery, cudaffi.driver.CUstream(1)),
        (cu.cuStreamDestroy, stream),
        (cu.cuEventCreate, 0),
        (cu.cuEventRecord, event, stream),
        (cu.cuEventQuery, event),
        (cu.cuEventDestroy, event),
        (cu.cuMemAlloc, 8),
        (cu.cuMemFree, pointer),
        (cu.cuMemcpyHtoD, pointer, host, 8),
        (cu.cuMemcpyDtoHAsync, bytes(8), pointer, 8, stream),
        (cu.cuPointerGetAttribute, driver.CUpointer_attribute(1), pointer),
        (cu.cuLaunchKernel, *LAUNCH, 8, 0),
        (cu.cuLaunchKernel, *LAUNCH, host, 0),
        (cu.cuLaunchKernelEx, config, 1, typed, 0),
        (cu.cuTensorMapEncodeTiled, 0, 2, pointer, wide, wide[:1], narrow, narrow, 0, 0, 0, 0),
        (setattr, config, "numAttrs", 0),
        (setattr, config, "hStream", stream),
        (getattr, cu.CUlaunchAttribute(), "value"),
        (driver.cuuint64_t, 1),
    ]
    for function, *arguments in calls:
        function(*arguments)
    entered = []
    sys.setprofile(lambda _frame, event, _: event == "call" and entered.append(function))
    for function, *arguments in calls:
        function(*arguments)
    sys.setprofile(None)
    assert entered == []


@pytest.mark.parametrize("function", ["cudaGetErrorName", "cudaGetErrorString"])
def test_a_status_that_is_newer_than_the_runtime_has_its_name(standin, compat_over, function):
    fake, newer = standin("runtime", 12090), runtime.cudaError_t.cudaErrorVersionTranslation
    describe = getattr(compat_over(fake), function)
    for error, answer, expected in [
        (newer, b"unrecognized error code", newer.name.encode()),
        (77777, b"unrecognized error code", b"unrecognized error code"),
        (2, b"its own words", b"its own words"),
    ]:
        text = ctypes.create_string_buffer(answer)
        fake.script(function, status=ctypes.addressof(text))
        assert describe(error) == (0, expected)


@pytest.mark.parametrize(("setting", "suffix"), [("1", "_ptsz"), ("0", "")])
def test_the_variable_of_cuda_bindings_selects_the_per_thread_stream(
    fake, cu, monkeypatch, setting, suffix
):
    monkeypatch.setenv("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", setting)
    cu.cuStreamSynchronize(0), cu.cuStreamSynchronize(0)
    assert fake.trace[-2:] == [f"cuStreamSynchronize{suffix}"] * 2


def test_an_enum_members_docstring_is_the_words_of_its_name():
    from cudaffi.compat import driver, nvjitlink, runtime

    members = (
        driver.CUresult.CUDA_ERROR_INVALID_VALUE,
        runtime.cudaError_t.cudaErrorInvalidValue,
        driver.CUgraphExecUpdateResult.CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
        nvjitlink.InputType.CUBIN,
        driver.CUresult(12345),
    )
    docs = ["Invalid value.", "Invalid value.", "Topology changed.", "Cubin.", "Unknown 12345."]
    assert [member.__doc__ for member in members] == docs
