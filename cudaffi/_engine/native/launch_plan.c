/* What a launch needs to know: the kernel's parameters, and the grid, block and stream. */
#include "objects.h"

static const Scalar UNSIGNED = {.kind = SCALAR_INTEGER, .size = 4};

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
    if (!PyTuple_Check(value))
        return parse_unsigned(value, &dimensions[0]);
    Py_ssize_t count = PyTuple_Size(value);
    bool parsed = 1 <= count && count <= 3;
    for (Py_ssize_t i = 0; parsed && i < count; i++)
        parsed = parse_unsigned(PyTuple_GetItem(value, i), &dimensions[i]);
    return parsed;
}

static bool has_no_zero(const unsigned dimensions[3])
{
    return dimensions[0] && dimensions[1] && dimensions[2];
}

/* Keywords written in a call are interned, so they can be told by identity. */
static bool parse_keyword(PyObject *name, PyObject *value, Geometry *geometry)
{
    if (name == names.grid)
        return parse_dimensions(value, geometry->grid);
    if (name == names.block)
        return parse_dimensions(value, geometry->block);
    if (name == names.stream)
        return (geometry->stream = value) != NULL;
    if (name == names.shared)
        return parse_unsigned(value, &geometry->shared);
    if (name == names.cluster)
        return value == Py_None || (parse_dimensions(value, geometry->cluster) && has_no_zero(geometry->cluster));
    geometry->is_cooperative = value == Py_True;
    return name == names.cooperative && PyBool_Check(value);
}

static bool is_complete(const Geometry *geometry)
{
    const unsigned *grid = geometry->grid, *cluster = geometry->cluster;
    return has_no_zero(grid) && has_no_zero(geometry->block)
           && (cluster[0] == 0
               || (driver.cuLaunchKernelEx != NULL && !(grid[0] % cluster[0] || grid[1] % cluster[1] || grid[2] % cluster[2])))
           && (!geometry->is_cooperative || driver.cuLaunchKernelEx != NULL);
}

static double volume(const unsigned dimensions[3])
{
    return (double)dimensions[0] * dimensions[1] * dimensions[2];
}

/* The driver's own refusal would spoil a capture. core/kernels/geometry.py has the exact limits. */
bool geometry_surely_fits(const LaunchPlan *plan, const Geometry *geometry)
{
    const unsigned *grid = geometry->grid;
    return volume(geometry->block) <= plan->max_threads && geometry->block[2] <= 64 && grid[0] <= INT32_MAX
           && grid[1] <= UINT16_MAX && grid[2] <= UINT16_MAX && geometry->shared <= plan->max_shared
           && volume(geometry->cluster) <= 8 && (!geometry->is_cooperative || volume(grid) <= plan->max_cooperating);
}

bool geometry_parse_names(PyObject *keywords, PyObject *const *values, Geometry *geometry)
{
    *geometry = (Geometry){.stream = Py_None};
    for (Py_ssize_t i = PyTuple_Size(keywords) - 1; i >= 0; i--) {
        if (!parse_keyword(PyTuple_GetItem(keywords, i), values[i], geometry))
            return false;
    }
    return is_complete(geometry);
}

bool geometry_parse(PyObject *keywords, Geometry *geometry)
{
    *geometry = (Geometry){.stream = Py_None};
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
    unsigned long long function;
    PyObject *parameters;
    if (!PyArg_ParseTuple(description, "O!KO(III)O!O", QueueType, &head.home, &function, &head.module, &head.max_threads,
                          &head.max_shared, &head.max_cooperating, &PyTuple_Type, &parameters, &head.fixed))
        return NULL;
    head.function = function;
    head.count = PyTuple_Size(parameters);
    if (!driver.is_ready || head.count > MAX_KERNEL_PARAMETERS
        || (PyDict_Check(head.fixed) && !geometry_parse(head.fixed, &head.geometry)))
        return NULL;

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
