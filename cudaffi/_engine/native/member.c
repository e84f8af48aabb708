/* A struct inside a struct, whose view is made once and then kept in a slot of its parent. */
#include "engine.h"

typedef struct {
    PyObject_HEAD
    PyObject *cache;   /* the slot's descriptor */
    PyObject *general; /* the Python engine's descriptor for the field */
    descrgetfunc read_cache;
} Member;

static PyObject *member_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *cache, *general;
    if (!PyArg_ParseTuple(args, "O!O", &PyMemberDescr_Type, &cache, &general))
        return NULL;
    Member *member = (Member *)PyType_GenericAlloc(type, 0);
    if (member == NULL)
        return NULL;
    member->cache = Py_NewRef(cache);
    member->general = Py_NewRef(general);
    member->read_cache = PyType_GetSlot(Py_TYPE(cache), Py_tp_descr_get);
    return (PyObject *)member;
}

static void member_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((Member *)self)->cache);
    Py_DECREF(((Member *)self)->general);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static int assign(PyObject *descriptor, PyObject *instance, PyObject *value)
{
    descrsetfunc set = PyType_GetSlot(Py_TYPE(descriptor), Py_tp_descr_set);
    return set(descriptor, instance, value);
}

static PyObject *member_get(PyObject *self, PyObject *instance, PyObject *type)
{
    Member *member = (Member *)self;
    if (instance == NULL)
        return Py_NewRef(member->general);
    PyObject *view = member->read_cache(member->cache, instance, type);
    if (view != NULL || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return view;
    PyErr_Clear();
    descrgetfunc make_view = PyType_GetSlot(Py_TYPE(member->general), Py_tp_descr_get);
    view = make_view(member->general, instance, type);
    if (view != NULL && assign(member->cache, instance, view) < 0)
        Py_CLEAR(view);
    return view;
}

/* Assignment copies into the parent's memory, so a view that was kept stays right. */
static int member_set(PyObject *self, PyObject *instance, PyObject *value)
{
    return assign(((Member *)self)->general, instance, value);
}

PyType_Spec member_spec = {
    .name = "cudaffi._engine._native.Member",
    .basicsize = sizeof(Member),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_new, member_new},
        {Py_tp_dealloc, member_dealloc},
        {Py_tp_descr_get, member_get},
        {Py_tp_descr_set, member_set},
        {0},
    },
};
