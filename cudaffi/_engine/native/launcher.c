/* The base of kernels: calling one checks its arguments and launches it. */
#include "launcher.h"

/* Beyond this many, Python first drops the marks of streams that are gone. */
enum { MAX_MARKS = 16 };

typedef struct {
    PyObject_HEAD
    _Atomic(LaunchPlan *) plans; /* one for each context; only ever added to */
} Launcher;

/* The captures in progress. While there is one, Python notes what each launch uses. */
PyObject *captures;
static PyObject *size_name, *launch_name;

int launcher_setup(void)
{
    bool complete = (captures = PyDict_New()) && (size_name = PyUnicode_InternFromString("_size"))
                    && (launch_name = PyUnicode_InternFromString("_launch"));
    return complete && geometry_setup() == 0 ? dlpack_setup() : -1;
}

static bool pack_memory(const LaunchPlan *plan, const Token *stream, Token *memory, Word *word)
{
    word->integer = memory->value;
    if (memory->context != plan->context || memory->marks == NULL)
        return false;
    if (stream == NULL || (PySet_Size(memory->marks) < MAX_MARKS && PySet_Add(memory->marks, stream->mark) == 0))
        return true;
    PyErr_Clear();
    return false;
}

/* PTX does not say whether an integer is signed, so either range will do. */
static bool pack_number(const Parameter *parameter, PyObject *value, Word *word)
{
    Scalar scalar = {.kind = parameter->kind == KIND_REAL ? SCALAR_FLOAT : SCALAR_INTEGER, .size = parameter->size};
    if (parameter->kind == KIND_BYTES || (parameter->kind == KIND_INTEGER && PyFloat_CheckExact(value)))
        return false;
    if (scalar_pack(&scalar, value, word))
        return true;
    scalar.is_signed = true;
    return scalar_pack(&scalar, value, word);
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
        return may_be_pointer && pack_memory(plan, stream, (Token *)value, word);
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

static bool choose_geometry(const LaunchPlan *plan, PyObject *keywords, Geometry *geometry)
{
    if (plan->defaults != Py_None) {
        *geometry = plan->geometry;
        if (keywords != NULL && PyDict_Size(keywords) != 0)
            return false;
    } else if (keywords == NULL || !geometry_parse(keywords, geometry)) {
        return false;
    }
    return geometry->stream == NULL || geometry->stream->context == plan->context;
}

static PyObject *launch_in_python(PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *method = PyObject_GetAttr(self, launch_name);
    PyObject *result = method == NULL ? NULL : PyObject_Call(method, args, keywords);
    Py_XDECREF(method);
    return result;
}

static PyObject *launcher_call(PyObject *self, PyObject *args, PyObject *keywords)
{
    const LaunchPlan *plan = plan_for_current_context((Launcher *)self);
    Geometry g;
    if (plan == NULL || PyTuple_Size(args) != plan->count || !choose_geometry(plan, keywords, &g))
        return launch_in_python(self, args, keywords);

    Word words[MAX_KERNEL_PARAMETERS];
    void *pointers[MAX_KERNEL_PARAMETERS];
    for (Py_ssize_t i = 0; i < plan->count; i++) {
        if (!pack_argument(plan, &plan->parameters[i], g.stream, PyTuple_GetItem(args, i), &words[i], &pointers[i]))
            return launch_in_python(self, args, keywords);
    }
    void *stream = g.stream ? (void *)g.stream->value : NULL;
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = plan->launch(plan->function, g.grid[0], g.grid[1], g.grid[2], g.block[0], g.block[1], g.block[2],
                          g.shared, stream, plan->count ? pointers : NULL, NULL);
    Py_END_ALLOW_THREADS
    return status == 0 ? Py_NewRef(Py_None) : PyObject_CallFunction(plan->fail, "i", status);
}

static PyObject *launcher_add_plan(PyObject *self, PyObject *description)
{
    LaunchPlan *plan = launch_plan_parse(description);
    if (plan == NULL)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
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

PyType_Spec launcher_spec = {
    .name = "cudaffi._engine._native.LauncherBase",
    .basicsize = sizeof(Launcher),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_call, launcher_call},
        {Py_tp_dealloc, launcher_dealloc},
        {Py_tp_methods, launcher_methods},
        {0},
    },
};
