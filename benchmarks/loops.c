/* Each case in plain C: the floor above which a binding's overhead is counted. */
#include "driver.h"

static CUstream stream;
static CUevent event;
static CUdeviceptr pointer;
static char host[2048];

void prepare(CUstream its_stream, CUevent its_event, CUdeviceptr its_pointer)
{
    stream = its_stream, event = its_event, pointer = its_pointer;
}

#define LOOP(name, ...) \
    void name(int count, CUfunction function, int parameters) { while (count--) { __VA_ARGS__; } }

LOOP(context_device, int device; cuCtxGetDevice(&device))
LOOP(context_current, CUcontext context; cuCtxGetCurrent(&context))
LOOP(device_attribute, int value; cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0))
LOOP(stream_create, CUstream made; cuStreamCreate(&made, 1); cuStreamDestroy(made))
LOOP(stream_query, cuStreamQuery(stream))
LOOP(event_create, CUevent made; cuEventCreate(&made, 2); cuEventDestroy(made))
LOOP(event_record, cuEventRecord(event, stream))
LOOP(event_query, cuEventQuery(event))
LOOP(allocate, CUdeviceptr made; cuMemAlloc(&made, 256); cuMemFree(made))
LOOP(upload, cuMemcpyHtoD(pointer, host, 8))
LOOP(download, cuMemcpyDtoH(host, pointer, 8))
LOOP(upload_rows, CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = host, .srcPitch = 64,
                                        .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = pointer, .dstPitch = 32,
                                        .WidthInBytes = 32, .Height = 4};
     cuMemcpy2D(&rows))
LOOP(pointer_attribute, int type; cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer))
LOOP(tensor_map, CUtensorMap map;
     cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void *)pointer, (cuuint64_t[]){16, 16},
                            (cuuint64_t[]){64}, (cuuint32_t[]){8, 8}, (cuuint32_t[]){1, 1}, 0, 0, 0, 0))

void launch(int count, CUfunction function, int parameters)
{
    void *pointers[256];
    for (int i = 0; i < parameters; i++)
        pointers[i] = i % 4 == 1 || i % 4 == 2 ? (void *)&pointer : host;
    while (count--)
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters ? pointers : NULL, NULL);
}
