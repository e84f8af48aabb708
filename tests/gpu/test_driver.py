"""The driver binding on real hardware. Each test passes whatever version the driver acts as."""

import gc
import os
import pickle
import threading

import numpy as np
import pytest
from packaging.version import Version
from support import kernels, process

import cudaffi
from cudaffi import driver as cu
from cudaffi import nvrtc
from cudaffi._dispatch.catalog import catalog

pytestmark = pytest.mark.gpu
X = np.arange(256, dtype=np.float32)


def needs(symbol):
    return pytest.mark.cudaffi("driver", symbols=[symbol])


def download(pointer, like=X):
    result = np.empty_like(like)
    cu.cuCtxSynchronize()
    cu.cuMemcpyDtoH(result, pointer, result.nbytes)
    return result


def saxpy_arguments(x, y):
    return np.float32(2), x, y, np.int32(X.size)


def device_location():
    return cu.CUmemLocation(type=cu.CU_MEM_LOCATION_TYPE_DEVICE, id=0)


def test_the_mode_and_version_are_those_asked_for(mode):
    assert cu.info.mode == mode
    assert cu.info.missing == ()
    assert str(cu.info.version) == os.environ.get("CUDAFFI_CUDA", str(cu.info.version))
    assert cu.cuDriverGetVersion() == cu.info.version.major * 1000 + cu.info.version.minor * 10


def test_demo(mode):
    output = process.run("-m", "cudaffi", "demo").stdout
    assert "the result matches NumPy's" in output
    assert output.count(f"{mode} mode") == 2


def test_every_function_that_this_driver_lacks_says_so():
    known = catalog("driver")
    lacking = [
        name
        for name in known.names()
        if known[name]["kind"] == "function" and not cu.available(name)
    ]
    for name in lacking:
        reason = "exists only on some platforms" if "EGLSync" in name else "needs CUDA"
        message = f"{name} {reason}.*{cu.info.version}"
        with pytest.raises(cudaffi.SymbolUnavailableError, match=message):
            getattr(cu, name)(*[None] * len(known[name]["inputs"]))
    assert ("cuDevSmResourceSplit" in lacking) == (cu.info.version < Version("13.1"))


def test_device_getters():
    assert cu.cuDeviceGetName(0).startswith("NVIDIA")
    assert cu.cuDeviceGetByPCIBusId(cu.cuDeviceGetPCIBusId(0)) == 0
    assert pickle.loads(pickle.dumps(cu.cuDeviceGetUuid(0))).bytes == cu.cuDeviceGetUuid(0).bytes
    free, total = cu.cuMemGetInfo()
    assert 0 < free <= total == cu.cuDeviceTotalMem(0)
    assert cu.cuGetProcAddress("cuInit", 11080, 0)[0] != 0


def test_launch_and_timing(saxpy, upload, stream):
    x, y = upload(X), upload(X)
    start, end = cu.cuEventCreate(0), cu.cuEventCreate(0)
    cu.cuEventRecord(start, stream)
    cu.cuLaunchKernel(saxpy, 1, 1, 1, 256, 1, 1, 0, stream, saxpy_arguments(x, y), None)
    config = cu.CUlaunchConfig(2, 1, 1, 128, 1, 1, hStream=stream)
    config.attrs = [cu.CUlaunchAttribute(id=cu.CU_LAUNCH_ATTRIBUTE_PRIORITY)]
    config.attrs[0].value.priority = 0
    cu.cuLaunchKernelEx(config, saxpy, saxpy_arguments(x, y), None)
    cu.cuEventRecord(end, stream)
    cu.cuEventSynchronize(end)
    assert cu.cuEventQuery(end) is True
    assert cu.cuEventElapsedTime(start, end) > 0
    np.testing.assert_array_equal(download(y), 5 * X)


def test_a_query_is_false_while_work_is_pending(stream):
    release = threading.Event()
    cu.cuLaunchHostFunc(stream, lambda event: event.wait(30), release)
    assert cu.cuStreamQuery(stream) is False
    release.set()
    cu.cuStreamSynchronize(stream)
    assert cu.cuStreamQuery(stream) is True


def test_context_creation(context):
    created = cu.cuCtxCreate(None, 0, 0)
    assert cu.cuCtxGetCurrent() == created != context
    cu.cuCtxDestroy(created)
    cu.cuCtxDestroy(cu.cuCtxCreate_v2(0, 0))
    cu.cuCtxDestroy(cu.cuCtxCreate_v3([], 0, 0))


def test_attribute_getters(upload, context):
    pointer = upload(X)
    get = cu.cuPointerGetAttribute
    for _ in range(2):
        assert get(cu.CU_POINTER_ATTRIBUTE_CONTEXT, pointer) == context
        assert get(cu.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer) is cu.CU_MEMORYTYPE_DEVICE
        assert get(cu.CU_POINTER_ATTRIBUTE_IS_MANAGED, pointer) is False
    wanted = [cu.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, cu.CU_POINTER_ATTRIBUTE_RANGE_SIZE]
    assert cu.cuPointerGetAttributes(wanted, pointer + 8) == [pointer, X.nbytes]
    cu.cuPointerSetAttribute(True, cu.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer)
    assert get(cu.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer) is True

    pool = cu.cuMemPoolCreate(
        cu.CUmemPoolProps(allocType=cu.CU_MEM_ALLOCATION_TYPE_PINNED, location=device_location())
    )
    cu.cuMemPoolSetAttribute(pool, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 1 << 40)
    assert cu.cuMemPoolGetAttribute(pool, cu.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) == 1 << 40
    cu.cuMemPoolDestroy(pool)


@needs("cuCoredumpGetAttribute")
def test_coredump_attributes():
    assert cu.cuCoredumpGetAttribute(cu.CU_COREDUMP_ENABLE_ON_EXCEPTION) is False
    assert isinstance(cu.cuCoredumpGetAttribute(cu.CU_COREDUMP_FILE), str)


def test_managed_memory_takes_a_location_on_every_version(stream):
    pointer = cu.cuMemAllocManaged(4096, cu.CU_MEM_ATTACH_GLOBAL)
    cu.cuMemAdvise(pointer, 4096, cu.CU_MEM_ADVISE_SET_ACCESSED_BY, device_location())
    cu.cuMemPrefetchAsync(
        pointer, 4096, cu.CUmemLocation(type=cu.CU_MEM_LOCATION_TYPE_HOST), 0, stream
    )
    cu.cuStreamSynchronize(stream)
    wanted = [
        cu.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY,
        cu.CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION,
    ]
    assert cu.cuMemRangeGetAttributes(wanted, pointer, 4096) == [[0], cu.CU_DEVICE_CPU]
    assert cu.cuMemRangeGetAttribute(wanted[0], pointer, 4096) == [0]
    cu.cuMemFree(pointer)


def test_virtual_memory_travels_as_a_file_descriptor():
    kind = cu.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    properties = cu.CUmemAllocationProp(cu.CU_MEM_ALLOCATION_TYPE_PINNED, kind, device_location())
    handle = cu.cuMemCreate(cu.cuMemGetAllocationGranularity(properties, 0), properties, 0)
    descriptor = cu.cuMemExportToShareableHandle(handle, kind, 0)
    imported = cu.cuMemImportFromShareableHandle(descriptor, kind)
    assert cu.cuMemGetAllocationPropertiesFromHandle(imported).location.id == 0
    os.close(descriptor)
    cu.cuMemRelease(imported)
    cu.cuMemRelease(handle)


def test_two_dimensional_copy(upload):
    corner = np.zeros((4, 4), np.float32)
    copy = cu.CUDA_MEMCPY2D(
        srcMemoryType=cu.CU_MEMORYTYPE_DEVICE, srcDevice=upload(X), srcPitch=64,
        dstMemoryType=cu.CU_MEMORYTYPE_HOST, dstHost=corner, dstPitch=16, WidthInBytes=16, Height=4,
    )  # fmt: skip
    cu.cuMemcpy2D(copy)
    np.testing.assert_array_equal(corner, X.reshape(16, 16)[:4, :4])


@needs("cuMemcpyBatchAsync")
def test_batch_copy(upload, stream):
    source, target = upload(X), upload(0 * X)
    attributes = cu.CUmemcpyAttributes(srcAccessOrder=cu.CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
    cu.cuMemcpyBatchAsync(
        [target, target + 512], [source + 512, source], [512, 512], [attributes], [0], stream
    )
    np.testing.assert_array_equal(download(target), np.roll(X, 128))


@needs("cuTensorMapEncodeTiled")
def test_tensor_map(upload, arch):
    if arch < 90:
        pytest.skip("tensor maps need sm_90")
    arguments = (
        cu.CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        2,
        upload(X),
        [16, 16],
        [64],
        [8, 8],
        [1, 1],
        0,
        0,
        0,
        0,
    )
    first, second = cu.cuTensorMapEncodeTiled(*arguments), cu.cuTensorMapEncodeTiled(*arguments)
    assert any(first.opaque)
    assert first == second


def test_graph_queries_and_update(saxpy, upload, stream):
    x, y = upload(X), upload(X)
    graph = cu.cuGraphCreate(0)
    root = cu.cuGraphAddEmptyNode(graph, [])
    parameters = cu.CUDA_KERNEL_NODE_PARAMS(saxpy, 1, 1, 1, 256, 1, 1, 0, saxpy_arguments(x, y))
    gc.collect()
    node = cu.cuGraphAddKernelNode(graph, [root], parameters)
    assert set(cu.cuGraphGetNodes(graph)) == {root, node}
    assert cu.cuGraphGetRootNodes(graph) == [root]
    assert cu.cuGraphGetEdges(graph)[:2] == ([root], [node])
    assert cu.cuGraphNodeGetDependencies(node)[0] == [root]
    assert cu.cuGraphNodeGetDependentNodes(node)[0] == []
    assert cu.cuGraphKernelNodeGetParams(node).blockDimX == 256

    executable = cu.cuGraphInstantiate(graph, 0)
    cu.cuGraphLaunch(executable, stream)
    np.testing.assert_array_equal(download(y), 3 * X)
    assert cu.cuGraphExecUpdate(executable, graph).result is cu.CU_GRAPH_EXEC_UPDATE_SUCCESS
    cu.cuGraphAddEmptyNode(graph, [node])
    with pytest.raises(cudaffi.CudaError) as caught:
        cu.cuGraphExecUpdate(executable, graph)
    assert caught.value.details["resultInfo"].result.name.startswith("CU_GRAPH_EXEC_UPDATE_ERROR")
    cu.cuGraphExecDestroy(executable)
    cu.cuGraphDestroy(graph)


@needs("cuGraphGetEdges_v2")
def test_edges_with_data_can_be_counted_and_read(saxpy, upload):
    graph = cu.cuGraphCreate(0)
    parameters = cu.CUDA_KERNEL_NODE_PARAMS(
        saxpy, 1, 1, 1, 256, 1, 1, 0, saxpy_arguments(upload(X), upload(X))
    )
    first, second = (cu.cuGraphAddKernelNode(graph, None, parameters) for _ in range(2))
    edge = cu.CUgraphEdgeData(
        from_port=cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
        type=cu.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC,
    )
    cu.cuGraphAddDependencies(graph, [first], [second], [edge])
    assert cu.cuGraphGetEdges(graph) == ([first], [second], [edge])
    assert cu.cuGraphNodeGetDependencies(second) == ([first], [edge])
    cu.cuGraphDestroy(graph)


@pytest.mark.parametrize("how", ["captured", "node"])
def test_a_host_callback_in_a_graph_runs_at_each_launch(stream, how):
    calls = []
    if how == "captured":
        cu.cuStreamBeginCapture(stream, cu.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        cu.cuLaunchHostFunc(stream, lambda data: calls.append(data), "data")
        assert len(cu.cuStreamGetCaptureInfo(stream)[3]) == 1
        graph = cu.cuStreamEndCapture(stream)
    else:
        graph = cu.cuGraphCreate(0)
        cu.cuGraphAddHostNode(
            graph, [], cu.CUDA_HOST_NODE_PARAMS(lambda data: calls.append(data), "data")
        )
    executable = cu.cuGraphInstantiate(graph, 0)
    cu.cuGraphDestroy(graph)
    for _ in range(5):
        gc.collect()
        cu.cuGraphLaunch(executable, stream)
        cu.cuStreamSynchronize(stream)
    cu.cuGraphExecDestroy(executable)
    assert calls == ["data"] * 5


def test_stream_and_occupancy_callbacks(stream, saxpy):
    calls = []
    cu.cuStreamAddCallback(stream, lambda *arguments: calls.append(arguments), 7, 0)
    cu.cuStreamSynchronize(stream)
    assert calls == [(stream, cu.CUDA_SUCCESS, 7)]
    unlimited = cu.cuOccupancyMaxPotentialBlockSize(saxpy, None, 0, 0)[1]
    assert (
        cu.cuOccupancyMaxPotentialBlockSize(saxpy, lambda threads: threads * 400, 0, 0)[1]
        < unlimited
    )


def test_linking_with_jit_options(arch, upload):
    log = bytearray(4096)
    options = [
        cu.CU_JIT_WALL_TIME,
        cu.CU_JIT_INFO_LOG_BUFFER,
        cu.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
        cu.CU_JIT_LOG_VERBOSE,
    ]
    values = [0.0, log, len(log), 1]
    state = cu.cuLinkCreate(options, values)
    for source in (kernels.CALLER, kernels.CALLEE):
        gc.collect()
        cubin = kernels.compile_source(source, nvrtc.nvrtcGetCUBIN, "-rdc=true", f"-arch=sm_{arch}")
        cu.cuLinkAddData(state, cu.CU_JIT_INPUT_CUBIN, cubin, len(cubin), "unit", None, None)
    module = cu.cuModuleLoadData(cu.cuLinkComplete(state))
    cu.cuLinkDestroy(state)
    assert isinstance(values[0], float)
    assert 0 < values[2] < len(log)
    assert b"registers" in log
    out = upload(np.zeros(8, np.int32))
    cu.cuLaunchKernel(
        cu.cuModuleGetFunction(module, "call"), 1, 1, 1, 8, 1, 1, 0, None, (out,), None
    )
    np.testing.assert_array_equal(download(out, np.zeros(8, np.int32)), 3 * np.arange(8))


def test_ptx_that_is_too_new_shows_the_log_and_both_versions():
    with pytest.raises(cudaffi.CompileError) as caught:
        cu.cuModuleLoadDataEx(".version 99.0\n.target sm_80\n.address_size 64\n", [], [])
    assert caught.value.name == "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
    assert "99.0" in caught.value.log
    assert "newer than the driver (CUDA" in str(caught.value)


@needs("cuLibraryLoadData")
def test_libraries_and_kernels(saxpy_cubin, upload):
    library = cu.cuLibraryLoadData(saxpy_cubin, None, None, None, None)
    kernel = cu.cuLibraryGetKernel(library, "saxpy")
    x, y = upload(X), upload(X)
    cu.cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, None, saxpy_arguments(x, y), None)
    np.testing.assert_array_equal(download(y), 3 * X)
    if cu.available("cuLibraryEnumerateKernels"):
        assert cu.cuLibraryEnumerateKernels(library) == [kernel]
    cu.cuLibraryUnload(library)


@needs("cuDevSmResourceSplitByCount")
def test_splitting_sms_by_count():
    sms = cu.cuDeviceGetDevResource(0, cu.CU_DEV_RESOURCE_TYPE_SM)
    _, possible, _ = cu.cuDevSmResourceSplitByCount(0, sms, 0, 9)
    groups, count, rest = cu.cuDevSmResourceSplitByCount(possible + 5, sms, 0, 9)
    assert len(groups) == count == possible
    assert sum(group.sm.smCount for group in groups) + rest.sm.smCount == sms.sm.smCount


@needs("cuDevSmResourceSplit")
def test_splitting_sms_writes_the_counts_back():
    sms = cu.cuDeviceGetDevResource(0, cu.CU_DEV_RESOURCE_TYPE_SM)
    wishes = [cu.CU_DEV_SM_RESOURCE_GROUP_PARAMS(smCount=16), cu.CU_DEV_SM_RESOURCE_GROUP_PARAMS()]
    groups, _ = cu.cuDevSmResourceSplit(2, sms, 0, wishes)
    assert [group.sm.smCount for group in groups] == [wish.smCount for wish in wishes]
    assert wishes[1].smCount > 0


@needs("cuLogsCurrent")
def test_log_callbacks_and_dumps():
    messages, position = [], cu.cuLogsCurrent(0)
    handle = cu.cuLogsRegisterCallback(
        lambda data, level, text, length: data.append(text), messages
    )
    gc.collect()
    assert cu.lib.cuMemFree(1) != 0
    cu.cuLogsUnregisterCallback(handle)
    later, text = cu.cuLogsDumpToMemory(position, 0)
    assert later != position
    assert messages
    assert messages[0].strip() in text


def test_a_thread_without_a_context_is_told_why():
    errors = []

    def allocate():
        with pytest.raises(cudaffi.CudaError) as caught:
            cu.cuMemAlloc(8)
        errors.append(str(caught.value))

    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()
    assert "Contexts are per thread" in errors[0]


@needs("cuLogsCurrent")
def test_an_error_carries_the_drivers_log_for_that_failure_only(saxpy):
    assert cu.lib.cuDeviceGet(cu.ffi.new("int *"), 99) != 0
    for _ in range(2):
        with pytest.raises(cudaffi.CudaError, match="4 parameters but none provided") as caught:
            cu.cuLaunchKernel(saxpy, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        assert len(caught.value.driver_log) == 1


def test_too_few_kernel_parameters_are_an_error_and_no_crash(saxpy):
    for _ in range(2):
        with pytest.raises(cudaffi.CudaError, match="CUDA_ERROR_INVALID_VALUE"):
            cu.cuLaunchKernel(saxpy, 1, 1, 1, 1, 1, 1, 0, None, (np.float32(1),), None)


def test_running_out_of_memory():
    with pytest.raises(cudaffi.OutOfMemoryError):
        cu.cuMemAlloc(1 << 50)


def test_a_forked_child_is_told_to_spawn():
    code = """
        import os
        from cudaffi import CudaError, driver as cu
        cu.cuInit(0)
        if os.fork() == 0:
            try:
                cu.cuDevicePrimaryCtxRetain(0)
            except CudaError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn" in process.output(code)


def test_per_thread_streams(upload):
    per_thread = cudaffi.load("driver", per_thread_stream=True)
    pointer, result = upload(X), np.empty_like(X)
    per_thread.cuMemcpyDtoH(result, pointer, result.nbytes)
    np.testing.assert_array_equal(result, X)
    # Only the per-thread default stream can be captured.
    per_thread.cuStreamBeginCapture(None, cu.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    cu.cuGraphDestroy(per_thread.cuStreamEndCapture(None))
    with pytest.raises(cudaffi.CudaError):
        cu.cuStreamBeginCapture(None, cu.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
