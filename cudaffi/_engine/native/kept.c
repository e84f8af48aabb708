/* The arrays that a library's handles keep. calls/handle_state.py makes a `KeptArrays` for each handle. */
#include "engine.h"

typedef struct {
    PyObject_VAR_HEAD
    PyObject *description; /* owns the objects of `items` */
    KeptArray items[];
} KeptArrays;

static PyObject *kept_arrays_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *description;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &description))
        return NULL;
    KeptArrays *arrays = (KeptArrays *)PyType_GenericAlloc(type, PyTuple_Size(description));
    if (arrays == NULL)
        return NULL;
    arrays->description = Py_NewRef(description);
    for (Py_ssize_t i = 0; i < PyTuple_Size(description); i++) {
        KeptArray *kept = &arrays->items[i];
        if (!parse_dict(PyTuple_GetItem(description, i), "OOKOp|KKp",
                        KEYS("key", "array", "address", "watched", "is_output", "start", "end", "is_unwritable"), &kept->key, &kept->array,
                        &kept->address, &kept->watched, &kept->is_output, &kept->start, &kept->end, &kept->is_unwritable)) {
            Py_DECREF((PyObject *)arrays);
            return NULL;
        }
    }
    return (PyObject *)arrays;
}

static void kept_arrays_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((KeptArrays *)self)->description);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

PyType_Spec kept_arrays_spec = {
    .name = "cudaffi._engine._native.KeptArrays",
    .basicsize = sizeof(KeptArrays),
    .itemsize = sizeof(KeptArray),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, kept_arrays_new}, {Py_tp_dealloc, kept_arrays_dealloc}, {0}},
};

/* A key lists a name, and then the values of the parameters that the array is kept for. */
static PyObject *name_in(PyObject *key)
{
    return PyTuple_GetItem(key, 0);
}

/* Puts the arrays that the call's handles keep into the frame, which owns them from then on. */
bool frame_add_kept(Frame *frame, const Ordering *ordering)
{
    for (const Keeper *keeper = ordering->keepers; keeper < ordering->keepers + ordering->keeper_count; keeper++) {
        PyObject *arrays = dict_get_by_number(ordering->kept, frame->words[keeper->position].integer);
        if (arrays == NULL)
            continue;
        frame->owned[frame->owned_count++] = arrays;
        if (frame->kept_count + Py_SIZE(arrays) > MAX_KEPT)
            return false;
        for (Py_ssize_t i = 0; i < Py_SIZE(arrays); i++) {
            const KeptArray *kept = &((KeptArrays *)arrays)->items[i];
            bool is_output = kept->is_output && keeper->is_written && PySequence_Contains(ordering->only_reads, name_in(kept->key)) == 0;
            frame->kept[frame->kept_count++] = (KeptUse){kept, keeper, is_output};
        }
    }
    return !PyErr_Occurred() || decline();
}

static bool is_key_of(PyObject *key, const Reuse *reuse, const Frame *frame)
{
    if (Py_SIZE(key) != Py_SIZE(reuse->positions) || PyObject_RichCompareBool(name_in(key), reuse->name, Py_EQ) != 1)
        return false;
    for (Py_ssize_t i = 1; i < Py_SIZE(key); i++) {
        if (number_at(key, i) != frame->words[number_at(reuse->positions, i)].integer)
            return false;
    }
    return true;
}

/* Whether a kept array is the workspace that its handle keeps for this call. */
bool is_workspace(const KeptUse *use, const Reuse *reuse, const Frame *frame)
{
    return reuse->kept != NULL && frame->words[use->keeper->position].integer == frame->words[number_at(reuse->positions, 0)].integer
           && is_key_of(use->kept->key, reuse, frame);
}

/* The workspace that a handle keeps for this call, as a new reference. NULL if there is none. */
PyObject *find_workspace(const Reuse *reuse, const Frame *frame)
{
    PyObject *arrays = reuse->kept == NULL ? NULL : dict_get_by_number(reuse->kept, frame->words[number_at(reuse->positions, 0)].integer);
    PyObject *workspace = NULL;
    for (Py_ssize_t i = 0; arrays != NULL && workspace == NULL && i < Py_SIZE(arrays); i++) {
        const KeptArray *kept = &((KeptArrays *)arrays)->items[i];
        workspace = is_key_of(kept->key, reuse, frame) ? Py_NewRef(kept->array) : NULL;
    }
    Py_XDECREF(arrays);
    return workspace;
}
