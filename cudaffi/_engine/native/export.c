/* DeviceArray.__dlpack__, for a writable array of a whole-byte type that is not being captured. */
#include "objects.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DIMENSIONS = 32, NO_ORDERING = -1 };

static const char OLD_NAME[] = "dltensor", VERSIONED_NAME[] = "dltensor_versioned";

typedef struct OldTensor {
    Tensor tensor;
    void *manager;
    void (*deleter)(struct OldTensor *);
} OldTensor;

typedef struct VersionedTensor {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct VersionedTensor *);
    uint64_t flags;
    Tensor tensor;
} VersionedTensor;

/* A capsule points to its start. */
typedef struct {
    union {
        OldTensor old;
        VersionedTensor versioned;
    };
    PyObject *allocation;
    int64_t numbers[];
} Export;

typedef struct {
    long long stream;
    bool is_versioned;
} Request;

/* A consumer may get here on any thread, and after Python has ended. */
static void delete_export(Export *export)
{
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_XDECREF(export->allocation);
        PyGILState_Release(state);
    }
    free(export);
}

static void delete_old(OldTensor *tensor)
{
    delete_export((Export *)tensor);
}

static void delete_versioned(VersionedTensor *tensor)
{
    delete_export((Export *)tensor);
}

/* A consumer renames the capsule that it takes over. */
static void destroy_capsule(PyObject *capsule)
{
    const char *name = PyCapsule_GetName(capsule);
    if (name == OLD_NAME || name == VERSIONED_NAME)
        delete_export(PyCapsule_GetPointer(capsule, name));
}

static bool accept_option(PyObject *name, PyObject *value, Request *request)
{
    bool is_known = name == names.stream || name == names.max_version || name == names.dl_device || name == names.copy;
    if (value == Py_None || (name == names.copy && value == Py_False))
        return is_known;
    if (name == names.stream && PyLong_CheckExact(value))
        return (request->stream = PyLong_AsLongLong(value)) >= NO_ORDERING && !PyErr_Occurred();
    if (name != names.max_version || !PyTuple_Check(value) || PyTuple_Size(value) != 2)
        return false;
    request->is_versioned = PyLong_AsLong(PyTuple_GetItem(value, 0)) >= 1;
    return !PyErr_Occurred();
}

static bool accept_request(PyObject *const *values, PyObject *keywords, Request *request)
{
    *request = (Request){0};
    for (Py_ssize_t i = 0; keywords != NULL && i < PyTuple_Size(keywords); i++) {
        if (!accept_option(PyTuple_GetItem(keywords, i), values[i], request))
            return decline();
    }
    if (request->stream == 0)
        request->stream = LEGACY;
    return true;
}

static bool accept_type(PyObject *self, Tensor *tensor)
{
    PyObject *dtype = PyObject_GetAttr(self, names._dtype);
    PyObject *type = dtype == NULL ? NULL : dict_get(dlpack_types, dtype);
    if (type != NULL) {
        tensor->code = (uint8_t)number_at(type, 0);
        tensor->bits = (uint8_t)number_at(type, 1);
    }
    Py_XDECREF(dtype);
    Py_XDECREF(type);
    return type != NULL;
}

/* The tensor's shape and strides point to room for MAX_DIMENSIONS. */
static bool accept_layout(PyObject *self, Tensor *tensor)
{
    PyObject *shape = PyObject_GetAttr(self, names._shape);
    PyObject *strides = shape == NULL ? NULL : PyObject_GetAttr(self, names._strides);
    bool is_plain = strides != NULL && (tensor->ndim = (int)PyTuple_Size(shape)) <= MAX_DIMENSIONS;
    for (int axis = 0; is_plain && axis < tensor->ndim; axis++) {
        int64_t stride = (int64_t)number_at(strides, axis), itemsize = tensor->bits / 8;
        tensor->shape[axis] = (int64_t)number_at(shape, axis);
        tensor->strides[axis] = stride / itemsize;
        is_plain = stride >= 0 && stride % itemsize == 0;
    }
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    return is_plain;
}

static PyObject *writable_allocation(PyObject *self)
{
    PyObject *allocation = PyObject_GetAttr(self, names._resource);
    PyObject *readonly = allocation == NULL ? NULL : PyObject_GetAttr(allocation, names.readonly);
    if (readonly != Py_False)
        Py_CLEAR(allocation);
    Py_XDECREF(readonly);
    return allocation;
}

static bool has_other_uses(Uses *uses, uint64_t stream)
{
    PyObject *key, *number;
    Py_ssize_t position = 0;
    bool has_any = uses->is_raw && stream != LEGACY;
    LOCK();
    while (!has_any && PyDict_Next(uses->latest, &position, &key, &number)) {
        Queue *queue = (Queue *)key;
        bool is_same = queue->handle == stream && !queue->is_borrowed && queue->context == uses->home->context;
        has_any = !is_same && PyLong_AsUnsignedLongLongMask(number) > queue->finished;
    }
    UNLOCK();
    return has_any;
}

/* The twin of make_ready in core/streams/sharing.py. */
static bool make_ready(Work *work, Uses *uses)
{
    if (has_other_uses(uses, work->handle)) {
        PyObject *result = PyObject_CallMethod((PyObject *)uses, "precede", "K", work->handle);
        Py_XDECREF(result);
        if (result == NULL)
            return false;
    }
    for (int i = 0; i < work->package_count; i++) {
        uint64_t stream = work->currents[i];
        bool is_new = stream != work->handle && (i == 0 || stream != work->currents[i - 1]);
        if (is_new && stream_state(stream) == STREAM_RUNNING && !order_streams(stream, work->handle))
            return false;
    }
    return true;
}

static bool accept_consumer(Work *work, Uses *uses)
{
    return current_context() == uses->home->context && stream_state(work->handle) == STREAM_RUNNING
           && (!uses->is_shared || accept_imported_packages(work));
}

static PyObject *make_capsule(const Tensor *described, bool is_versioned, PyObject *allocation)
{
    size_t ndim = (size_t)described->ndim;
    Export *export = malloc(sizeof(Export) + 2 * ndim * sizeof(int64_t));
    if (export == NULL)
        return PyErr_NoMemory();
    Tensor tensor = *described;
    tensor.shape = memcpy(export->numbers, described->shape, ndim * sizeof(int64_t));
    tensor.strides = memcpy(export->numbers + ndim, described->strides, ndim * sizeof(int64_t));
    if (is_versioned)
        export->versioned = (VersionedTensor){.major = 1, .deleter = delete_versioned, .tensor = tensor};
    else
        export->old = (OldTensor){.tensor = tensor, .deleter = delete_old};
    export->allocation = Py_NewRef(allocation);
    PyObject *capsule = PyCapsule_New(export, is_versioned ? VERSIONED_NAME : OLD_NAME, destroy_capsule);
    if (capsule == NULL)
        delete_export(export);
    return capsule;
}

PyObject *export_array(PyObject *self, PyObject *const *values, PyObject *keywords)
{
    Memory *memory = (Memory *)self;
    Request request;
    if (memory->context == 0 || !accept_request(values, keywords, &request))
        return NULL;
    Uses *uses = memory->uses;
    int64_t shape[MAX_DIMENSIONS], strides[MAX_DIMENSIONS];
    Tensor tensor = {(void *)(uintptr_t)memory->address, DLPACK_CUDA, uses->home->ordinal, .lanes = 1, shape, strides, 0};
    PyObject *allocation = accept_type(self, &tensor) && accept_layout(self, &tensor) ? writable_allocation(self) : NULL;
    if (allocation == NULL) {
        decline();
        return NULL;
    }
    Work work = {.home = uses->home, .handle = (uint64_t)request.stream};
    bool is_ready = request.stream == NO_ORDERING || (accept_consumer(&work, uses) && make_ready(&work, uses));
    uses->is_shared |= is_ready;
    PyObject *capsule = is_ready ? make_capsule(&tensor, request.is_versioned, allocation) : NULL;
    Py_DECREF(allocation);
    return capsule;
}
