/* Memory, its copies and its fills. */
#include "simulator.h"

enum { GRANULE = 1 << 16, IPC_MARK = 0x5a, IPC_BYTES = 64 };

void *free_stream;
/* The bytes of all copies but the strided kernels'. */
int64_t moved;
/* The bytes that are allocated, and how many can be. */
int64_t allocated, capacity = 1LL << 40;
/* What cuMemGetInfo calls free. */
int free_bytes = 1 << 29;
/* The bytes that all pools keep for later, which count against the capacity too. */
static int64_t kept;

static CUresult release(CUdeviceptr pointer)
{
    allocated -= is_alive((void *)pointer) ? allocated_size((void *)pointer) : 0;
    return note_free(pointer, false) ? (drop((void *)pointer), CUDA_SUCCESS) : destroy((void *)pointer);
}

static CUresult allocate(CUdeviceptr *out, size_t size, int device)
{
    UNSAFE;
    if (allocated + kept + size > capacity)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = (CUdeviceptr)add(malloc(size));
    allocated += allocated_size((void *)*out);
    track(*out, size, device);
    describe((void *)*out, size, CU_MEMORYTYPE_DEVICE);
    return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr *out, size_t size) { IN_CONTEXT; return allocate(out, size, EVERY_DEVICE); }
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
/* A free waits for its own context, but not for another device's. */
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
CUresult cuMemGetInfo(size_t *free, size_t *total) { IN_CONTEXT; *total = 1 << 30; GIVE(free, free_bytes); }

static void run_copy(const Operation *copy)
{
    memmove((void *)copy->touches[0].start, (void *)copy->touches[1].start, copy->touches[0].size);
    moved += copy->touches[0].size;
}

void describe_copy(Operation *operation, uintptr_t to, uintptr_t from, size_t size)
{
    *operation = (Operation){run_copy, 2, {{to, size, true}, {from, size}}};
    if (to != from && (to > from ? to - from : from - to) < size)
        misuse("the two sides of a copy overlap");
}

static CUresult copy_between_peers(uintptr_t to, uintptr_t from, size_t size, CUstream stream)
{
    Operation operation;
    describe_copy(&operation, to, from, size);
    CHECK(submit(stream, &operation));
    int device;
    if (!stream_of(stream)->capture && !(type_at(to, &device) && type_at(from, &device)))
        wait_with_lock(&stream_of(stream)->clock);
    return CUDA_SUCCESS;
}

static CUresult copy(uintptr_t to, uintptr_t from, size_t size, CUstream stream)
{
    if (!is_mapped(to, current_device()) || !is_mapped(from, current_device()))
        misuse("a plain copy is given another device's pool or virtual memory");
    return copy_between_peers(to, from, size, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from, CUcontext source, size_t size, CUstream stream)
{
    IN_CONTEXT;
    if (!is_mapped(to, (uintptr_t)target & 1) || !is_mapped(from, (uintptr_t)source & 1))
        misuse("a copy between devices names the wrong contexts");
    Capture *capture = stream_of(stream)->capture;
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : copy_between_peers(to, from, size, stream);
}

/* Like a real pageable copy, this waits for the stream, and returns before the data lands. */
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    IN_CONTEXT;
    CHECK(submit(NULL, NULL));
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

static void run_fill(const Operation *fill)
{
    size_t width = fill->words[1];
    char *start = (char *)fill->touches[0].start;
    for (size_t i = 0; width > 1 && i < fill->touches[0].size; i += width)
        memcpy(start + i, &fill->words[0], width);
    if (width == 1)
        memset(start, fill->words[0], fill->touches[0].size);
}

void describe_fill(Operation *operation, uintptr_t to, unsigned value, size_t width, size_t count)
{
    *operation = (Operation){run_fill, 1, {{to, width * count, true}}, {value, width}};
}

static CUresult set(CUdeviceptr to, unsigned value, size_t width, size_t count, CUstream stream)
{
    if (to % width)
        return CUDA_ERROR_INVALID_VALUE;
    Operation operation;
    describe_fill(&operation, to, value, width, count);
    CHECK(submit(stream, &operation));
    mark_captured(stream, CU_GRAPH_NODE_TYPE_MEMSET, NULL);
    return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 1, count, s); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 2, count, s); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream s) { IN_CONTEXT; return set(to, value, 4, count, s); }
CUresult cuMemPrefetchAsync(CUdeviceptr pointer, size_t size, CUmemLocation location, unsigned flags, CUstream stream)
{
    IN_CONTEXT;
    Capture *capture = stream_of(stream)->capture;
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : enqueue(stream, pointer);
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

/* A pool keeps all that is freed until it is trimmed. One that can be exported keeps it even then. */
struct CUmemPoolHandle_st { int64_t used, kept; bool is_exportable; };
static struct { CUdeviceptr pointer; CUmemoryPool pool; int64_t size; } pooled[MAX_OBJECTS];

static int pooled_index(CUdeviceptr pointer)
{
    int index = 0;
    while (index < MAX_OBJECTS - 1 && pooled[index].pointer != pointer)
        index++;
    return index;
}

static void keep(CUmemoryPool pool, int64_t size)
{
    kept += size - pool->kept;
    pool->kept = size;
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties)
{
    IN_CONTEXT;
    *out = add(calloc(1, sizeof **out));
    (*out)->is_exportable = properties && properties->handleTypes;
    return CUDA_SUCCESS;
}
CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ALLOWED;
    UNSAFE;
    CHECK(use(pool));
    keep(pool, 0);
    return destroy(pool);
}
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value) { FALLIBLE; return use(pool); }
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void *value)
{
    ALLOWED;
    CHECK(use(pool));
    GIVE((int64_t *)value, pool->used + (which == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) * pool->kept);
}
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t size)
{
    ALLOWED;
    UNSAFE;
    CHECK(use(pool));
    if (!pool->is_exportable && pool->used + pool->kept > size)
        keep(pool, size > pool->used ? size - pool->used : 0);
    return CUDA_SUCCESS;
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream stream)
{
    IN_CONTEXT;
    CHECK(use(pool));
    keep(pool, pool->kept > size ? pool->kept - size : 0);
    CHECK(allocate(out, size, current_device()));
    pooled[pooled_index(0)] = (typeof(*pooled)){*out, pool, size};
    pool->used += size;
    return enqueue(stream, *out);
}
CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    ALLOWED;
    UNSAFE;
    free_stream = stream;
    CHECK(enqueue(stream, pointer));
    typeof(*pooled) *entry = &pooled[pooled_index(pointer)];
    if (entry->pointer && is_alive(entry->pool)) {
        entry->pool->used -= entry->size;
        keep(entry->pool, entry->pool->kept + entry->size);
    }
    entry->pointer = 0;
    return release(pointer);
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
    track(pointer, size, current_device());
    return CUDA_SUCCESS;
}
CUresult cuMemSetAccess(CUdeviceptr pointer, size_t size, const CUmemAccessDesc *access, size_t count)
{
    FALLIBLE;
    return open_pages((void *)pointer, size);
}
/* Unlike a free, an unmap waits for nothing. */
CUresult cuMemUnmap(CUdeviceptr pointer, size_t size)
{
    ALLOWED;
    check_on_host(pointer);
    note_free(pointer, true);
    drop((char *)pointer + 1);
    return close_pages((void *)pointer, size);
}

/* A handle holds only a mark, and opens as new memory full of that mark. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr pointer)
{
    IN_CONTEXT;
    if (!is_alive((void *)pointer))
        misuse("IPC is given an address at which no allocation starts");
    GIVE(out, (CUipcMemHandle){{IPC_MARK}});
}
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
