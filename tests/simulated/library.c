/* Takes the place of a few functions of the recording stand-ins: it keeps a stream and a pointer
 * mode, and really queues work on the arrays, so that the simulated driver sees their order. */
#include <stddef.h>

int cuMemsetD8Async(const void *address, unsigned char byte, size_t size, void *stream);

static void *current, *workspace;
static int pointer_mode;

static int touch(const void *array, void *stream)
{
    return array == NULL ? 0 : cuMemsetD8Async(array, 0, 1, stream);
}

int cublasSetStream_v2(void *handle, void *stream) { return current = stream, 0; }
int cublasGetStream_v2(void *handle, void **stream) { return *stream = current, 0; }
int cublasSetPointerMode_v2(void *handle, int mode) { return pointer_mode = mode, 0; }
int cublasGetPointerMode_v2(void *handle, int *mode) { return *mode = pointer_mode, 0; }
int cublasSetWorkspace_v2(void *handle, void *array, size_t size) { return workspace = array, 0; }
int cublasDestroy_v2(void *handle) { return current = workspace = NULL, pointer_mode = 0; }

int cublasScopy_v2(void *handle, int n, const float *x, int incx, float *y, int incy)
{
    return touch(x, current) || touch(y, current) || touch(workspace, current);
}
