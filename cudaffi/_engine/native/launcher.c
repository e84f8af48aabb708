/* The base of kernels: calling one checks its arguments and launches it. */
#include "objects.h"

#include <string.h>

enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER_DIMENSION = 4 };

typedef struct {
    PyObject_HEAD
    PyObject *(*vectorcall)(PyObject *, PyObject *const *, size_t, PyObject *);
    _Atomic(LaunchPlan *) plans; /* one for each context; only ever added to */
} Launcher;

/* One launch's Python arguments, in either of CPython's calling conventions. */
typedef struct {
    PyObject *const *array;
    PyObject *tuple;
    Py_ssize_t count;
    PyObject *names; /* the keywords whose values follow the array */
    PyObject *keywords;
} Arguments;

/* The same, as the driver and the Work take them. */
typedef struct {
    Word words[MAX_KERNEL_PARAMETERS];
    void *pointers[MAX_KERNEL_PARAMETERS];
    Uses *uses[MAX_KERNEL_PARAMETERS];
    Memory *memory[MAX_KERNEL_PARAMETERS];
    PyObject *arrays[MAX_KERNEL_PARAMETERS];
} Packed;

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
    PyObject *own = PyObject_GetAttr((PyObject *)Py_TYPE(block), names._size);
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

static bool accept_memory(Work *work, Memory *memory, Word *word)
{
    word->integer = memory->address;
    work->memory[work->use_count] = memory;
    work->uses[work->use_count++] = memory->uses;
    return memory->context == work->home->context;
}

static bool accept_foreign(Work *work, PyObject *array, Word *word)
{
    /* The dict never loses an entry. */
    PyObject *package = PyDict_GetItem(array_types, (PyObject *)Py_TYPE(array));
    work->arrays[work->array_count++] = array;
    return package != NULL && accept_array(package, array, work->home->ordinal, &word->integer)
           && accept_producer(work, package);
}

static bool accept_argument(Work *work, Packed *packed, const Parameter *parameter, PyObject *value, Py_ssize_t i)
{
    Word *word = packed->pointers[i] = &packed->words[i];
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value))
        return pack_number(parameter, value, word);
    bool may_be_pointer = parameter->size == 8 && parameter->kind != KIND_REAL;
    if (PyType_IsSubtype(Py_TYPE(value), MemoryType))
        return may_be_pointer && accept_memory(work, (Memory *)value, word);
    if (point_to_sized(parameter, value, &packed->pointers[i]))
        return true;
    packed->pointers[i] = word;
    word->integer = 0;
    return may_be_pointer && (value == Py_None || accept_foreign(work, value, word));
}

static bool accept_arguments(Work *work, Packed *packed, const LaunchPlan *plan, const Arguments *given)
{
    work->uses = packed->uses;
    work->memory = packed->memory;
    work->arrays = packed->arrays;
    for (Py_ssize_t i = 0; i < plan->count; i++) {
        PyObject *value = given->tuple != NULL ? PyTuple_GetItem(given->tuple, i) : given->array[i];
        if (!accept_argument(work, packed, &plan->parameters[i], value, i))
            return false;
    }
    return true;
}

static const LaunchPlan *plan_for_current_context(Launcher *self)
{
    const LaunchPlan *plan = atomic_load_explicit(&self->plans, memory_order_acquire);
    uint64_t current = plan == NULL ? 0 : current_context();
    while (plan != NULL && plan->home->context != current)
        plan = plan->next;
    return plan;
}

static bool accept_geometry(const LaunchPlan *plan, const Arguments *given, Geometry *geometry)
{
    if (plan->fixed != Py_None) {
        *geometry = plan->geometry;
        return given->names == NULL && (given->keywords == NULL || PyDict_Size(given->keywords) == 0);
    }
    return given->names != NULL ? geometry_parse_names(given->names, given->array + given->count, geometry)
                                : given->keywords != NULL && geometry_parse(given->keywords, geometry);
}

static int launch_with_attributes(const LaunchPlan *plan, const Geometry *g, uint64_t stream, void **pointers)
{
    LaunchAttribute attributes[2];
    LaunchConfig config = {.shared = g->shared, .stream = stream, .attributes = attributes};
    memcpy(config.grid, g->grid, sizeof config.grid);
    memcpy(config.block, g->block, sizeof config.block);
    if (g->cluster[0] != 0) {
        attributes[config.attribute_count++] =
            (LaunchAttribute){ATTRIBUTE_CLUSTER_DIMENSION, .value = {g->cluster[0], g->cluster[1], g->cluster[2]}};
    }
    if (g->is_cooperative)
        attributes[config.attribute_count++] = (LaunchAttribute){ATTRIBUTE_COOPERATIVE, .value = {1}};
    return driver.cuLaunchKernelEx(&config, plan->function, pointers, NULL);
}

static bool queue_kernel(const LaunchPlan *plan, const Geometry *g, uint64_t stream, void **pointers)
{
    bool is_plain = g->cluster[0] == 0 && !g->is_cooperative;
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = is_plain ? driver.cuLaunchKernel(plan->function, g->grid[0], g->grid[1], g->grid[2], g->block[0],
                                              g->block[1], g->block[2], g->shared, stream, pointers, NULL)
                      : launch_with_attributes(plan, g, stream, pointers);
    Py_END_ALLOW_THREADS
    return succeeded(is_plain ? "cuLaunchKernel" : "cuLaunchKernelEx", status);
}

/* False without an exception if it declines. */
static bool launch_in_c(const LaunchPlan *plan, const Geometry *geometry, const Arguments *given)
{
    Work work;
    Packed packed;
    bool is_done = accept_stream(&work, plan->home, geometry->stream) && accept_arguments(&work, &packed, plan, given)
                   && accept_launch(&work)
                   && (work.recording == NULL || (geometry_surely_fits(plan, geometry) && work_keep(&work, plan->module)))
                   && work_begin(&work) && queue_kernel(plan, geometry, work.handle, plan->count ? packed.pointers : NULL)
                   && work_end(&work);
    work_release(&work);
    return is_done;
}

static PyObject *launch_in_python(PyObject *self, const Arguments *given)
{
    PyObject *values = given->tuple != NULL ? Py_NewRef(given->tuple) : tuple_from_array(given->array, given->count);
    PyObject *keywords = values == NULL            ? NULL
                         : given->keywords != NULL ? Py_NewRef(given->keywords)
                                                   : dict_from_keywords(given->names, given->names ? given->array + given->count : NULL);
    PyObject *result = keywords == NULL ? NULL : PyObject_CallMethodObjArgs(self, names._launch, values, keywords, NULL);
    Py_XDECREF(values);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *launch(PyObject *self, const Arguments *given)
{
    const LaunchPlan *plan = plan_for_current_context((Launcher *)self);
    Geometry geometry;
    if (plan != NULL && given->count == plan->count && accept_geometry(plan, given, &geometry)
        && launch_in_c(plan, &geometry, given))
        return Py_NewRef(Py_None);
    return PyErr_Occurred() ? NULL : launch_in_python(self, given);
}

static PyObject *launcher_call(PyObject *self, PyObject *args, PyObject *keywords)
{
    return launch(self, &(Arguments){.tuple = args, .count = PyTuple_Size(args), .keywords = keywords});
}

static PyObject *launcher_vectorcall(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    /* The top bit of the count is a flag. */
    return launch(self, &(Arguments){.array = args, .count = (Py_ssize_t)(count << 1 >> 1), .names = keywords});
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
