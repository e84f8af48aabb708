/* A stream's callback that needs no GIL. core/streams/awaiting.py reads what it writes. */
#include "objects.h"

#include <errno.h>
#include <unistd.h>

/* `data` has a pipe's descriptor in its upper half, and a ticket in its lower. */
static void announce(void *Py_UNUSED(stream), int status, uint64_t data)
{
    const uint32_t message[] = {(uint32_t)data, (uint32_t)status};
    while (write((int)(data >> 32), message, sizeof message) < 0 && errno == EINTR)
        continue;
}

PyObject *announcer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromUnsignedLongLong((uintptr_t)announce);
}
