/* A small driver of two devices whose memory is the host's. Work is done at once, and kernels only
 * record their arguments. It counts what is alive, notices misuse, and can fail any one step.
 * Like the real driver from 13.4 on, it does not align the SM counts that it discovers. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

enum { MAX_OBJECTS = 4096, GRANULE = 1 << 16, SMS = 148, ALIGNMENT = 8 };

/* The tests read and write these. */
int alive, misuses, fail_in, busy, launches, free_stream, parameter_sizes[64], parameter_count;
_Atomic int stall, stalled; /* While `stall` is set, an executable's destruction stops half way. */
char trace[1 << 16], arguments[4096];
unsigned geometry[7];
void *launch_stream, *launch_context;

struct CUuserObject_st { CUhostFn destroy; void *data; };
static struct { uintptr_t handle; CUcontext context; int capturing, nodes; CUuserObject owned; } objects[MAX_OBJECTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread CUcontext stack[16];
static __thread int depth, in_callback;
static _Atomic int open_captures;

static void note(const char *name)
{
    pthread_mutex_lock(&lock);
    if (strlen(trace) + 64 < sizeof trace)
        strcat(strcat(trace, name), " ");
    pthread_mutex_unlock(&lock);
}

#define ALLOWED note(__func__); if (in_callback) return CUDA_ERROR_NOT_PERMITTED
#define FALLIBLE ALLOWED; if (fail_in && --fail_in == 0) return CUDA_ERROR_OUT_OF_MEMORY
#define IN_CONTEXT FALLIBLE; if (!stack[depth]) return CUDA_ERROR_INVALID_CONTEXT
#define GIVE(out, value) *(out) = (value); return CUDA_SUCCESS

static int find(uintptr_t handle)
{
    for (int i = 0; i < MAX_OBJECTS; i++)
        if (objects[i].handle == handle)
            return i;
    return -1;
}

static CUresult add(void *out, void *memory)
{
    pthread_mutex_lock(&lock);
    objects[find(0)] = (typeof(objects[0])){(uintptr_t)memory, stack[depth]};
    alive++;
    pthread_mutex_unlock(&lock);
    if (out)
        *(void **)out = memory;
    return CUDA_SUCCESS;
}

static int drop(uintptr_t handle)
{
    pthread_mutex_lock(&lock);
    int index = handle ? find(handle) : -1, known = index >= 0;
    misuses += !known || objects[index].context != stack[depth];
    if (known) {
        objects[index].handle = 0;
        alive--;
    }
    pthread_mutex_unlock(&lock);
    return known;
}

static CUresult destroy(uintptr_t handle)
{
    if (!drop(handle))
        return CUDA_ERROR_INVALID_HANDLE;
    free((void *)handle);
    return CUDA_SUCCESS;
}

static CUresult use(void *handle)
{
    if ((uintptr_t)handle > 2 && find((uintptr_t)handle) < 0)
        misuses++;
    return CUDA_SUCCESS;
}

#define OBJECT(handle) objects[find((uintptr_t)(handle))]

static int is_capturing(CUstream stream)
{
    return stream && find((uintptr_t)stream) >= 0 && OBJECT(stream).capturing;
}

static CUresult queue(CUstream stream)
{
    if (is_capturing(stream))
        OBJECT(stream).nodes++;
    return use(stream);
}

static CUresult copy(uintptr_t to, uintptr_t from, size_t size, CUstream stream)
{
    memmove((void *)to, (void *)from, size);
    return queue(stream);
}

/* What waits for the GPU ruins a capture. */
#define WAITS if (open_captures) misuses++
#define CREATE(name, ...) CUresult name(__VA_ARGS__) { IN_CONTEXT; return add(out, malloc(1)); }
#define DESTROY(name, type) CUresult name(type handle) { ALLOWED; return destroy((uintptr_t)handle); }

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *out) { GIVE(out, 13040); }
CUresult cuDeviceGetCount(int *out) { GIVE(out, 2); }
CUresult cuDeviceGet(CUdevice *out, int ordinal) { GIVE(out, ordinal); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strcpy(name, "Simulator"); return CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device) { GIVE(out, (CUuuid){{1 + device}}); }
CUresult cuDeviceTotalMem(size_t *out, CUdevice device) { GIVE(out, 1 << 30); }
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute which, CUdevice device)
{
    GIVE(out, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}
CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) { GIVE(out, 1); }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { IN_CONTEXT; return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) { GIVE(out, (CUcontext)(0x100L + device)); }
CUresult cuCtxGetCurrent(CUcontext *out) { GIVE(out, stack[depth]); }
CUresult cuCtxGetDevice(CUdevice *out) { GIVE(out, (uintptr_t)stack[depth] & 1); }
CUresult cuCtxSetCurrent(CUcontext context) { GIVE(&stack[depth], context); }
CUresult cuCtxPushCurrent(CUcontext context) { GIVE(&stack[++depth], context); }
CUresult cuCtxPopCurrent(CUcontext *out) { GIVE(out, stack[depth--]); }
CUresult cuCtxSynchronize(void) { ALLOWED; WAITS; return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) { IN_CONTEXT; return add(out, malloc(size)); }
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) { return cuMemAlloc(out, size); }
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) { return cuMemAlloc((CUdeviceptr *)out, size); }
CUresult cuMemFree(CUdeviceptr pointer) { ALLOWED; WAITS; return destroy(pointer); }
CUresult cuMemFreeHost(void *pointer) { return cuMemFree((CUdeviceptr)pointer); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { IN_CONTEXT; *total = 1 << 30; GIVE(free, 1 << 29); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { IN_CONTEXT; return copy(to, (uintptr_t)from, size, 0); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { IN_CONTEXT; return copy((uintptr_t)to, from, size, 0); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return copy(to, from, size, s); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { IN_CONTEXT; return copy(to, (uintptr_t)from, size, s); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return copy((uintptr_t)to, from, size, s); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    IN_CONTEXT;
    memset((void *)to, byte, size);
    return queue(stream);
}
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr pointer) { FALLIBLE; GIVE((int *)out, 0); }
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **out, CUdeviceptr pointer) { FALLIBLE; return CUDA_SUCCESS; }

CREATE(cuMemPoolCreate, CUmemoryPool *out, const CUmemPoolProps *properties)
DESTROY(cuMemPoolDestroy, CUmemoryPool)
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) { FALLIBLE; return use(pool); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    use(pool);
    return cuMemAlloc(out, size);
}
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    ALLOWED;
    free_stream = (uintptr_t)stream;
    use(stream);
    return destroy(pointer);
}

/* A mapping is registered one byte past its address, and access is the page's protection. */
CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *p, CUmemAllocationGranularity_flags f) { FALLIBLE; GIVE(out, GRANULE); }
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags)
{
    FALLIBLE;
    return add(out, mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}
CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size) { ALLOWED; drop(pointer); return munmap((void *)pointer, size); }
CREATE(cuMemCreate, CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *p, unsigned long long flags)
DESTROY(cuMemRelease, CUmemGenericAllocationHandle)
CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t offset, CUmemGenericAllocationHandle h, unsigned long long flags)
{
    FALLIBLE;
    return add(NULL, (char *)pointer + 1);
}
CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc *access, size_t count)
{
    FALLIBLE;
    return mprotect((void *)pointer, size, PROT_READ | PROT_WRITE);
}
CUresult cuMemUnmap(CUdeviceptr pointer, size_t size) { ALLOWED; drop(pointer + 1); return mprotect((void *)pointer, size, PROT_NONE); }

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    IN_CONTEXT;
    add(out, malloc(1));
    /* A stream of a green context may be destroyed from the primary one. */
    OBJECT(*out).context = (CUcontext)((uintptr_t)stack[depth] & 0x101);
    return CUDA_SUCCESS;
}
CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) { return cuStreamCreate(out, flags); }
DESTROY(cuStreamDestroy, CUstream)
CUresult cuStreamSynchronize(CUstream stream) { ALLOWED; return use(stream); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { FALLIBLE; use(event); return use(stream); }
CREATE(cuEventCreate, CUevent *out, unsigned flags)
DESTROY(cuEventDestroy, CUevent)
CUresult cuEventRecord(CUevent event, CUstream stream) { FALLIBLE; use(event); return use(stream); }
CUresult cuEventQuery(CUevent event) { use(event); return busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { return use(event); }

static void *run_callback(void *job)
{
    in_callback = 1;
    ((CUhostFn *)job)[0](((void **)job)[1]);
    return NULL;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    FALLIBLE;
    if (is_capturing(stream))
        return queue(stream);
    pthread_t thread;
    pthread_create(&thread, NULL, run_callback, (void *[]){function, data});
    return pthread_join(thread, NULL);
}

CREATE(cuModuleLoadDataEx, CUmodule *out, const void *image, unsigned count, CUjit_option *options, void **values)
DESTROY(cuModuleUnload, CUmodule)
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) { FALLIBLE; GIVE(out, (CUfunction)module); }
CUresult cuFuncGetAttribute(int *out, CUfunction_attribute which, CUfunction function) { FALLIBLE; GIVE(out, 0); }
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size)
{
    *size = parameter_sizes[index];
    return index < parameter_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra)
{
    IN_CONTEXT;
    memcpy(geometry, (unsigned[]){gx, gy, gz, bx, by, bz, shared}, sizeof geometry);
    char *end = arguments;
    for (int i = 0; i < parameter_count; i++)
        end = mempcpy(end, parameters[i], parameter_sizes[i]);
    __atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED);
    launch_stream = stream, launch_context = stack[depth];
    use(function);
    return queue(stream);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    FALLIBLE;
    open_captures++;
    OBJECT(stream).nodes = 0;
    GIVE(&OBJECT(stream).capturing, 1);
}
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count)
{
    *id = (uintptr_t)stream;
    *graph = (CUgraph)stream; /* It stands for its graph until the capture ends. */
    GIVE(status, is_capturing(stream));
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *out)
{
    open_captures -= OBJECT(stream).capturing;
    OBJECT(stream).capturing = 0;
    FALLIBLE;
    add(out, malloc(1));
    OBJECT(*out).owned = OBJECT(stream).owned;
    GIVE(&OBJECT(*out).nodes, OBJECT(stream).nodes);
}
CREATE(cuGraphCreate, CUgraph *out, unsigned flags)
CUresult cuGraphDestroy(CUgraph graph)
{
    ALLOWED;
    misuses += stalled;
    CUuserObject owned = find((uintptr_t)graph) < 0 ? NULL : OBJECT(graph).owned;
    if (owned)
        owned->destroy(owned->data);
    free(owned);
    return destroy((uintptr_t)graph);
}
/* A user object belongs to one graph, and a graph has at most one. */
CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destroy, unsigned count, unsigned flags)
{
    *out = malloc(sizeof **out);
    GIVE(*out, ((struct CUuserObject_st){destroy, data}));
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) { GIVE(&OBJECT(graph).owned, object); }
CUresult cuUserObjectRelease(CUuserObject object, unsigned count) { return CUDA_SUCCESS; }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) { FALLIBLE; GIVE(count, OBJECT(graph).nodes); }
CREATE(cuGraphInstantiate, CUgraphExec *out, CUgraph graph, unsigned long long flags)
CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    ALLOWED;
    while ((stalled = stall))
        sched_yield();
    return destroy((uintptr_t)executable);
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info) { FALLIBLE; return use(executable); }
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) { IN_CONTEXT; return use(executable); }

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *out, CUdevResourceType type)
{
    FALLIBLE;
    GIVE(out, ((CUdevResource){.type = type, .sm = {SMS, ALIGNMENT, ALIGNMENT}}));
}
CUresult cuDevSmResourceSplit(CUdevResource *result, unsigned count, const CUdevResource *input, CUdevResource *rest,
                              unsigned flags, CU_DEV_SM_RESOURCE_GROUP_PARAMS *groups)
{
    FALLIBLE;
    unsigned left = input->sm.smCount;
    for (unsigned i = 0; i < count; i++) {
        unsigned unit = groups[i].coscheduledSmCount ?: 2;
        groups[i].smCount = groups[i].smCount ?: left / unit * unit;
        if (groups[i].smCount == 0 || groups[i].smCount > left || groups[i].smCount % unit)
            return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
        left -= result[i].sm.smCount = groups[i].smCount;
    }
    return CUDA_SUCCESS;
}
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *out, CUdevResource *resources, unsigned count) { FALLIBLE; return CUDA_SUCCESS; }
CREATE(cuGreenCtxCreate, CUgreenCtx *out, CUdevResourceDesc description, CUdevice device, unsigned flags)
DESTROY(cuGreenCtxDestroy, CUgreenCtx)
CUresult cuCtxFromGreenCtx(CUcontext *out, CUgreenCtx green) { FALLIBLE; use(green); GIVE(out, (CUcontext)0x1100); }

/* A handle holds only a mark, and opens as new memory full of that mark. */
enum { IPC_MARK = 0x5a, IPC_BYTES = 64 };
CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr pointer) { IN_CONTEXT; GIVE(out, (CUipcMemHandle){{IPC_MARK}}); }
CUresult cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) { IN_CONTEXT; GIVE(out, (CUipcEventHandle){{1}}); }
CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    IN_CONTEXT;
    return add(out, memset(malloc(IPC_BYTES), handle.reserved[0], IPC_BYTES));
}
CREATE(cuIpcOpenEventHandle, CUevent *out, CUipcEventHandle handle)
DESTROY(cuIpcCloseMemHandle, CUdeviceptr)
