/* What a launch needs to know: the kernel's parameters, and the grid, block and stream. */
#include "launcher.h"

static const Scalar UNSIGNED = {.kind = SCALAR_INTEGER, .size = 4};
static PyObject *grid_name, *block_name, *shared_name, *stream_name;

int geometry_setup(void)
{
    bool complete = (grid_name = PyUnicode_InternFromString("grid"))
                    && (block_name = PyUnicode_InternFromString("block"))
                    && (shared_name = PyUnicode_InternFromString("shared"))
                    && (stream_name = PyUnicode_InternFromString("stream"));
    return complete ? 0 : -1;
}

static bool parse_unsigned(PyObject *value, unsigned *number)
{
    Word word = {0};
    bool parsed = scalar_pack(&UNSIGNED, value, &word);
    *number = (unsigned)word.integer;
    return parsed;
}

static bool parse_dimensions(PyObject *value, unsigned dimensions[3])
{
    dimensions[1] = dimensions[2] = 1;
    if (!PyTuple_CheckExact(value))
        return parse_unsigned(value, &dimensions[0]);
    Py_ssize_t count = PyTuple_Size(value);
    bool parsed = 1 <= count && count <= 3;
    for (Py_ssize_t i = 0; parsed && i < count; i++)
        parsed = parse_unsigned(PyTuple_GetItem(value, i), &dimensions[i]);
    return parsed;
}

/* Keywords written in a call are interned, so they can be told by identity. */
static bool parse_keyword(PyObject *name, PyObject *value, Geometry *geometry)
{
    if (name == grid_name)
        return parse_dimensions(value, geometry->grid);
    if (name == block_name)
        return parse_dimensions(value, geometry->block);
    if (name == shared_name)
        return parse_unsigned(value, &geometry->shared);
    if (name != stream_name || value == Py_None)
        return name == stream_name;
    geometry->stream = (Token *)value;
    return PyObject_TypeCheck(value, TokenType) && geometry->stream->marks == NULL && geometry->stream->mark != NULL;
}

static bool is_complete(const Geometry *geometry)
{
    const unsigned *grid = geometry->grid, *block = geometry->block;
    return grid[0] && grid[1] && grid[2] && block[0] && block[1] && block[2];
}

bool geometry_parse_names(PyObject *names, PyObject *const *values, Geometry *geometry)
{
    *geometry = (Geometry){0};
    for (Py_ssize_t i = PyTuple_Size(names) - 1; i >= 0; i--) {
        if (!parse_keyword(PyTuple_GetItem(names, i), values[i], geometry))
            return false;
    }
    return is_complete(geometry);
}

bool geometry_parse(PyObject *keywords, Geometry *geometry)
{
    *geometry = (Geometry){0};
    PyObject *name, *value;
    Py_ssize_t position = 0;
    while (PyDict_Next(keywords, &position, &name, &value)) {
        if (!parse_keyword(name, value, geometry))
            return false;
    }
    return is_complete(geometry);
}

static bool parse_parameters(PyObject *parameters, LaunchPlan *plan)
{
    for (Py_ssize_t i = 0; i < plan->count; i++) {
        int kind;
        if (!PyArg_ParseTuple(PyTuple_GetItem(parameters, i), "ii", &kind, &plan->parameters[i].size))
            return false;
        plan->parameters[i].kind = (ParameterKind)kind;
    }
    return true;
}

/* NULL without an exception if the launch is one that only Python can make. */
LaunchPlan *launch_plan_parse(PyObject *description)
{
    LaunchPlan head = {0};
    unsigned long long context, function, launch, current_context;
    PyObject *parameters;
    if (!PyArg_ParseTuple(description, "KiKKKOO!O", &context, &head.device, &function, &launch,
                          &current_context, &head.fail, &PyTuple_Type, &parameters, &head.defaults))
        return NULL;
    head.count = PyTuple_Size(parameters);
    if (head.count > MAX_KERNEL_PARAMETERS
        || (PyDict_Check(head.defaults) && !geometry_parse(head.defaults, &head.geometry)))
        return NULL;
    head.context = context;
    head.function = (void *)(uintptr_t)function;
    head.launch = (LaunchKernel)(uintptr_t)launch;
    head.current_context = (int (*)(uint64_t *))(uintptr_t)current_context;

    LaunchPlan *plan = PyMem_Malloc(sizeof head + (size_t)head.count * sizeof(Parameter));
    if (plan == NULL)
        return (LaunchPlan *)PyErr_NoMemory();
    *plan = head;
    plan->description = Py_NewRef(description);
    if (parse_parameters(parameters, plan))
        return plan;
    launch_plan_free(plan);
    return NULL;
}

void launch_plan_free(LaunchPlan *plan)
{
    while (plan != NULL) {
        LaunchPlan *next = plan->next;
        Py_DECREF(plan->description);
        PyMem_Free(plan);
        plan = next;
    }
}
