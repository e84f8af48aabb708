/* The grid, the block and the other keywords of a launch. */
#include "objects.h"

static bool parse_number(PyObject *value, int size, bool is_signed, uint64_t *number)
{
    Word word = {0};
    bool parsed = engine->scalar_pack(&(Scalar){.kind = SCALAR_INTEGER, .size = size, .is_signed = is_signed}, value, &word);
    *number = word.integer;
    return parsed;
}

/* One to three numbers from 1 to `highest`, or None, which leaves the zeros. */
static bool parse_lengths(PyObject *value, uint64_t highest, uint64_t lengths[3])
{
    if (RARELY(PyList_CheckExact(value))) {
        PyObject *tuple = PyList_AsTuple(value);
        bool parsed = tuple != NULL ? parse_lengths(tuple, highest, lengths) : decline();
        Py_XDECREF(tuple);
        return parsed;
    }
    Py_ssize_t count = PyTuple_Check(value) ? PyTuple_Size(value) : 1;
    bool parsed = 1 <= count && count <= 3;
    for (Py_ssize_t i = 0; parsed && value != Py_None && i < 3; i++) {
        lengths[i] = 1;
        parsed = i >= count
                 || (parse_number(PyTuple_Check(value) ? PyTuple_GetItem(value, i) : value, 8, false, &lengths[i])
                     && lengths[i] != 0 && lengths[i] <= highest);
    }
    return parsed;
}

static bool parse_dimensions(PyObject *value, unsigned dimensions[3])
{
    uint64_t lengths[3] = {0};
    bool parsed = parse_lengths(value, UINT32_MAX, lengths);
    for (int i = 0; i < 3; i++)
        dimensions[i] = (unsigned)lengths[i];
    return parsed;
}

static bool parse_keyword(PyObject *name, PyObject *value, Geometry *geometry);

/* PyTorch's dispatcher makes each keyword anew. */
NEVER_INLINED static bool parse_once_interned(PyObject *name, PyObject *value, Geometry *geometry)
{
    PyObject *interned = Py_NewRef(name);
    PyUnicode_InternInPlace(&interned);
    bool parsed = interned != name && parse_keyword(interned, value, geometry);
    Py_DECREF(interned);
    return parsed;
}

/* Keywords written in a call are interned, so they can be told by identity. */
static bool parse_keyword(PyObject *name, PyObject *value, Geometry *geometry)
{
    uint64_t number = 0;
    if (name == names.grid || name == names.block || name == names.cluster)
        return parse_dimensions(value, name == names.grid ? geometry->grid : name == names.block ? geometry->block : geometry->cluster);
    if (name == names.threads)
        return parse_lengths(value, INT64_MAX, geometry->threads);
    if (name == names.stream) {
        geometry->stream = value;
        return true;
    }
    if (name == names.shared) {
        geometry->has_shared = parse_number(value, 4, false, &number);
        geometry->shared = geometry->has_shared ? (unsigned)number : 0;
        return geometry->has_shared || value == Py_None;
    }
    if (name == names.priority) {
        geometry->has_priority = parse_number(value, 4, true, &number);
        geometry->priority = (int)number;
        return geometry->has_priority || value == Py_None;
    }
    if (name == names.dependent)
        geometry->is_dependent = value == Py_True;
    else if (name == names.cooperative)
        geometry->is_cooperative = value == Py_True;
    else
        return PyUnicode_CheckExact(name) && parse_once_interned(name, value, geometry);
    return PyBool_Check(value);
}

static void choose_block(const uint64_t threads[3], unsigned most_threads, unsigned block[3])
{
    unsigned room = Py_MIN(most_threads, BLOCK_THREADS), x = (unsigned)Py_MIN(threads[0], Py_MIN(room, WARP));
    block[1] = (unsigned)Py_MIN(threads[1], room / x);
    block[2] = (unsigned)Py_MIN(threads[2], Py_MIN(room / (x * block[1]), MAX_BLOCK_Z));
    block[0] = (unsigned)Py_MIN(threads[0], room / (block[1] * block[2]));
}

static bool fit_to_threads(const Function *function, Geometry *geometry)
{
    if (geometry->grid[0] != 0)
        return false;
    if (geometry->block[0] == 0)
        choose_block(geometry->threads, (unsigned)function->max_threads, geometry->block);
    for (int i = 0; i < 3; i++) {
        uint64_t cluster = Py_MAX(geometry->cluster[i], 1), clusters = (geometry->threads[i] - 1) / (geometry->block[i] * cluster) + 1;
        if (clusters > UINT32_MAX / cluster)
            return false;
        geometry->grid[i] = (unsigned)(clusters * cluster);
    }
    return true;
}

bool geometry_is_plain(const Geometry *geometry)
{
    return geometry->cluster[0] == 0 && !geometry->is_cooperative && !geometry->is_dependent && !geometry->has_priority;
}

static bool complete(const Function *function, Geometry *geometry)
{
    const unsigned *grid = geometry->grid, *cluster = geometry->cluster;
    return (geometry->threads[0] == 0 || fit_to_threads(function, geometry)) && grid[0] != 0 && geometry->block[0] != 0
           && (geometry->has_shared || !function->needs_shared)
           && (cluster[0] == 0 || !(grid[0] % cluster[0] || grid[1] % cluster[1] || grid[2] % cluster[2]))
           && (driver.cuLaunchKernelEx != NULL || geometry_is_plain(geometry));
}

static double volume(const unsigned dimensions[3])
{
    return (double)dimensions[0] * dimensions[1] * dimensions[2];
}

/* Whether a launch is surely within the limits, as it must be in a capture, which the driver's
   refusal would spoil. kernels/geometry.py has the exact limits. */
bool geometry_surely_fits(const Function *function, const Geometry *geometry)
{
    const unsigned *grid = geometry->grid;
    return volume(geometry->block) <= function->max_threads && geometry->block[2] <= MAX_BLOCK_Z && grid[0] <= INT32_MAX
           && grid[1] <= UINT16_MAX && grid[2] <= UINT16_MAX && geometry->shared <= function->max_shared
           && volume(geometry->cluster) <= 8 && (!geometry->is_cooperative || volume(grid) <= function->max_cooperating)
           && (!geometry->is_dependent || function->has_dependent_nodes);
}

bool geometry_parse_names(const Function *function, PyObject *keywords, PyObject *const *values, Geometry *geometry)
{
    *geometry = (Geometry){.stream = Py_None};
    for (Py_ssize_t i = PyTuple_Size(keywords) - 1; i >= 0; i--) {
        if (!parse_keyword(PyTuple_GetItem(keywords, i), values[i], geometry))
            return false;
    }
    return complete(function, geometry);
}

bool geometry_parse(const Function *function, PyObject *keywords, Geometry *geometry)
{
    *geometry = (Geometry){.stream = Py_None};
    PyObject *name, *value;
    Py_ssize_t position = 0;
    while (PyDict_Next(keywords, &position, &name, &value)) {
        if (!parse_keyword(name, value, geometry))
            return false;
    }
    return complete(function, geometry);
}
