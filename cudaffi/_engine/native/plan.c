/* A function object, and the plan that the Python engine gives it once its library is loaded.
 *
 * The plan is the state of a module object of its own. A built-in whose `__self__` is a module
 * prints, pickles and gets CPython's specialised call exactly as an ordinary function does.
 */
#include "engine.h"

static void step_free(Step *step)
{
    PyMem_Free(step->attributes);
    formula_free(&step->length);
    for (int i = 0; i < step->extent_count; i++)
        formula_free(&step->extents[i].length);
    PyMem_Free(step->extents);
    if (step->device != NULL) {
        formula_free(&step->device->length);
        formula_free(&step->device->leading);
        formula_free(&step->device->element);
        formula_free(&step->device->on_host);
        formula_free(&step->device->alignment);
        formula_free(&step->device->transposed);
        formula_free(&step->device->only_read);
        formula_free(&step->device->overlap);
        formula_free(&step->device->refusal);
        for (int i = 0; i < FORMULA_STRIDES; i++)
            formula_free(&step->device->strides[i]);
        formula_free(&step->device->supply.count);
        PyMem_Free(step->device->elements);
    }
    PyMem_Free(step->device);
}

static void plan_free(void *holder)
{
    Plan *plan = PyModule_GetState(holder);
    for (int i = 0; i < plan->step_count; i++)
        step_free(&plan->steps[i]);
    PyMem_Free(plan->steps);
    formula_free(&plan->ordering.stream);
    formula_free(&plan->ordering.refusal);
    for (int i = 0; i < plan->ordering.keeper_count; i++)
        formula_free(&plan->ordering.keepers[i].overlap);
    PyMem_Free(plan->ordering.keepers);
    Py_XDECREF(plan->texts);
    Py_XDECREF(plan->general);
    Py_XDECREF(plan->description);
    Py_XDECREF(plan->success);
}

static PyModuleDef holder_definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "cudaffi.plan",
    .m_size = sizeof(Plan),
    .m_free = plan_free,
};

PyObject *make_function(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name, *doc;
    PyObject *module_name, *general;
    if (!PyArg_ParseTuple(args, "ssUO", &name, &doc, &module_name, &general))
        return NULL;
    PyObject *holder = PyModule_Create(&holder_definition);
    if (holder == NULL)
        return NULL;
    Plan *plan = PyModule_GetState(holder);
    plan->method = (PyMethodDef){name, (PyCFunction)(void (*)(void))call_function, METH_FASTCALL | METH_KEYWORDS, doc};
    plan->texts = Py_NewRef(args);
    plan->general = Py_NewRef(general);
    PyObject *function = PyCFunction_NewEx(&plan->method, holder, module_name);
    Py_DECREF(holder);
    return function;
}

/* A function's plan, or NULL unless make_function made the function. */
const Plan *plan_of(PyObject *function)
{
    bool is_ours = PyCFunction_Check(function) && PyCFunction_GetFunction(function) == (PyCFunction)(void (*)(void))call_function;
    return is_ours ? PyModule_GetState(PyCFunction_GetSelf(function)) : NULL;
}

static int parse_attributes(PyObject *table, Step *step)
{
    step->attributes = PyMem_Calloc(MAX_ATTRIBUTE, sizeof(Scalar));
    if (step->attributes == NULL) {
        PyErr_NoMemory();
        return 0;
    }
    PyObject *key, *description;
    Py_ssize_t position = 0;
    while (PyDict_Next(table, &position, &key, &description)) {
        size_t attribute = PyLong_AsSize_t(key);
        if (attribute < MAX_ATTRIBUTE && !scalar_parse(description, &step->attributes[attribute]))
            return 0;
    }
    return !PyErr_Occurred();
}

static int parse_elements(PyObject *table, DevicePointer *pointer)
{
    pointer->elements = PyMem_Calloc((size_t)PyTuple_Size(table), sizeof(Element));
    if (pointer->elements == NULL) {
        PyErr_NoMemory();
        return 0;
    }
    for (; pointer->element_count < PyTuple_Size(table); pointer->element_count++) {
        PyObject *description = PyTuple_GetItem(table, pointer->element_count);
        Element *element = &pointer->elements[pointer->element_count];
        if (description != Py_None && !parse_dict(description, "O!ny", KEYS("dtypes", "size", "parts"), &PyDict_Type, &element->dtypes, &element->size, &element->parts))
            return 0;
    }
    return 1;
}

static int parse_reuse(PyObject *description, Reuse *reuse)
{
    return description == Py_None
           || parse_dict(description, "O!UO!", KEYS("kept", "name", "positions"), &PyDict_Type, &reuse->kept, &reuse->name, &PyTuple_Type,
                         &reuse->positions);
}

static int parse_supply(PyObject *description, Supply *supply)
{
    supply->is_known = description != Py_None;
    return !supply->is_known
           || parse_dict(description, "O&iO&", KEYS("count", "sized_by", "size"), formula_parse, &supply->count, &supply->sized_by, scalar_parse,
                         &supply->size);
}

static int parse_strides(PyObject *descriptions, Formula *strides)
{
    for (int i = 0; i < FORMULA_STRIDES && i < PyTuple_Size(descriptions); i++) {
        if (!formula_parse(PyTuple_GetItem(descriptions, i), &strides[i]))
            return 0;
    }
    return 1;
}

static int parse_device_pointer(PyObject *description, Step *step)
{
    DevicePointer *pointer = step->device = PyMem_Calloc(1, sizeof(DevicePointer));
    if (pointer == NULL) {
        PyErr_NoMemory();
        return 0;
    }
    return parse_dict(description, "O&O&O&O&O&O&O&O&O&O&O&ppppppO&O&O&",
                      KEYS("length", "leading", "element", "on_host", "alignment", "transposed", "only_read", "overlap", "refusal", "elements",
                           "address", "takes_number", "needs_c_order", "needs_column_order", "needs_one_order", "leads_to_outputs",
                           "is_supplied", "reuse", "supply", "strides"),
                      formula_parse, &pointer->length, formula_parse, &pointer->leading, formula_parse, &pointer->element, formula_parse,
                      &pointer->on_host, formula_parse, &pointer->alignment, formula_parse, &pointer->transposed, formula_parse,
                      &pointer->only_read, formula_parse, &pointer->overlap, formula_parse, &pointer->refusal, parse_elements, pointer,
                      scalar_parse, &pointer->address, &pointer->takes_number, &pointer->needs_c_order, &pointer->needs_column_order,
                      &pointer->needs_one_order, &pointer->leads_to_outputs, &pointer->is_supplied, parse_reuse, &pointer->reuse,
                      parse_supply, &pointer->supply, parse_strides, pointer->strides);
}

static int parse_extents(PyObject *descriptions, Step *step)
{
    Py_ssize_t count = PyTuple_Size(descriptions);
    if (count > 0 && (step->extents = PyMem_Calloc((size_t)count, sizeof(StructExtent))) == NULL)
        PyErr_NoMemory();
    for (int i = 0; i < count && !PyErr_Occurred(); i++) {
        StructExtent *extent = &step->extents[step->extent_count++];
        parse_dict(PyTuple_GetItem(descriptions, i), "nO&", KEYS("offset", "length"), &extent->offset, formula_parse, &extent->length);
    }
    return !PyErr_Occurred();
}

static int parse_step(PyObject *description, Step *step)
{
    int optional, is_written;
    PyObject *detail;
    if (!parse_dict(description, "iiiiiiippOO&O&",
                    KEYS("operation", "target", "source", "related", "adjustment", "count_source", "unit", "optional", "is_written", "detail", "length",
                         "extents"),
                    &step->operation, &step->target, &step->source, &step->related, &step->adjustment, &step->count_source, &step->unit,
                    &optional, &is_written, &detail, formula_parse, &step->length, parse_extents, step))
        return 0;
    step->optional = optional;
    step->is_written = is_written;
    switch (step->operation) {
    case STEP_VALUE:
    case STEP_LIST:
    case STEP_OUT:
        return scalar_parse(detail, &step->scalar);
    case STEP_DEVICE:
        return parse_device_pointer(detail, step);
    case STEP_SIZE_OF:
    case STEP_OUT_ATTRIBUTE:
        return parse_attributes(detail, step);
    default:
        step->type = detail;
        return 1;
    }
}

static int parse_steps(PyObject *steps, Plan *plan)
{
    plan->steps = PyMem_Calloc((size_t)PyTuple_Size(steps), sizeof(Step));
    if (plan->steps == NULL) {
        PyErr_NoMemory();
        return 0;
    }
    plan->step_count = (int)PyTuple_Size(steps);
    for (int i = 0; i < plan->step_count; i++) {
        if (!parse_step(PyTuple_GetItem(steps, i), &plan->steps[i]))
            return 0;
        plan->outputs += plan->steps[i].operation >= STEP_OUT;
    }
    return 1;
}

static int parse_query(PyObject *description, Query *query)
{
    unsigned long long thunk, function;
    PyObject *arguments;
    if (description == Py_None)
        return 1;
    if (!parse_dict(description, "KKO!", KEYS("thunk", "function", "arguments"), &thunk, &function, &PyTuple_Type, &arguments))
        return 0;
    if (PyTuple_Size(arguments) > MAX_PARAMETERS) {
        PyErr_Format(PyExc_ValueError, "a query has at most %d arguments", MAX_PARAMETERS);
        return 0;
    }
    query->thunk = (Thunk)(uintptr_t)thunk;
    query->function = (void *)(uintptr_t)function;
    for (; query->count < PyTuple_Size(arguments); query->count++)
        query->arguments[query->count] = (int)number_at(arguments, query->count);
    return !PyErr_Occurred();
}

static int parse_keepers(PyObject *descriptions, Ordering *ordering)
{
    if ((ordering->keepers = PyMem_Calloc((size_t)PyTuple_Size(descriptions), sizeof(Keeper))) == NULL)
        PyErr_NoMemory();
    while (!PyErr_Occurred() && ordering->keeper_count < PyTuple_Size(descriptions)) {
        Keeper *keeper = &ordering->keepers[ordering->keeper_count];
        parse_dict(PyTuple_GetItem(descriptions, ordering->keeper_count++), "ipO&", KEYS("position", "is_written", "overlap"), &keeper->position,
                   &keeper->is_written, formula_parse, &keeper->overlap);
    }
    return !PyErr_Occurred();
}

static int parse_ordering(PyObject *description, Ordering *ordering)
{
    return description == Py_None
           || parse_dict(description, "UO&O&pO&O!O!O!O&",
                         KEYS("name", "stream", "refusal", "graphs_need_handle", "keepers", "only_reads", "kept", "groups", "query"),
                         &ordering->name, formula_parse, &ordering->stream, formula_parse, &ordering->refusal, &ordering->graphs_need_handle,
                         parse_keepers, ordering, &PyTuple_Type, &ordering->only_reads, &PyDict_Type, &ordering->kept, &PyDict_Type,
                         &ordering->groups, parse_query, &ordering->query);
}

static bool is_simple_plan(const Plan *plan)
{
    for (int i = 0; i < plan->step_count; i++) {
        int operation = plan->steps[i].operation;
        if (operation != STEP_VALUE && operation != STEP_OUT && operation != STEP_OUT_ATTRIBUTE)
            return false;
    }
    return plan->success == NULL && plan->outputs <= 1 && plan->ordering.keeper_count == 0 && plan->ordering.refusal.operation == FORMULA_NUMBER;
}

PyObject *install_plan(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *holder, *description, *steps;
    unsigned long long thunk, function;
    int keep_gil;
    if (!PyArg_ParseTuple(args, "O!O!", &PyModule_Type, &holder, &PyDict_Type, &description))
        return NULL;
    Plan *plan = PyModule_GetDef(holder) == &holder_definition ? PyModule_GetState(holder) : NULL;
    if (plan == NULL || plan->description != NULL)
        return PyErr_Format(PyExc_ValueError, "%R takes no plan", holder);
    if (!parse_dict(description, "KKOipiO!O&|O&O",
                    KEYS("thunk", "function", "fail", "not_ready", "keep_gil", "inputs", "steps", "ordering", "status", "success"), &thunk,
                    &function, &plan->fail, &plan->not_ready, &keep_gil, &plan->inputs, &PyTuple_Type, &steps, parse_ordering,
                    &plan->ordering, scalar_parse, &plan->status, &plan->success_status))
        return NULL;
    if (plan->success_status != NULL && (plan->success = PyTuple_Pack(1, plan->success_status)) == NULL)
        return NULL;
    if (PyTuple_Size(steps) > MAX_PARAMETERS)
        return PyErr_Format(PyExc_ValueError, "a plan has at most %d steps", MAX_PARAMETERS);
    plan->description = Py_NewRef(args);
    plan->thunk = (Thunk)(uintptr_t)thunk;
    plan->function = (void *)(uintptr_t)function;
    plan->keep_gil = keep_gil;
    if (!parse_steps(steps, plan))
        return NULL;
    for (int i = 0; i < plan->step_count; i++)
        plan->steps[i].is_ordered = plan->ordering.kept != NULL;
    plan->is_simple = is_simple_plan(plan);
    atomic_store_explicit(&plan->ready, true, memory_order_release);
    return Py_NewRef(Py_None);
}
