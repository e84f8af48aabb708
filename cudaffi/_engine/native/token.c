/* The base of streams and of device memory, whose words a launch reads without Python. */
#include "launcher.h"

#include <stddef.h>
#include <structmember.h>

PyTypeObject *TokenType;

static void token_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((Token *)self)->marks);
    Py_XDECREF(((Token *)self)->mark);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

/* Marks never refer back to a token, so the collector need not see these members. */
static PyMemberDef token_members[] = {
    {"_word", T_ULONGLONG, offsetof(Token, value), 0, NULL},
    {"_context_word", T_ULONGLONG, offsetof(Token, context), 0, NULL},
    {"_marks", T_OBJECT_EX, offsetof(Token, marks), 0, NULL},
    {"_mark", T_OBJECT_EX, offsetof(Token, mark), 0, NULL},
    {0},
};

PyType_Spec token_spec = {
    .name = "cudaffi._engine._native.Token",
    .basicsize = sizeof(Token),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_dealloc, token_dealloc},
        {Py_tp_members, token_members},
        {0},
    },
};
