/* The few functions of the do-nothing driver that have to answer. native.py generates the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static void *const CONTEXT = (void *)0x1000;

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = CONTEXT; return 0; }
int cuCtxGetCurrent(void **context) { *context = CONTEXT; return 0; }
int cuMemAlloc_v2(size_t *pointer, size_t size) { static size_t end = 1L << 40; *pointer = end; end += size; return 0; }
int cuStreamCreate(void **stream, unsigned flags) { *stream = (void *)0x2000; return 0; }
int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return cuStreamCreate(stream, flags); }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuStreamGetId(void *stream, void **id) { *id = stream; return 0; }
int cuEventCreate(void **event, unsigned flags) { *event = (void *)0x3000; return 0; }
int cuDeviceTotalMem_v2(size_t *size, int device) { *size = (size_t)80 << 30; return 0; }
int cuPointerGetAttribute(int *value, int attribute, void *pointer) { *value = 2; return 0; }
int cuFuncGetAttribute(int *value, int attribute, void *function) { *value = 1024; return 0; }

/* NVRTC asks for a private table, and would call through it. */
int cuGetExportTable(void **table, void *identifier) { return 801; }

/* NVIDIA's bindings find every function through this one. */
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status)
{
    char revised[128];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    snprintf(revised, sizeof revised, "%s_v2", name);
    *function = dlsym(self, name) ?: dlsym(self, revised);
    return 0;
}
