/* Asks another package for its current stream and for an array's address. */
#include "objects.h"

enum { DLPACK_COMPLEX = 5 };

/* DLPack's C exchange table, which PyTorch offers. It lives as long as the process. */
typedef struct {
    uint32_t major, minor;
    void *previous, *allocate, *export_managed, *import_managed;
    int (*describe)(PyObject *tensor, Tensor *out);
    int (*current_stream)(int32_t device_type, int32_t device_id, uint64_t *stream);
} Exchange;

static const Exchange *exchange_of(const Package *package)
{
    return (const Exchange *)(uintptr_t)package->exchange;
}

/* A borrowed reference is safe here, since the dict never loses an entry. */
HOT Package *package_of(PyObject *array)
{
    return (Package *)PyDict_GetItem(tables->array_types, (PyObject *)Py_TYPE(array));
}

/* A new reference to an array's storage. `package` may be NULL, and `thing` may be a storage
   already. */
PyObject *storage_of_any(const Package *package, PyObject *thing)
{
    bool is_array = package != NULL && IS_SET(package->storage_of) && package_of(thing) != NULL;
    return is_array ? PyObject_CallFunctionObjArgs(package->storage_of, thing, NULL) : Py_NewRef(thing);
}

/* Takes the reference to `argument`, which may be NULL. */
static PyObject *ask(PyObject *function, PyObject *argument)
{
    PyObject *answer = argument == NULL ? NULL : PyObject_CallFunctionObjArgs(function, argument, NULL);
    Py_XDECREF(argument);
    return answer;
}

/* Takes the reference to `answer`, which may be NULL. */
static bool accept_number(PyObject *answer, uint64_t *number)
{
    bool is_number = answer != NULL && PyLong_Check(answer);
    if (is_number)
        *number = PyLong_AsUnsignedLongLongMask(answer);
    Py_XDECREF(answer);
    return is_number || decline();
}

/* Asks a package for its stream through Python. This also follows a failure of the package's C
   function, so that Python words the error. */
NEVER_INLINED static bool ask_for_stream(const Package *package, int ordinal, uint64_t *stream)
{
    decline();
    PyObject *handle = PyErr_Occurred() ? NULL : ask(package->handle_of, ask(package->stream_on, PyLong_FromLong(ordinal)));
    *stream = handle == NULL ? 0 : PyLong_AsUnsignedLongLongMask(handle);
    return called(handle) && !PyErr_Occurred();
}

HOT bool current_stream_of(const Package *package, int ordinal, uint64_t *stream)
{
    bool is_known = false;
    if (package->exchange != 0) {
        is_known = exchange_of(package)->current_stream(DLPACK_CUDA, ordinal, stream) == 0;
    } else if (USUALLY(package->c_stream_on != 0)) {
        *stream = (uint64_t)((intptr_t (*)(int))(uintptr_t)package->c_stream_on)(ordinal);
        is_known = !PyErr_Occurred();
    }
    if (RARELY(!is_known) && !ask_for_stream(package, ordinal, stream))
        return false;
    *stream = *stream == 0 ? LEGACY : *stream;
    return true;
}

static bool accept_unless(PyObject *test, PyObject *array)
{
    uint64_t is_so = false;
    return (!IS_SET(test) || accept_number(ask(test, Py_NewRef(array)), &is_so)) && !is_so;
}

static bool accept_if(PyObject *test, PyObject *array)
{
    uint64_t is_so = true;
    return (!IS_SET(test) || accept_number(ask(test, Py_NewRef(array)), &is_so)) && is_so;
}

static bool is_empty(const Tensor *view)
{
    for (int axis = 0; axis < view->ndim; axis++) {
        if (view->shape[axis] == 0)
            return true;
    }
    return false;
}

static bool is_in_c_order(const Tensor *view)
{
    return view->strides == NULL || is_packed(view->ndim, view->shape, view->strides, false) || is_empty(view);
}

static bool has_table(const Package *package)
{
    return package->exchange != 0 && exchange_of(package)->describe != NULL;
}

static void note_range(Borrowed *borrowed, uint64_t address, const Tensor *view)
{
    int64_t itemsize = (view->bits * view->lanes + 7) / 8, below = 0, above = 1;
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t reach = view->strides == NULL ? (view->shape[axis] - 1) * above : (view->shape[axis] - 1) * view->strides[axis];
        *(reach < 0 ? &below : &above) += reach;
    }
    borrowed->start = address + (uint64_t)(below * itemsize);
    borrowed->end = is_empty(view) ? borrowed->start : address + (uint64_t)(above * itemsize);
}

static bool accept_described(Borrowed *borrowed, int ordinal, uint64_t *address, bool *is_contiguous, Tensor *view)
{
    if (exchange_of(borrowed->package)->describe(borrowed->array, view) != 0)
        return decline();
    *address = (uintptr_t)view->data + view->byte_offset;
    *is_contiguous = is_in_c_order(view);
    note_range(borrowed, *address, view);
    return view->device_type == DLPACK_CUDA && view->device_id == ordinal && (*address != 0 || is_empty(view))
           && (view->code != DLPACK_COMPLEX || accept_unless(borrowed->package->is_conjugated, borrowed->array));
}

static bool accept_asked(Borrowed *borrowed, int ordinal, uint64_t *address, bool *is_contiguous)
{
    const Package *package = borrowed->package;
    PyObject *array = borrowed->array;
    uint64_t device, answer, nbytes;
    if (!IS_SET(package->address_of) || !accept_number(ask(package->is_contiguous, Py_NewRef(array)), &answer)
        || !accept_number(ask(package->device_of, Py_NewRef(array)), &device) || device != (uint64_t)ordinal
        || !accept_number(ask(package->address_of, Py_NewRef(array)), address) || *address == 0
        || !accept_number(PyObject_GetAttr(array, names.nbytes), &nbytes))
        return false;
    if ((*is_contiguous = answer))
        borrowed->start = *address, borrowed->end = *address + nbytes;
    return accept_unless(package->is_conjugated, array);
}

static bool accept_address(Borrowed *borrowed, int ordinal, uint64_t *address, bool *is_contiguous, Tensor *view)
{
    const Package *package = borrowed->package;
    return (has_table(package) ? accept_described(borrowed, ordinal, address, is_contiguous, view) : accept_asked(borrowed, ordinal, address, is_contiguous))
           && accept_unless(package->is_negated, borrowed->array)
           && (USUALLY(*address >> LOW_ADDRESS_BITS) || *address == 0 || accept_if(package->has_memory, borrowed->array));
}

bool accept_array(Borrowed *borrowed, int ordinal, uint64_t *address, bool *is_contiguous)
{
    Tensor view;
    return accept_address(borrowed, ordinal, address, is_contiguous, &view);
}

/* Takes the reference to `tuple`. */
bool accept_numbers(PyObject *tuple, int64_t numbers[MAX_DIMENSIONS], int64_t *count)
{
    bool is_accepted = tuple != NULL && PyTuple_Check(tuple) && (*count = PyTuple_Size(tuple)) <= MAX_DIMENSIONS;
    for (int64_t i = 0; is_accepted && i < *count; i++)
        numbers[i] = (int64_t)number_at(tuple, i);
    Py_XDECREF(tuple);
    return (is_accepted && !PyErr_Occurred()) || decline();
}

static bool ask_for_layout(const Borrowed *borrowed, bool is_contiguous, ArrayLayout *layout)
{
    PyObject *array = borrowed->array;
    if (!accept_numbers(PyObject_GetAttr(array, names.shape), layout->shape, &layout->rank)
        || !accept_number(PyObject_GetAttr(array, names.itemsize), (uint64_t *)&layout->itemsize))
        return false;
    if (!is_contiguous)
        return accept_numbers(PyObject_CallFunction(borrowed->package->strides_of, "OL", array, (long long)layout->itemsize), layout->strides, &layout->rank);
    for (int64_t axis = layout->rank - 1, stride = layout->itemsize; axis >= 0; stride *= layout->shape[axis--])
        layout->strides[axis] = stride;
    return true;
}

bool accept_layout_of(Borrowed *borrowed, int ordinal, ArrayLayout *layout)
{
    Tensor view;
    bool is_contiguous;
    if (!accept_address(borrowed, ordinal, &layout->address, &is_contiguous, &view))
        return false;
    if (!has_table(borrowed->package))
        return ask_for_layout(borrowed, is_contiguous, layout);
    if (view.ndim > MAX_DIMENSIONS || view.strides == NULL || view.bits % 8 != 0)
        return false;
    layout->rank = view.ndim, layout->itemsize = view.bits / 8 * view.lanes;
    for (int axis = 0; axis < view.ndim; axis++)
        layout->shape[axis] = view.shape[axis], layout->strides[axis] = view.strides[axis] * layout->itemsize;
    return true;
}

bool accept_shape_of(const Package *package, PyObject *array, int64_t shape[MAX_DIMENSIONS], int64_t *rank)
{
    Tensor view;
    if (!has_table(package))
        return accept_numbers(PyObject_GetAttr(array, names.shape), shape, rank);
    if (exchange_of(package)->describe(array, &view) != 0 || view.ndim > MAX_DIMENSIONS)
        return decline();
    for (*rank = 0; *rank < view.ndim; ++*rank)
        shape[*rank] = view.shape[*rank];
    return true;
}

/* Whether an array is in Fortran order. Without an exchange table, it asks for CuPy's attribute. */
bool accept_fortran_order(const Package *package, PyObject *array)
{
    uint64_t is_so;
    Tensor view;
    if (!has_table(package))
        return accept_number(PyObject_GetAttr(array, names._f_contiguous), &is_so) && is_so;
    if (exchange_of(package)->describe(array, &view) != 0 || view.strides == NULL)
        return decline();
    return is_packed(view.ndim, view.shape, view.strides, true);
}
