/* Memory, and the check that each use of it comes after the one before. Every use counts as a write. */
#include "simulator.h"

enum { GRANULE = 1 << 16, MAX_RANGES = 4096, IPC_MARK = 0x5a, IPC_BYTES = 64 };

/* While `checks_races`, memory is never given back, so that a use after its free is seen. */
static struct Range { uintptr_t start; size_t size; int lane; unsigned tick; bool is_freed; } ranges[MAX_RANGES];
static int range_count;
void *free_stream;
/* The bytes of all copies but the strided kernels'. */
int64_t moved;
/* The bytes that are allocated, and how many can be. */
int64_t allocated, capacity = 1LL << 40;

static struct Range *range_of(uintptr_t address)
{
    for (int i = range_count - 1; checks_races && i >= 0; i--)
        if (address - ranges[i].start < ranges[i].size)
            return &ranges[i];
    return NULL;
}

static void track(uintptr_t address, size_t size)
{
    if (checks_races && range_count < MAX_RANGES)
        ranges[range_count++] = (struct Range){address, size};
}

void forget_ranges(void)
{
    int entered = enter(NULL);
    range_count = 0;
    leave(&entered);
}

static void check(struct Range *range, const Clock *clock, const char *what)
{
    if (range->is_freed)
        misuse("memory is used after its free");
    else if (range->tick > clock->ticks[range->lane])
        misuse(what);
}

void touch(uintptr_t address, CUstream stream)
{
    struct Range *range = range_of(address);
    if (range) {
        check(range, &stream->clock, "a race: nothing orders two uses of some memory");
        range->lane = stream->lane, range->tick = stream->clock.ticks[stream->lane];
    }
}

static CUresult release(CUdeviceptr pointer)
{
    struct Range *range = range_of(pointer);
    allocated -= is_alive((void *)pointer) ? allocated_size((void *)pointer) : 0;
    if (range)
        range->is_freed = true;
    return range ? (drop((void *)pointer), CUDA_SUCCESS) : destroy((void *)pointer);
}

static void check_on_host(CUdeviceptr pointer)
{
    struct Range *range = range_of(pointer);
    if (range)
        check(range, &host, "a race: memory is freed under queued work");
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size)
{
    IN_CONTEXT;
    UNSAFE;
    if (allocated + size > capacity)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = (CUdeviceptr)add(malloc(size));
    allocated += allocated_size((void *)*out);
    track(*out, size);
    describe((void *)*out, size, CU_MEMORYTYPE_DEVICE);
    return CUDA_SUCCESS;
}
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) { return cuMemAlloc(out, size); }
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags)
{
    ALLOWED;
    CHECK(cuMemAlloc((CUdeviceptr *)out, size));
    describe(*out, size, CU_MEMORYTYPE_HOST);
    return CUDA_SUCCESS;
}
CUresult cuMemHostRegister(void *start, size_t size, unsigned flags) { IN_CONTEXT; UNSAFE; describe(add(start), size, CU_MEMORYTYPE_HOST); return CUDA_SUCCESS; }
CUresult cuMemHostUnregister(void *start) { ALLOWED; UNSAFE; drop(start); return CUDA_SUCCESS; }
/* It waits for its own context, but not for another device's. */
CUresult cuMemFree(CUdeviceptr pointer)
{
    ALLOWED;
    UNSAFE;
    Clock all = clock_of_device(current_device());
    wait_with_lock(&all);
    wait_on_host(&all);
    check_on_host(pointer);
    return release(pointer);
}
CUresult cuMemFreeHost(void *pointer) { return cuMemFree((CUdeviceptr)pointer); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { IN_CONTEXT; *total = 1 << 30; GIVE(free, 1 << 29); }

static CUresult copy(uintptr_t to, uintptr_t from, size_t size, CUstream stream)
{
    CHECK(enqueue(stream, (uintptr_t[]){to, from}, 2));
    int device;
    if (!stream_of(stream)->capture && !(type_at(to, &device) && type_at(from, &device)))
        wait_with_lock(&stream_of(stream)->clock);
    if (to != from && (to > from ? to - from : from - to) < size)
        misuse("the two sides of a copy overlap");
    memmove((void *)to, (void *)from, size);
    moved += size;
    return CUDA_SUCCESS;
}

/* As from pageable memory: it waits for the stream, and returns before the data has landed. */
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    IN_CONTEXT;
    CHECK(enqueue(NULL, NULL, 0));
    wait_with_lock(&stream_of(NULL)->clock);
    wait_on_host(&stream_of(NULL)->clock);
    return copy(to, (uintptr_t)from, size, NULL);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    IN_CONTEXT;
    CHECK(copy((uintptr_t)to, from, size, NULL));
    wait_on_host(&stream_of(NULL)->clock);
    return CUDA_SUCCESS;
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return copy(to, from, size, s); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { IN_CONTEXT; return copy(to, (uintptr_t)from, size, s); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream s) { IN_CONTEXT; return copy((uintptr_t)to, from, size, s); }
static CUresult set(CUdeviceptr to, unsigned value, size_t width, size_t count, CUstream stream)
{
    if (to % width)
        return CUDA_ERROR_INVALID_VALUE;
    CHECK(enqueue(stream, (uintptr_t[]){to}, 1));
    mark_captured(stream, CU_GRAPH_NODE_TYPE_MEMSET, NULL);
    for (size_t i = 0; width > 1 && i < count; i++)
        memcpy((char *)to + i * width, &value, width);
    if (width == 1)
        memset((void *)to, value, count);
    return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 1, count, s); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 2, count, s); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 4, count, s); }
CUresult cuMemPrefetchAsync(CUdeviceptr pointer, size_t size, CUmemLocation location, unsigned flags, CUstream stream)
{
    IN_CONTEXT;
    Capture *capture = stream_of(stream)->capture;
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : enqueue(stream, (uintptr_t[]){pointer}, 1);
}
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr pointer) { FALLIBLE; GIVE((int *)out, 0); }
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **out, CUdeviceptr pointer)
{
    FALLIBLE;
    int device = -2, type = type_at(pointer, &device);
    for (unsigned i = 0; i < count; i++)
        *(int *)out[i] = which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? type : device;
    return CUDA_SUCCESS;
}

CREATE(cuMemPoolCreate, CUmemoryPool *out, const CUmemPoolProps *properties)
CUresult cuMemPoolDestroy(CUmemoryPool pool) { ALLOWED; UNSAFE; return destroy(pool); }
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) { FALLIBLE; return use(pool); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    ALLOWED;
    CHECK(use(pool) ?: cuMemAlloc(out, size));
    return enqueue(stream, (uintptr_t[]){*out}, 1);
}
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    ALLOWED;
    UNSAFE;
    free_stream = stream;
    return enqueue(stream, (uintptr_t[]){pointer}, 1) ?: release(pointer);
}

/* A mapping is registered one byte past its address, and access is the page's protection. */
CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *p, CUmemAllocationGranularity_flags f) { FALLIBLE; GIVE(out, GRANULE); }
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags)
{
    FALLIBLE;
    GIVE((void **)out, add(reserve_pages(size)));
}
CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size) { ALLOWED; drop((void *)pointer); return free_pages((void *)pointer, size); }
CREATE(cuMemCreate, CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *p, unsigned long long flags)
DESTROY(cuMemRelease, CUmemGenericAllocationHandle)
CUresult cuMemMap(CUdeviceptr pointer, size_t size, size_t offset, CUmemGenericAllocationHandle h, unsigned long long flags)
{
    FALLIBLE;
    add((char *)pointer + 1);
    track(pointer, size);
    return CUDA_SUCCESS;
}
CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc *access, size_t count)
{
    FALLIBLE;
    return open_pages((void *)pointer, size);
}
/* Unlike a free, it waits for nothing. */
CUresult cuMemUnmap(CUdeviceptr pointer, size_t size)
{
    ALLOWED;
    check_on_host(pointer);
    if (range_of(pointer))
        range_of(pointer)->size = 0;
    drop((char *)pointer + 1);
    return close_pages((void *)pointer, size);
}

/* A handle holds only a mark, and opens as new memory full of that mark. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr pointer) { IN_CONTEXT; GIVE(out, (CUipcMemHandle){{IPC_MARK}}); }
CUresult cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) { IN_CONTEXT; GIVE(out, (CUipcEventHandle){{1}}); }
CUresult cuIpcOpenMemHandle(CUdeviceptr *out, CUipcMemHandle handle, unsigned flags)
{
    IN_CONTEXT;
    GIVE((void **)out, add(memset(malloc(IPC_BYTES), handle.reserved[0], IPC_BYTES)));
}
CUresult cuIpcOpenEventHandle(CUevent *out, CUipcEventHandle handle) { return cuEventCreate(out, 0); }
DESTROY(cuIpcCloseMemHandle, CUdeviceptr)

/* A pool's descriptor is any open file, and its pointers open as plain IPC handles do. */
CUresult cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool, CUmemAllocationHandleType type, unsigned long long flags)
{
    FALLIBLE;
    GIVE((int *)out, new_descriptor());
}
CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *out, void *descriptor, CUmemAllocationHandleType type, unsigned long long flags)
{
    return !is_descriptor((intptr_t)descriptor) ? CUDA_ERROR_INVALID_VALUE : cuMemPoolCreate(out, NULL);
}
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) { FALLIBLE; return use(pool); }
CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr pointer) { FALLIBLE; GIVE(out, (CUmemPoolPtrExportData){{IPC_MARK}}); }
CUresult cuMemPoolImportPointer(CUdeviceptr *out, CUmemoryPool pool, CUmemPoolPtrExportData *data)
{
    ALLOWED;
    return use(pool) ?: cuIpcOpenMemHandle(out, (CUipcMemHandle){{data->reserved[0]}}, 0);
}
