/* Questions about our memory, and how the bindings take our objects. */
#include "objects.h"

HOT bool is_our_memory(PyObject *value)
{
    /* The class of the first array that was met, which is kept alive for good. */
    static _Atomic(PyTypeObject *) usual;
    if (USUALLY(Py_TYPE(value) == usual))
        return true;
    if (!PyType_IsSubtype(Py_TYPE(value), MemoryType))
        return false;
    if (usual == NULL && ((Memory *)value)->shape != NULL)
        usual = REFERENCE(Py_TYPE(value));
    return true;
}

/* Whether this is an open array. It declines a broadcast view too large for `nbytes`. */
bool is_open_array(const Memory *memory)
{
    return IS_SET(memory->context) && memory->shape != NULL && memory->nbytes != INT64_MAX;
}

NEVER_INLINED bool is_in_fortran_order(PyObject *shape, PyObject *strides, int64_t itemsize)
{
    uint64_t stride = (uint64_t)itemsize;
    for (Py_ssize_t axis = 0; axis < PyTuple_Size(shape); stride *= number_at(shape, axis++)) {
        if (number_at(shape, axis) != 1 && number_at(strides, axis) != stride)
            return false;
    }
    return true;
}

/* Gives a binding the memory's address. It declines memory whose address has to be given out for
   the first time, since only Python does that. */
bool accept_our_memory(PyObject *value, bool is_ordered, void **address, Py_ssize_t *nbytes)
{
    Memory *memory = (Memory *)value;
    if (!is_our_memory(value) || !IS_SET(memory->context) || memory->content != NULL)
        return false;
    *address = &memory->address;
    *nbytes = memory->is_contiguous ? (Py_ssize_t)memory->nbytes : -1;
    return is_ordered || memory->history->is_raw;
}

bool accept_our_handle(PyObject *value, PyObject *handle_type, uint64_t *handle)
{
    if (handle_type == (PyObject *)*engine->stream_handle_type && PyObject_TypeCheck(value, StreamType)) {
        *handle = ((Stream *)value)->handle;
        return IS_SET(((Stream *)value)->context);
    }
    if (handle_type != (PyObject *)*engine->event_handle_type || !PyObject_TypeCheck(value, EventType))
        return false;
    *handle = ((Event *)value)->handle;
    ((Event *)value)->recorded_in = UNKNOWN_CAPTURE;
    return IS_SET(((Event *)value)->context);
}
