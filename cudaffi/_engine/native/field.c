/* A struct's scalar field, in front of the Python engine's descriptor for it. */
#include "engine.h"

#include <string.h>

typedef struct {
    PyObject_HEAD
    PyObject *arguments; /* owns every object below */
    PyTypeObject *owner;
    Py_ssize_t offset;
    Scalar scalar;
    PyObject *general;
} Field;

static PyObject *field_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    Field *field = (Field *)PyType_GenericAlloc(type, 0);
    if (field == NULL)
        return NULL;
    field->arguments = Py_NewRef(args);
    if (!PyArg_ParseTuple(args, "O!nO&O", &PyType_Type, &field->owner, &field->offset, scalar_parse,
                          &field->scalar, &field->general))
        Py_CLEAR(field);
    return (PyObject *)field;
}

static void field_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((Field *)self)->arguments);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static char *field_memory(const Field *field, PyObject *instance)
{
    if (PyObject_TypeCheck(instance, field->owner))
        return ((Block *)instance)->address + field->offset;
    PyErr_Format(PyExc_TypeError, "this is a field of %R", field->owner);
    return NULL;
}

static PyObject *field_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    Field *field = (Field *)self;
    if (instance == NULL)
        return Py_NewRef(field->general);
    char *memory = field_memory(field, instance);
    return memory == NULL ? NULL : scalar_unpack(&field->scalar, memory);
}

static void store_word(char *memory, const Word *word, int size)
{
    /* Constant sizes let the compiler turn each copy into one store. */
    switch (size) {
    case 8: memcpy(memory, word, 8); break;
    case 4: memcpy(memory, word, 4); break;
    case 2: memcpy(memory, word, 2); break;
    default: memcpy(memory, word, 1);
    }
}

static int field_set(PyObject *self, PyObject *instance, PyObject *value)
{
    Field *field = (Field *)self;
    char *memory = field_memory(field, instance);
    if (memory == NULL)
        return -1;
    Word word;
    if (value != NULL && scalar_pack(&field->scalar, value, &word)) {
        store_word(memory, &word, field->scalar.size);
        return 0;
    }
    descrsetfunc general = PyType_GetSlot(Py_TYPE(field->general), Py_tp_descr_set);
    return general(field->general, instance, value);
}

PyType_Spec field_spec = {
    .name = "cudaffi._engine._native.Field",
    .basicsize = sizeof(Field),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_new, field_new},
        {Py_tp_dealloc, field_dealloc},
        {Py_tp_descr_get, field_get},
        {Py_tp_descr_set, field_set},
        {0},
    },
};
