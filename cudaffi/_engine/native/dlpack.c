/* A tensor's address through DLPack's C exchange interface, which PyTorch offers. It costs a
 * thirtieth of `__dlpack__`, but orders no streams, so it serves only on the producer's own. */
#include "launcher.h"

enum { DLPACK_MAJOR = 1, DLPACK_CUDA = 2 };

typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct {
    uint32_t major, minor;
    void *previous, *allocate, *export_managed, *import_managed;
    int (*describe)(PyObject *tensor, Tensor *out);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} Exchange;

static PyObject *exchange_name;

int dlpack_setup(void)
{
    exchange_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    return exchange_name == NULL ? -1 : 0;
}

/* The table lives as long as the process. */
static const Exchange *find_exchange(PyObject *tensor)
{
    PyObject *capsule = PyObject_GetAttr((PyObject *)Py_TYPE(tensor), exchange_name);
    if (capsule == NULL)
        return NULL;
    const Exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    Py_DECREF(capsule);
    return exchange != NULL && exchange->major == DLPACK_MAJOR && exchange->describe ? exchange : NULL;
}

bool dlpack_address(PyObject *tensor, int device, void *stream, Word *word)
{
    const Exchange *exchange = find_exchange(tensor);
    Tensor view;
    void *current;
    if (exchange == NULL || exchange->describe(tensor, &view) != 0 || view.device_type != DLPACK_CUDA
        || view.device_id != device || exchange->current_stream(DLPACK_CUDA, device, &current) != 0) {
        PyErr_Clear();
        return false;
    }
    word->integer = (uintptr_t)view.data + view.byte_offset;
    return current == stream;
}
