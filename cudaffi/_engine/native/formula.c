/* A rule's expression over a call's integer arguments. formulas.py makes the trees. */
#include "objects.h"

#include <math.h>

/* A converter for PyArg_ParseTuple. The caller keeps `description` alive, and frees the formula. */
int formula_parse(PyObject *description, Formula *formula)
{
    int operation;
    PyObject *detail, *operands;
    if (description == Py_None)
        return 1;
    if (!PyArg_ParseTuple(description, "iOO!", &operation, &detail, &PyTuple_Type, &operands))
        return 0;
    formula->operation = (Arithmetic)operation;
    formula->function = detail;
    formula->number = PyLong_Check(detail) ? PyLong_AsLongLong(detail) : 0;
    formula->operands = PyMem_Calloc((size_t)PyTuple_Size(operands), sizeof(Formula));
    if (formula->operands == NULL)
        PyErr_NoMemory();
    while (!PyErr_Occurred() && formula->count < PyTuple_Size(operands)) {
        formula->count++;
        formula_parse(PyTuple_GetItem(operands, formula->count - 1), &formula->operands[formula->count - 1]);
    }
    return !PyErr_Occurred();
}

void formula_free(Formula *formula)
{
    for (int i = 0; i < formula->count; i++)
        formula_free(&formula->operands[i]);
    PyMem_Free(formula->operands);
}

static bool ask_python(const Formula *formula, const int64_t *operands, int64_t *result)
{
    static const char *const formats[] = {"", "L", "LL"};
    PyObject *answer = PyObject_CallFunction(formula->function, formats[formula->count], (long long)operands[0], (long long)operands[1]);
    *result = answer == NULL ? -1 : PyLong_AsLongLong(answer);
    Py_XDECREF(answer);
    return *result != -1 || !PyErr_Occurred() || decline();
}

/* A function of the library answers the same throughout one call, so it is asked once. */
NEVER_INLINED static bool ask_function(const Formula *formula, Frame *frame, int64_t first, int64_t second, int64_t *result)
{
    for (const Answer *known = frame->answers; known < frame->answers + frame->answer_count; known++) {
        if (known->function == formula->function && known->first == first && known->second == second) {
            *result = known->result;
            return true;
        }
    }
    int64_t operands[] = {first, second};
    if (!call_with_integers(formula->function, operands, formula->count, result) && !ask_python(formula, operands, result))
        return false;
    if (frame->answer_count < MAX_ANSWERS)
        frame->answers[frame->answer_count++] = (Answer){formula->function, first, second, *result};
    return true;
}

/* False where Python's integers might give another result. */
static bool combine(Arithmetic operation, int64_t left, int64_t right, int64_t *result)
{
    switch (operation) {
    case FORMULA_ADD:
        *result = (int64_t)((uint64_t)left + (uint64_t)right);
        return (*result < left) == (right < 0);
    case FORMULA_SUBTRACT:
        *result = (int64_t)((uint64_t)left - (uint64_t)right);
        return (*result > left) == (right < 0);
    case FORMULA_MULTIPLY:
        *result = (int64_t)((uint64_t)left * (uint64_t)right);
        return fabs((double)left * (double)right) < 0x1p62;
    case FORMULA_DIVIDE:
        *result = right > 0 ? left / right : 0;
        return left >= 0 && right > 0;
    default:
        *result = operation == FORMULA_LESS ? left < right : left == right;
        return true;
    }
}

static bool compute_operation(const Formula *formula, Frame *frame, int64_t *result)
{
    int64_t first = 0, second = 0;
    if (formula->count > 0 && !formula_compute(&formula->operands[0], frame, &first))
        return false;
    if (formula->operation == FORMULA_IF)
        return formula_compute(&formula->operands[first ? 1 : 2], frame, result);
    if (formula->count > 1 && !formula_compute(&formula->operands[1], frame, &second))
        return false;
    return formula->operation == FORMULA_CALL ? ask_function(formula, frame, first, second, result)
                                              : combine(formula->operation, first, second, result);
}

/* Most nodes are leaves, which thus cost no call. */
HOT bool formula_compute(const Formula *formula, Frame *frame, int64_t *result)
{
    if (formula->operation > FORMULA_UNSIGNED)
        return compute_operation(formula, frame, result);
    *result = formula->operation == FORMULA_NUMBER ? formula->number : (int64_t)frame->words[formula->number].integer;
    return formula->operation != FORMULA_UNSIGNED || *result >= 0;
}
