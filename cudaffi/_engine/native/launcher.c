/* The base of kernels: calling one checks its arguments and launches it. */
#include "launcher.h"

#include <stddef.h>
#include <structmember.h>

/* Beyond this many, Python first drops the marks of streams that are gone. */
enum { MAX_MARKS = 16 };

typedef struct {
    PyObject_HEAD
    PyObject *(*vectorcall)(PyObject *, PyObject *const *, size_t, PyObject *);
    _Atomic(LaunchPlan *) plans; /* one for each context; only ever added to */
} Launcher;

/* The captures in progress. While there is one, Python notes what each launch uses. */
PyObject *captures;
static PyObject *size_name, *launch_name;

int launcher_setup(void)
{
    /* Py_TPFLAGS_HAVE_VECTORCALL, which is in the stable ABI from 3.12 on. */
    if (Py_Version >= 0x030C0000)
        launcher_spec.flags |= 1U << 11;
    bool complete = (captures = PyDict_New()) && (size_name = PyUnicode_InternFromString("_size"))
                    && (launch_name = PyUnicode_InternFromString("_launch"));
    return complete && geometry_setup() == 0 ? dlpack_setup() : -1;
}

static bool note_use(Token *memory, PyObject *mark)
{
    if (PySet_Size(memory->marks) >= MAX_MARKS || PySet_Add(memory->marks, mark) < 0) {
        PyErr_Clear();
        return false;
    }
#ifndef Py_GIL_DISABLED
    PyObject *previous = memory->mark;
    memory->mark = Py_NewRef(mark);
    Py_XDECREF(previous);
#endif
    return true;
}

static bool pack_token(const LaunchPlan *plan, const Token *stream, Token *memory, Word *word)
{
    word->integer = memory->value;
    return memory->context == plan->context && memory->marks != NULL
           && (stream == NULL || memory->mark == stream->mark || note_use(memory, stream->mark));
}

/* PTX does not say whether an integer is signed, so either range will do. */
static bool pack_number(const Parameter *parameter, PyObject *value, Word *word)
{
    if (parameter->kind == KIND_REAL)
        return scalar_pack(&(Scalar){.kind = SCALAR_FLOAT, .size = parameter->size}, value, word);
    return parameter->kind == KIND_INTEGER
           && (scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = parameter->size}, value, word)
               || scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = parameter->size, .is_signed = true}, value, word));
}

static bool has_size(PyObject *block, Py_ssize_t size)
{
    PyObject *own = PyObject_GetAttr((PyObject *)Py_TYPE(block), size_name);
    bool equal = own != NULL && PyLong_AsSsize_t(own) == size;
    Py_XDECREF(own);
    PyErr_Clear();
    return equal;
}

static bool point_to_sized(const Parameter *parameter, PyObject *value, void **pointer)
{
    if (PyObject_TypeCheck(value, BlockType)) {
        *pointer = ((Block *)value)->address;
        return parameter->kind == KIND_BYTES && has_size(value, parameter->size);
    }
    Py_ssize_t size;
    if (!sized_value_address(value, pointer, &size) || size != parameter->size)
        return false;
    if (parameter->kind == KIND_REAL)
        return foreign_is(value, FOREIGN_REAL);
    return parameter->kind == KIND_BYTES || foreign_is(value, FOREIGN_INTEGER) || PyObject_TypeCheck(value, HandleType);
}

static bool pack_argument(const LaunchPlan *plan, const Parameter *parameter, const Token *stream,
                          PyObject *value, Word *word, void **pointer)
{
    *pointer = word;
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value))
        return pack_number(parameter, value, word);
    bool may_be_pointer = parameter->size == 8 && parameter->kind != KIND_REAL;
    if (PyType_IsSubtype(Py_TYPE(value), TokenType))
        return may_be_pointer && pack_token(plan, stream, (Token *)value, word);
    if (point_to_sized(parameter, value, pointer))
        return true;
    *pointer = word;
    return may_be_pointer && dlpack_address(value, plan->device, stream ? (void *)stream->value : NULL, word);
}

static const LaunchPlan *plan_for_current_context(Launcher *self)
{
    const LaunchPlan *plan = atomic_load_explicit(&self->plans, memory_order_acquire);
    uint64_t current;
    if (plan == NULL || PyDict_Size(captures) != 0 || plan->current_context(&current) != 0)
        return NULL;
    while (plan != NULL && plan->context != current)
        plan = plan->next;
    return plan;
}

/* One launch's Python arguments, in either of CPython's calling conventions. */
typedef struct {
    PyObject *const *array;
    PyObject *tuple;
    Py_ssize_t count;
    PyObject *names; /* the keywords whose values follow the array */
    PyObject *keywords;
} Arguments;

static bool choose_geometry(const LaunchPlan *plan, const Arguments *given, Geometry *geometry)
{
    if (plan->defaults != Py_None) {
        *geometry = plan->geometry;
        if (given->names != NULL || (given->keywords != NULL && PyDict_Size(given->keywords) != 0))
            return false;
    } else if (given->names != NULL ? !geometry_parse_names(given->names, given->array + given->count, geometry)
                                    : given->keywords == NULL || !geometry_parse(given->keywords, geometry)) {
        return false;
    }
    return geometry->stream == NULL || geometry->stream->context == plan->context;
}

static PyObject *launch_in_python(PyObject *self, const Arguments *given)
{
    PyObject *method = PyObject_GetAttr(self, launch_name);
    if (method == NULL)
        return NULL;
    PyObject *result = given->tuple != NULL ? PyObject_Call(method, given->tuple, given->keywords)
                                            : call_python(method, given->array, given->count, given->names);
    Py_DECREF(method);
    return result;
}

static PyObject *launch(PyObject *self, const Arguments *given)
{
    const LaunchPlan *plan = plan_for_current_context((Launcher *)self);
    Geometry g;
    if (plan == NULL || given->count != plan->count || !choose_geometry(plan, given, &g))
        return launch_in_python(self, given);

    Word words[MAX_KERNEL_PARAMETERS];
    void *pointers[MAX_KERNEL_PARAMETERS];
    for (Py_ssize_t i = 0; i < plan->count; i++) {
        PyObject *value = given->tuple != NULL ? PyTuple_GetItem(given->tuple, i) : given->array[i];
        if (!pack_argument(plan, &plan->parameters[i], g.stream, value, &words[i], &pointers[i]))
            return launch_in_python(self, given);
    }
    void *stream = g.stream ? (void *)g.stream->value : NULL;
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = plan->launch(plan->function, g.grid[0], g.grid[1], g.grid[2], g.block[0], g.block[1], g.block[2],
                          g.shared, stream, plan->count ? pointers : NULL, NULL);
    Py_END_ALLOW_THREADS
    return status == 0 ? Py_NewRef(Py_None) : PyObject_CallFunction(plan->fail, "i", status);
}

static PyObject *launcher_call(PyObject *self, PyObject *args, PyObject *keywords)
{
    return launch(self, &(Arguments){.tuple = args, .count = PyTuple_Size(args), .keywords = keywords});
}

static PyObject *launcher_vectorcall(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    /* The top bit of the count is a flag. */
    return launch(self, &(Arguments){.array = args, .count = (Py_ssize_t)(count << 1 >> 1), .names = names});
}

static PyObject *launcher_add_plan(PyObject *self, PyObject *description)
{
    LaunchPlan *plan = launch_plan_parse(description);
    if (plan == NULL)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    ((Launcher *)self)->vectorcall = launcher_vectorcall;
    while (!atomic_compare_exchange_weak(&((Launcher *)self)->plans, &plan->next, plan)) {
    }
    return Py_NewRef(Py_None);
}

static void launcher_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    launch_plan_free(((Launcher *)self)->plans);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef launcher_methods[] = {
    {"_add_plan", launcher_add_plan, METH_VARARGS, NULL},
    {0},
};

static PyMemberDef launcher_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Launcher, vectorcall), READONLY, NULL},
    {0},
};

PyType_Spec launcher_spec = {
    .name = "cudaffi._engine._native.LauncherBase",
    .basicsize = sizeof(Launcher),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_call, launcher_call},
        {Py_tp_dealloc, launcher_dealloc},
        {Py_tp_methods, launcher_methods},
        {Py_tp_members, launcher_members},
        {0},
    },
};
