/* NumPy's and ctypes' values, without importing either.
 *
 * The Python engine judges a type the first time that it meets one, and notes here what the type
 * may be used as.
 */
#include "engine.h"

PyObject *foreign_types;

bool foreign_is(PyObject *value, long use)
{
    /* Entries are never removed, and their values are small immortal ints. */
    PyObject *uses = PyDict_GetItem(foreign_types, (PyObject *)Py_TYPE(value));
    return uses != NULL && (PyLong_AsLong(uses) & use);
}

/* The bytes of a handle or of a foreign scalar, which stay in place while it lives. */
bool sized_value_address(PyObject *value, void **address, Py_ssize_t *size)
{
    if (foreign_is(value, FOREIGN_SIZED)) {
        Py_buffer view;
        if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE) < 0) {
            PyErr_Clear();
            return false;
        }
        *address = view.buf;
        *size = view.len;
        PyBuffer_Release(&view);
        return true;
    }
    *address = &((Handle *)value)->value;
    *size = sizeof(uint64_t);
    return PyObject_TypeCheck(value, HandleType);
}
