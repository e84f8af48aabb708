"""Programs for a GPU, which between them call the functions that large projects use.

`python scenarios.py NAME` runs one through cuda.bindings and through compat, and prints where the
two differ.
"""

import ctypes
import importlib
import json
import os
import sys
import tempfile

import numpy as np
from compat.likeness import alike

from cudaffi import driver, runtime

SOURCE = b"""
__device__ int counter = 5;
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i] + counter - 5;
}
template <int N> __global__ void constant(int *out) { *out = N; }
"""
N, BYTES = 256, 1024
SAXPY_TYPES = ctypes.c_float, None, None, ctypes.c_int
# Their numbers are addresses, identifiers, times or amounts that change from run to run.
VOLATILE = """cuMemHostAlloc cuMemGetInfo cuEventElapsedTime cuGetProcAddress cudaMalloc
cuMemExportToShareableHandle cuMemGetHandleForAddressRange cudaMallocAsync cudaMallocHost
cudaMallocManaged cudaHostAlloc cudaHostGetDevicePointer cudaMemGetInfo cudaStreamGetCaptureInfo
cudaGraphGetId cudaGraphExecGetId cudaGraphNodeGetToolsId cudaRuntimeGetVersion
getLocalRuntimeVersion""".split()
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Recorded:
    """A module whose functions note their results, and return just the outputs."""

    def __init__(self, module, run, must_succeed=True):
        self._module, self._run, self._must_succeed = module, run, must_succeed

    @property
    def may_fail(self):
        return Recorded(self._module, self._run, must_succeed=False)

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if isinstance(found, type) or not callable(found):
            return found

        def call(*arguments):
            try:
                status, *outputs = result = found(*arguments)
            except RuntimeError:
                if self._must_succeed:
                    raise
                self._run.results.append((name, ("not in this driver",)))
                return None
            self._run.results.append((name, result))
            self._run.expect(f"{name} succeeds", int(status) * self._must_succeed, 0)
            return outputs[0] if len(outputs) == 1 else outputs

        return call


class Run:
    def __init__(self, package):
        self.results, self.problems = [], []
        self.cu, self.rt, self.nvrtc = (
            Recorded(importlib.import_module(f"{package}.{name}"), self)
            for name in ("driver", "runtime", "nvrtc")
        )
        self.cu.cuInit(0)
        self.device = self.cu.cuDeviceGet(0)
        self.context = self.cu.cuDevicePrimaryCtxRetain(self.device)
        self.cu.cuCtxSetCurrent(self.context)
        self.stream = self.cu.cuStreamCreate(0)

    def expect(self, what, actual, expected):
        if actual != expected:
            self.problems.append(f"{what}: {actual!r}, not {expected!r}")

    def note(self, *values):
        self.results.append(("note", values))

    def attribute(self, name):
        member = getattr(self.cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return self.cu.cuDeviceGetAttribute(member, self.device)

    def cubin(self):
        nvrtc = self.nvrtc
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        program = nvrtc.nvrtcCreateProgram(SOURCE, b"saxpy.cu", 0, [], [])
        nvrtc.nvrtcAddNameExpression(program, b"constant<7>")
        nvrtc.nvrtcCompileProgram(program, 1, [f"-arch=sm_{major}{minor}".encode()])
        nvrtc.nvrtcGetProgramLog(program, b" " * nvrtc.nvrtcGetProgramLogSize(program))
        nvrtc.nvrtcGetLoweredName(program, b"constant<7>")
        cubin = b" " * nvrtc.nvrtcGetCUBINSize(program)
        nvrtc.nvrtcGetCUBIN(program, cubin)
        nvrtc.nvrtcDestroyProgram(program)
        return cubin

    def saxpy(self):
        return self.cu.cuModuleGetFunction(self.cu.cuModuleLoadData(self.cubin()), b"saxpy")

    def upload(self, array):
        pointer = self.cu.cuMemAlloc(array.nbytes)
        self.cu.cuMemcpyHtoD(pointer, array, array.nbytes)
        return pointer

    def expect_memory(self, what, pointer, expected):
        # Under NumPy 2.3, cuda.bindings takes an array of one element for an address.
        found = bytearray(expected.nbytes)
        self.cu.cuCtxSynchronize()
        self.cu.cuMemcpyDtoH(found, pointer, len(found))
        self.expect(what, np.frombuffer(found, expected.dtype).tolist(), expected.tolist())

    def on_device(self, location):
        location.type, location.id = type(location.type)(1), int(self.device)
        return location


@scenario
def devices(run, cu, rt):
    device = run.device
    cu.cuDriverGetVersion()
    cu.cuDeviceGetCount()
    cu.cuDeviceGetName(64, device)
    cu.cuDeviceGetPCIBusId(16, device)
    run.note(cu.cuDeviceGetUuid(device).bytes)
    cu.cuDeviceTotalMem(device)
    cu.cuDeviceCanAccessPeer(device, device)
    cu.cuGetErrorName(cu.CUresult.CUDA_ERROR_INVALID_VALUE)
    cu.cuGetErrorString(cu.CUresult.CUDA_ERROR_INVALID_VALUE)
    cu.cuGetProcAddress(b"cuInit", 12000, 0)
    cu.cuProfilerStart()
    cu.cuProfilerStop()
    run.nvrtc.nvrtcVersion()
    run.nvrtc.nvrtcGetNumSupportedArchs()
    run.nvrtc.nvrtcGetSupportedArchs()
    run.nvrtc.nvrtcGetErrorString(run.nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION)

    rt.cudaInitDevice(0, 0, 0)
    rt.cudaSetDevice(0)
    rt.cudaGetDevice()
    rt.cudaGetDeviceCount()
    rt.cudaRuntimeGetVersion()
    rt.may_fail.getLocalRuntimeVersion()
    properties = rt.cudaGetDeviceProperties(0)
    run.note(properties.name, properties.maxGridSize, properties.uuid.bytes, properties.major)
    rt.cudaDeviceGetAttribute(rt.cudaDeviceAttr.cudaDevAttrWarpSize, 0)
    stack = rt.cudaLimit.cudaLimitStackSize
    rt.cudaDeviceSetLimit(stack, rt.cudaDeviceGetLimit(stack))
    rt.cudaDeviceCanAccessPeer(0, 0)
    rt.may_fail.cudaDeviceEnablePeerAccess(0, 0)
    rt.may_fail.cudaGetLastError()
    rt.cudaGetErrorName(rt.cudaError_t.cudaErrorInvalidValue)
    rt.cudaGetErrorString(rt.cudaError_t.cudaErrorInvalidValue)
    rt.cudaProfilerStart()
    rt.cudaProfilerStop()


@scenario
def contexts(run, cu, _rt):
    context = cu.cuCtxCreate(None, 0, run.device)
    run.expect("current", int(cu.cuCtxGetCurrent()), int(context))
    run.expect("device", int(cu.cuCtxGetDevice()), 0)
    cu.cuCtxGetStreamPriorityRange()
    cu.may_fail.cuCtxEnablePeerAccess(context, 0)
    cu.cuCtxPushCurrent(cu.cuCtxPopCurrent())
    cu.cuCtxDestroy(context)

    sms = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = cu.cuDeviceGetDevResource(run.device, sms)
    cu.cuDevSmResourceSplitByCount(0, whole, 0, 16)
    groups, _, rest = cu.cuDevSmResourceSplitByCount(2, whole, 0, 16)
    run.note([group.sm.smCount for group in groups], rest.sm.smCount)
    if cu.cuDriverGetVersion() >= 13010:
        wanted = cu.CU_DEV_SM_RESOURCE_GROUP_PARAMS()
        wanted.smCount = 16
        run.note(cu.cuDevSmResourceSplit(1, whole, 0, [wanted])[0][0].sm.smCount)
    green = cu.cuGreenCtxCreate(cu.cuDevResourceGenerateDesc(groups[:1], 1), run.device, 1)
    run.note(cu.cuGreenCtxGetDevResource(green, sms).sm.smCount)
    run.note(cu.cuCtxGetDevResource(cu.cuCtxFromGreenCtx(green), sms).sm.smCount)
    stream = cu.cuGreenCtxStreamCreate(green, 1, 0)
    run.expect("green context", int(cu.cuStreamGetGreenCtx(stream)), int(green))
    cu.cuStreamDestroy(stream)
    cu.cuGreenCtxDestroy(green)
    cu.cuDevicePrimaryCtxRelease(run.device)
    cu.cuDevicePrimaryCtxReset(run.device)


@scenario
def kernels(run, cu, _rt):
    module = cu.cuModuleLoadData(np.frombuffer(run.cubin(), np.uint8))
    function = cu.cuModuleGetFunction(module, b"saxpy")
    cu.cuModuleEnumerateFunctions(cu.cuModuleGetFunctionCount(module), module)
    cu.cuFuncLoad(function)
    cu.cuFuncGetName(function)
    cu.cuFuncGetParamInfo(function, 1)
    shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cu.cuFuncSetAttribute(function, shared, 1024)
    run.expect("attribute", cu.cuFuncGetAttribute(shared, function), 1024)
    cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 128, 0)
    cu.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(function, 128, 0, 0)
    cu.cuOccupancyAvailableDynamicSMemPerBlock(function, 1, 128)

    ramp = np.arange(N, dtype=np.float32)
    x, y = run.upload(ramp), run.upload(ramp)
    typed = (2.0, x, y, N), SAXPY_TYPES
    cells = [np.array([2], np.float32), np.array([int(x)]), np.array([int(y)]), np.array([N], "i")]
    pointers = np.array([cell.ctypes.data for cell in cells])
    for parameters in typed, pointers, pointers.ctypes.data:
        cu.cuLaunchKernel(function, 2, 1, 1, N / 2, 1, 1, 0, run.stream, parameters, 0)

    cluster = cu.CUlaunchAttribute()
    cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = 2, 1, 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = 2, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = N // 2, 1, 1
    config.hStream = run.stream
    cu.may_fail.cuOccupancyMaxPotentialClusterSize(function, config)
    config.numAttrs, config.attrs = int(run.attribute("CLUSTER_LAUNCH")), [cluster]
    cu.may_fail.cuOccupancyMaxActiveClusters(function, config)
    cu.cuLaunchKernelEx(config, function, typed, 0)
    run.expect_memory("four launches", y, 9 * ramp)
    cu.cuModuleUnload(module)


@scenario
def libraries(run, cu, rt):
    cubin = run.cubin()
    library = cu.cuLibraryLoadData(cubin, [], [], 0, [], [], 0)
    cu.cuLibraryEnumerateKernels(cu.cuLibraryGetKernelCount(library), library)
    kernel = cu.cuLibraryGetKernel(library, b"saxpy")
    cu.cuKernelGetFunction(kernel)
    shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cu.cuKernelSetAttribute(shared, 2048, kernel, run.device)
    run.expect("attribute", cu.cuKernelGetAttribute(shared, kernel, run.device), 2048)
    cu.cuKernelSetCacheConfig(kernel, cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1, run.device)
    cu.cuLibraryGetModule(library)
    run.expect_memory("global", cu.cuLibraryGetGlobal(library, b"counter")[0], np.array([5], "i"))
    cu.cuLibraryUnload(library)

    option, log = cu.CUjit_option, bytearray(512)
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    cu.may_fail.cuModuleLoadDataEx(b".version 8.0\nnonsense\0", 2, options, [log, len(log)])
    run.note(bytes(log))
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        name = os.fsencode(file.name)
        cu.cuLibraryUnload(cu.cuLibraryLoadFromFile(name, None, None, 0, None, None, 0))

    library = rt.cudaLibraryLoadData(cubin, [], [], 0, [], [], 0)
    rt.cudaLibraryEnumerateKernels(rt.cudaLibraryGetKernelCount(library), library)
    rt.cudaLibraryGetKernel(library, b"saxpy")
    rt.cudaLibraryUnload(library)


@scenario
def memory(run, cu, _rt):
    stream, ramp = run.stream, np.arange(N, dtype=np.int32)
    a, b = run.upload(ramp), cu.cuMemAllocAsync(BYTES, stream)
    cu.cuMemGetInfo()
    cu.cuMemGetAddressRange(int(a) + 8)
    for name in "MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "CONTEXT", "RANGE_START_ADDR":
        cu.cuPointerGetAttribute(getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}"), a)
    cu.cuMemcpyDtoDAsync(b, a, BYTES, stream)
    cu.cuMemsetD8Async(a, 1, BYTES, stream)
    cu.cuMemsetD32Async(a, 2, N, stream)
    cu.cuMemsetD2D32Async(a, 64, 3, 16, 16, stream)
    run.expect_memory("2D fill", a, np.full(N, 3, np.int32))
    cu.cuMemsetD8(a, 1, BYTES)
    cu.cuMemsetD16(a, 2, 2 * N)
    cu.cuMemsetD32(a, 4, N)
    run.expect_memory("fill", a, np.full(N, 4, np.int32))
    cu.cuMemcpyDtoD(a, b, BYTES)
    immutable = bytes(BYTES)
    cu.cuMemcpyDtoH(immutable, a, BYTES)
    run.expect("copy into bytes", immutable, ramp.tobytes())

    host = cu.cuMemHostAlloc(BYTES, cu.CU_MEMHOSTALLOC_DEVICEMAP)
    cu.cuMemcpyDtoHAsync(host, a, BYTES, stream)
    cu.cuMemcpyHtoDAsync(b, host, BYTES, stream)
    managed = cu.cuMemAllocManaged(BYTES, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL.value)
    cu.cuMemcpyAsync(managed, cu.cuMemHostGetDevicePointer(host, 0), BYTES, stream)
    run.expect_memory("through the host", managed, ramp)
    copy, target = cu.CUDA_MEMCPY2D(), np.zeros(N, np.int32)
    cu.cuMemHostRegister(target, BYTES, 0)
    copy.srcMemoryType, copy.srcDevice = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE, b
    copy.dstMemoryType, copy.dstHost = cu.CUmemorytype.CU_MEMORYTYPE_HOST, target
    copy.srcPitch = copy.dstPitch = copy.WidthInBytes = 64
    copy.Height = 16
    cu.cuMemcpy2DAsync(copy, stream)
    cu.cuStreamSynchronize(stream)
    run.expect("2D copy", target.tolist(), ramp.tolist())
    cu.cuMemHostUnregister(target)

    pool = cu.cuDeviceGetDefaultMemPool(run.device)
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(1 << 20))
    run.expect("threshold", int(cu.cuMemPoolGetAttribute(pool, threshold)), 1 << 20)

    sizes, counts = [cu.cuuint64_t(16)] * 2, [cu.cuuint32_t(8)] * 2
    kinds = cu.CUtensorMapInterleave, cu.CUtensorMapSwizzle, cu.CUtensorMapL2promotion
    modes = [kind(0) for kind in (*kinds, cu.CUtensorMapFloatOOBfill)]
    int32 = cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_INT32
    steps = [cu.cuuint32_t(1)] * 2
    cu.may_fail.cuTensorMapEncodeTiled(
        int32, 2, a, sizes, [cu.cuuint64_t(64)], counts, steps, *modes
    )

    # A process cannot open its own handle, so these two compare failures.
    cu.may_fail.cuIpcOpenMemHandle(cu.cuIpcGetMemHandle(a), 1)
    cu.may_fail.cuIpcCloseMemHandle(0)
    cu.cuMemFreeAsync(b, stream)
    cu.cuMemFreeHost(host)
    cu.cuMemFree(a)
    cu.cuMemFree(managed)


@scenario
def virtual_memory(run, cu, _rt):
    descriptor = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = descriptor
    run.on_device(properties.location)
    size = cu.cuMemGetAllocationGranularity(properties, cu.CUmemAllocationGranularity_flags(0))
    handle = cu.cuMemCreate(size, properties, 0)
    run.note(cu.cuMemGetAllocationPropertiesFromHandle(handle).location.type)
    exported = cu.cuMemExportToShareableHandle(handle, descriptor, 0)
    imported = cu.cuMemImportFromShareableHandle(exported, descriptor)
    pointer = cu.cuMemAddressReserve(size, 0, 0, 0)
    cu.cuMemMap(pointer, size, 0, imported, 0)
    access = cu.CUmemAccessDesc()
    access.location = properties.location
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    cu.cuMemSetAccess(pointer, size, [access], 1)
    cu.cuMemsetD32(pointer, 6, N)
    run.expect_memory("mapped", pointer, np.full(N, 6, np.int32))
    cu.cuMemRelease(cu.cuMemRetainAllocationHandle(pointer))
    cu.may_fail.cuMemGetHandleForAddressRange(0, size, cu.CUmemRangeHandleType(1), 0)

    # With one GPU, or none that can multicast, these compare failures.
    team = cu.CUmulticastObjectProp()
    team.numDevices, team.size, team.handleTypes = 1, size, descriptor
    cu.may_fail.cuMulticastGetGranularity(team, cu.CUmulticastGranularity_flags(0))
    multicast = cu.may_fail.cuMulticastCreate(team) or 0
    cu.may_fail.cuMulticastAddDevice(multicast, run.device)
    cu.may_fail.cuMulticastBindMem(multicast, 0, handle, 0, size, 0)
    cu.may_fail.cuMulticastUnbind(multicast, run.device, 0, size)
    cu.cuMemUnmap(pointer, size)
    cu.cuMemAddressFree(pointer, size)
    cu.cuMemRelease(imported)
    cu.cuMemRelease(handle)


@scenario
def streams(run, cu, _rt):
    stream, start, end = run.stream, cu.cuEventCreate(0), cu.cuEventCreate(0)
    run.expect("context", int(cu.cuStreamGetCtx(stream)), int(run.context))
    words = run.upload(np.zeros(3, np.uint64))
    cu.cuEventRecord(start, stream)
    cu.cuStreamWaitEvent(stream, start, 0)
    cu.cuStreamWriteValue32(stream, words, 1, 0)
    cu.cuStreamWaitValue32(stream, words, cu.cuuint32_t(1), 0)
    cu.cuStreamWriteValue64(stream, int(words) + 8, 1 << 40, 0)
    cu.cuStreamWaitValue64(stream, int(words) + 8, 1 << 40, 0)
    write = cu.CUstreamBatchMemOpParams()
    write.operation = cu.CUstreamBatchMemOpType.CU_STREAM_MEM_OP_WRITE_VALUE_32
    write.writeValue.address, write.writeValue.value = int(words) + 16, 3
    cu.cuStreamBatchMemOp(stream, 1, [write], 0)

    seen = []
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    callback = prototype(lambda *arguments: seen.append(arguments))
    address = ctypes.cast(callback, ctypes.c_void_p).value
    cu.cuStreamAddCallback(stream, cu.CUstreamCallback(address), 77, 0)
    cu.cuEventRecord(end, stream)
    cu.cuEventSynchronize(end)
    cu.cuEventQuery(end)
    cu.cuEventElapsedTime(start, end)
    run.expect("callback", seen, [(int(stream), 0, 77)])
    run.expect_memory("written", words, np.array([1, 1 << 40, 3], np.uint64))
    cu.cuEventDestroy(start)
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    cu.cuThreadExchangeStreamCaptureMode(cu.cuThreadExchangeStreamCaptureMode(relaxed))


@scenario
def graphs(run, cu, _rt):
    stream, function, ramp = run.stream, run.saxpy(), np.arange(N, dtype=np.float32)
    x, y, z = (run.upload(ramp) for _ in range(3))
    cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode(0))
    cu.cuStreamIsCapturing(stream)
    cu.cuMemsetD32Async(y, 0, N, stream)
    cu.cuLaunchKernel(function, 1, 1, 1, N, 1, 1, 0, stream, ((2.0, x, y, N), SAXPY_TYPES), 0)
    *_, last, _, count = cu.cuStreamGetCaptureInfo(stream)
    cu.cuStreamUpdateCaptureDependencies(stream, last, None, count, 1)
    cu.cuMemcpyDtoDAsync(z, y, BYTES, stream)
    graph = cu.cuStreamEndCapture(stream)

    nodes, _ = cu.cuGraphGetNodes(graph, cu.cuGraphGetNodes(graph)[1])
    cu.cuGraphGetEdges(graph, cu.cuGraphGetEdges(graph)[-1])
    by_type = {cu.cuGraphNodeGetType(node).name.rpartition("_")[2]: node for node in nodes}
    launch = cu.cuGraphKernelNodeGetParams(by_type["KERNEL"])
    run.expect("function", (int(launch.func), launch.blockDimX), (int(function), N))
    priority = cu.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY
    run.note(cu.cuGraphKernelNodeGetAttribute(by_type["KERNEL"], priority).priority)
    run.note(cu.cuGraphMemcpyNodeGetParams(by_type["MEMCPY"]).WidthInBytes)
    run.note(cu.cuGraphMemsetNodeGetParams(by_type["MEMSET"]).width)
    update = cu.CUgraphNodeParams()
    update.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL
    kernel = update.kernel
    kernel.func, kernel.kernelParams = function, ((5.0, x, y, N), SAXPY_TYPES)
    kernel.gridDimX = kernel.gridDimY = kernel.gridDimZ = kernel.blockDimY = kernel.blockDimZ = 1
    kernel.blockDimX = N
    cu.cuGraphNodeSetParams(by_type["KERNEL"], update)

    outer = cu.cuGraphCreate(0)
    cu.cuGraphChildGraphNodeGetGraph(cu.cuGraphAddChildGraphNode(outer, None, 0, graph))
    executable = cu.cuGraphInstantiateWithParams(outer, cu.CUDA_GRAPH_INSTANTIATE_PARAMS())
    cu.cuGraphLaunch(executable, stream)
    run.expect_memory("graph", z, 5 * ramp)
    cu.cuGraphExecDestroy(executable)
    cu.cuGraphDestroy(outer)


@scenario
def runtime_memory(run, _cu, rt):
    kind, ramp = rt.cudaMemcpyKind.cudaMemcpyDefault, np.arange(N, dtype=np.int32)
    stream, event = rt.cudaStreamCreateWithFlags(1), rt.cudaEventCreateWithFlags(2)
    rt.cudaStreamGetDevice(stream)
    rt.cudaMemGetInfo()
    a, b = rt.cudaMalloc(BYTES), rt.cudaMallocAsync(BYTES, stream)
    rt.cudaMemset(a, 1, BYTES)
    rt.cudaMemcpy(a, ramp, BYTES, kind)
    rt.cudaDeviceSynchronize()
    rt.cudaMemsetAsync(b, 1, BYTES, stream)
    rt.cudaMemcpyAsync(b, a, BYTES, kind, stream)
    rt.cudaMemset2DAsync(a, 64, 0, 64, 16, stream)
    rt.cudaEventRecord(event, stream)
    rt.cudaStreamWaitEvent(run.stream, event, 0)
    rt.cudaStreamSynchronize(stream)
    run.expect_memory("copied", b, ramp)
    run.expect_memory("cleared", a, 0 * ramp)
    found = rt.cudaPointerGetAttributes(a)
    run.expect("pointer", (found.type.name, found.devicePointer), ("cudaMemoryTypeDevice", a))

    managed = rt.cudaMallocManaged(BYTES, rt.cudaMemAttachGlobal)
    advice = rt.cudaMemoryAdvise.cudaMemAdviseSetReadMostly
    rt.cudaMemAdvise(managed, BYTES, advice, run.on_device(rt.cudaMemLocation()))
    rt.cudaFreeHost(rt.cudaMallocHost(BYTES))
    mapped = rt.cudaHostAlloc(BYTES, rt.cudaHostAllocMapped)
    rt.cudaHostGetDevicePointer(mapped, 0)
    rt.cudaHostRegister(ramp, BYTES, 0)
    rt.cudaHostUnregister(ramp)
    rt.may_fail.cudaIpcOpenMemHandle(rt.cudaIpcGetMemHandle(a), 1)
    rt.may_fail.cudaIpcCloseMemHandle(0)
    rt.cudaFreeAsync(b, stream)
    rt.cudaFree(a)
    rt.cudaFree(managed)
    rt.cudaEventDestroy(event)
    rt.cudaStreamDestroy(stream)


@scenario
def runtime_graphs(run, _cu, rt):
    stream, event, cell = rt.cudaStreamCreate(), rt.cudaEventCreate(), rt.cudaMalloc(4)
    seen = []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(seen.append)
    rt.cudaStreamBeginCapture(stream, rt.cudaStreamCaptureMode(0))
    rt.cudaMemsetAsync(cell, 1, 4, stream)
    *_, last, _, count = rt.cudaStreamGetCaptureInfo(stream)
    rt.cudaStreamUpdateCaptureDependencies(stream, last, None, count, 1)
    graph = rt.cudaStreamEndCapture(stream)
    roots, _ = rt.cudaGraphGetRootNodes(graph, 1)
    record = rt.cudaGraphAddEventRecordNode(graph, roots, 1, event)
    wait = rt.cudaGraphAddEventWaitNode(graph, [record], 1, event)
    call = rt.cudaHostNodeParams()
    call.fn, call.userData = ctypes.cast(callback, ctypes.c_void_p).value, 9
    host = rt.cudaGraphAddHostNode(graph, [wait], 1, call)
    run.expect("recorded", int(rt.cudaGraphEventRecordNodeGetEvent(record)), int(event))
    run.expect("awaited", int(rt.cudaGraphEventWaitNodeGetEvent(wait)), int(event))
    run.expect("user's data", rt.cudaGraphHostNodeGetParams(host).userData, 9)
    rt.cudaGraphNodeGetType(host)
    rt.cudaGraphGetNodes(graph, 4)
    rt.cudaGraphGetEdges(graph, 3)
    rt.cudaGraphNodeGetDependentNodes(record, 1)
    rt.cudaGraphDebugDotPrint(graph, os.fsencode(os.devnull), 0)

    free = ctypes.cast(ctypes.CDLL(None).free, ctypes.c_void_p).value
    owned = rt.cudaUserObjectCreate(0, free, 1, 1)
    rt.cudaGraphRetainUserObject(graph, owned, 1, 0)
    rt.cudaUserObjectRelease(owned, 1)
    rt.cudaGraphExecDestroy(rt.cudaGraphInstantiateWithFlags(graph, 0))
    executable = rt.cudaGraphInstantiate(graph, 0)
    run.note(rt.cudaGraphExecUpdate(executable, graph).result)
    # cuda.bindings has its own runtime, so on a new driver it could succeed where compat fails.
    if runtime.available("cudaGraphGetId") or not driver.available("cuGraphGetId"):
        rt.may_fail.cudaGraphGetId(graph)
        rt.may_fail.cudaGraphExecGetId(executable)
        rt.may_fail.cudaGraphNodeGetToolsId(host)
    rt.cudaGraphUpload(executable, stream)
    rt.cudaGraphLaunch(executable, stream)
    run.expect_memory("graph", cell, np.ones(4, np.uint8))
    run.expect("host node", seen, [9])
    rt.cudaGraphExecDestroy(executable)
    rt.cudaGraphDestroy(graph)


def agree(name, theirs, ours):
    """Handles and structs hold addresses, which differ between two runs."""

    def by_value(output):
        item = output[0] if isinstance(output, list) and output else output
        return name not in VOLATILE and not hasattr(item, "getPtr")

    return len(theirs) == len(ours) and all(
        alike(a, b, by_value(a)) for a, b in zip(theirs, ours, strict=True)
    )


def compare(program):
    runs = []
    for package in "cuda.bindings", "cudaffi.compat":
        runs.append(run := Run(package))
        program(run, run.cu, run.rt)
    theirs, ours = runs
    differences = [
        f"{name}: {a!r} and {b!r}"
        for (name, a), (_, b) in zip(theirs.results, ours.results, strict=True)
        if not agree(name, a, b)
    ]
    return {
        "problems": theirs.problems + ours.problems + differences,
        "called": sorted({name for name, _ in ours.results}),
        "failed": sorted({f"{n} {r[0]!r}" for n, r in ours.results if n != "note" and r[0] != 0}),
    }


if __name__ == "__main__":
    print(json.dumps(compare(SCENARIOS[sys.argv[1]])))
