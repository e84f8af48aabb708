/* A rule's expression over a call's integer arguments. formulas.py makes the trees.
 *
 * Where Python's integers might give another result, the frame is marked as unsure. */
#include "engine.h"

#include <math.h>
#include <string.h>

/* A converter for PyArg_ParseTuple. The caller keeps `description` alive, and frees the formula. */
int formula_parse(PyObject *description, Formula *formula)
{
    long long number;
    PyObject *operands;
    if (description == Py_None)
        return 1;
    if (!parse_dict(description, "iLO!O", KEYS("operation", "number", "operands", "source"), &formula->operation, &number, &PyTuple_Type,
                    &operands, &formula->source))
        return 0;
    formula->number = number;
    formula->plan = formula->operation == FORMULA_CALL ? plan_of(formula->source) : NULL;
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

static int64_t compute_operation(const Formula *formula, Frame *frame);
static int64_t ask_once(const Formula *formula, Frame *frame);

/* Most nodes are leaves or answered questions, which thus cost no call. */
HOT static int64_t compute(const Formula *formula, Frame *frame)
{
    if (formula->operation == FORMULA_NUMBER)
        return formula->number;
    if (formula->operation == FORMULA_SIGNED)
        return (int64_t)frame->words[formula->number].integer;
    if (formula->operation < FORMULA_NOTED)
        return compute_operation(formula, frame);
    return frame->answered >> formula->number & 1 ? frame->answers[formula->number] : ask_once(formula, frame);
}

NEVER_INLINED static bool ask_python(const Formula *formula, const int64_t *operands, int64_t *result)
{
    static const char *const formats[] = {"", "L", "LL"};
    PyObject *answer = formula->operation == FORMULA_NOTED
                           ? dict_get_by_number(formula->source, (uint64_t)operands[0])
                           : PyObject_CallFunction(formula->source, formats[formula->count], (long long)operands[0], (long long)operands[1]);
    *result = answer == NULL ? 0 : PyLong_AsLongLong(answer);
    Py_XDECREF(answer);
    return !PyErr_Occurred() || decline();
}

/* Asks the library for its workspaces' sizes. That may load kernels, which waits for the GPU, so
   the GIL is released. */
NEVER_INLINED static bool ask_for_sizes(Frame *frame)
{
    const Query *query = frame->query;
    Word arguments[MAX_PARAMETERS], status;
    uint64_t *answer = memset(frame->sizes, 0, sizeof frame->sizes);
    for (int i = 0; i < query->count; i++) {
        int source = query->arguments[i];
        arguments[i] = source >= 0 ? frame->words[source] : (Word){.pointer = source == QUERY_ANSWER ? answer++ : NULL};
    }
    Py_BEGIN_ALLOW_THREADS
    query->thunk(query->function, arguments, &status);
    Py_END_ALLOW_THREADS
    frame->query = NULL;
    return (int)status.integer == 0;
}

/* Several arguments are often one descriptor, so the last reply about each attribute is kept. */
HOT static bool ask_library(const Formula *formula, Frame *frame, const int64_t *operands, int64_t *answer)
{
    unsigned place = (unsigned)operands[1] % MAX_REPLIES;
    Reply *reply = &frame->replies[place];
    if (frame->replied >> place & 1 && reply->source == formula->source && reply->operands[0] == operands[0] && reply->operands[1] == operands[1]) {
        *answer = reply->answer;
        return true;
    }
    if (RARELY(!call_with_integers(formula->plan, operands, formula->count, answer)))
        return ask_python(formula, operands, answer);
    *reply = (Reply){formula->source, {operands[0], operands[1]}, *answer};
    frame->replied |= (uint32_t)1 << place;
    return true;
}

HOT static bool ask(const Formula *formula, Frame *frame, const int64_t *operands, int64_t *answer)
{
    if (USUALLY(formula->operation != FORMULA_ASKED))
        return ask_library(formula, frame, operands, answer);
    if ((uint64_t)operands[0] >= QUERY_MAX_ANSWERS || (frame->query != NULL && !ask_for_sizes(frame)))
        return false;
    *answer = (int64_t)frame->sizes[operands[0]];
    return *answer >= 0;
}

/* The answer is the same throughout one call, so the question is asked once. */
NEVER_INLINED static int64_t ask_once(const Formula *formula, Frame *frame)
{
    int64_t operands[2] = {0}, *answer = &frame->answers[formula->number];
    for (int i = 0; i < formula->count; i++)
        operands[i] = compute(&formula->operands[i], frame);
    if (RARELY(frame->is_unsure || !ask(formula, frame, operands, answer))) {
        frame->is_unsure = true;
        *answer = 0;
    }
    frame->answered |= (uint64_t)1 << formula->number;
    return *answer;
}

HOT static int64_t combine(int operation, int64_t left, int64_t right, Frame *frame)
{
    int64_t result;
    bool is_exact;
    if (operation == FORMULA_ADD) {
        result = (int64_t)((uint64_t)left + (uint64_t)right);
        is_exact = (result < left) == (right < 0);
    } else if (operation == FORMULA_SUBTRACT) {
        result = (int64_t)((uint64_t)left - (uint64_t)right);
        is_exact = (result > left) == (right < 0);
    } else if (operation == FORMULA_MULTIPLY) {
        result = (int64_t)((uint64_t)left * (uint64_t)right);
        is_exact = fabs((double)left * (double)right) < 0x1p62;
    } else {
        is_exact = left >= 0 && right > 0;
        result = is_exact ? left / right : 0;
    }
    if (!is_exact)
        frame->is_unsure = true;
    return result;
}

/* As `spread` in extents.py, to which it leaves a stride that leads backwards. */
HOT static int64_t spread(int64_t length, int64_t count, int64_t stride, Frame *frame)
{
    if (length <= 0 || count <= 0)
        return 0;
    int64_t reach = combine(FORMULA_MULTIPLY, count - 1, stride, frame);
    frame->is_unsure |= reach < 0;
    return combine(FORMULA_ADD, length, reach, frame);
}

NEVER_INLINED static int64_t compute_and_remember(const Formula *formula, Frame *frame)
{
    Formula *body = formula->operands;
    for (Formula *input = body + 1; input < body + formula->count; input++)
        input->last = (int64_t)frame->words[input->number].integer;
    body->last = compute(body, frame);
    body->has_last = !frame->is_unsure;
    return body->last;
}

/* Reuses the last result if the inputs are the same, as they mostly are in a loop. */
HOT static int64_t compute_unless_repeated(const Formula *formula, Frame *frame)
{
    const Formula *body = formula->operands;
    LOCK();
    bool is_same = body->has_last;
    for (const Formula *input = body + 1; input < body + formula->count; input++)
        is_same &= input->last == (int64_t)frame->words[input->number].integer;
    int64_t result = USUALLY(is_same) ? body->last : compute_and_remember(formula, frame);
    UNLOCK();
    return result;
}

NEVER_INLINED static int64_t read_field(int64_t address, int64_t size, Frame *frame)
{
    int64_t value = 0; /* Every supported processor is little-endian. */
    memcpy(&value, (const void *)(uintptr_t)address, (size_t)size);
    frame->is_unsure |= value < 0;
    return value;
}

static int64_t compute_operation(const Formula *formula, Frame *frame)
{
    int operation = formula->operation;
    if (operation == FORMULA_UNSIGNED) {
        int64_t word = (int64_t)frame->words[formula->number].integer;
        frame->is_unsure |= word < 0;
        return word;
    }
    const Formula *operands = formula->operands;
    int64_t left = compute(&operands[0], frame), right = compute(&operands[1], frame);
    if (operation >= FORMULA_SPREAD)
        return operation == FORMULA_SPREAD ? spread(left, right, compute(&operands[2], frame), frame) : read_field(left + formula->number, right, frame);
    if (operation >= FORMULA_ADD)
        return combine(operation, left, right, frame);
    return compute(&operands[(operation == FORMULA_IF_LESS ? left < right : left == right) ? 2 : 3], frame);
}

HOT bool formula_compute(const Formula *formula, Frame *frame, int64_t *result)
{
    if (USUALLY(formula->operation == FORMULA_NUMBER))
        *result = formula->number;
    else
        *result = formula->operation == FORMULA_REPEATED ? compute_unless_repeated(formula, frame) : compute(formula, frame);
    return USUALLY(!frame->is_unsure);
}
