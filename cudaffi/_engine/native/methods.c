/* The methods that people call in loops. Each gives NULL without an exception to decline. */
#include "objects.h"

#include <string.h>

/* The fields of _Replay in core/graphs/graph.py. */
enum { EXECUTABLE, ALL_USES, PRODUCERS, ACQUIRE, RELEASE };

/* NULL if there is any other keyword. */
static PyObject *stream_keyword(PyObject *const *values, PyObject *keywords)
{
    if (keywords == NULL)
        return Py_None;
    return PyTuple_Size(keywords) == 1 && PyTuple_GetItem(keywords, 0) == names.stream ? values[0] : NULL;
}

/* After a wait, which may have been what a release was waiting for. */
static bool let_go(Queue *home)
{
    bool has_any = PyList_Size(dropped) != 0 || PyDict_Size(waiting) != 0 || PySet_Size(watchers) != 0;
    return !has_any || call_method(home, names.let_go);
}

static bool accept_running(Work *work, Queue *home, PyObject *stream)
{
    return accept_stream(work, home, stream) && (work->queue != NULL || current_context() == home->context)
           && stream_state(work->handle) == STREAM_RUNNING;
}

/* The user marks this point, so a wait for what came before need not include what follows. */
static bool end_span(Work *work)
{
    Queue *queue = work->handle == LEGACY ? work->home : work->queue;
    uint64_t number;
    return queue == NULL || queue->newest_use != queue->now || current_context() != queue->context
           || queue_fence(queue, &number);
}

static PyObject *event_record(PyObject *self, PyObject *const *values, PyObject *keywords)
{
    Event *event = (Event *)self;
    PyObject *stream = stream_keyword(values, keywords), *result = NULL;
    if (stream == NULL || event->context == 0)
        return NULL;
    Work work;
    if (accept_running(&work, event->home, stream) && record_event(event->handle, work.handle)) {
        event->recorded_in = OUTSIDE_CAPTURES;
        result = none_if(end_span(&work));
    }
    work_release(&work);
    return result;
}

static bool accept_event(const Event *event, PyObject *keywords)
{
    return keywords == NULL && event->context != 0 && event->recorded_in <= OUTSIDE_CAPTURES;
}

static PyObject *event_is_done(PyObject *self, PyObject *const *Py_UNUSED(values), PyObject *keywords)
{
    Event *event = (Event *)self;
    if (!accept_event(event, keywords))
        return NULL;
    int status = ask_relaxed(driver.cuEventQuery, event->handle);
    return status == NOT_READY || succeeded("cuEventQuery", status) ? PyBool_FromLong(status == 0) : NULL;
}

static PyObject *event_synchronize(PyObject *self, PyObject *const *Py_UNUSED(values), PyObject *keywords)
{
    Event *event = (Event *)self;
    return none_if(accept_event(event, keywords)
                   && succeeded("cuEventSynchronize", ask_relaxed(driver.cuEventSynchronize, event->handle))
                   && let_go(event->home));
}

/* Gives the status of a query or a wait, or -1 if it was not made. */
static int ask_stream(PyObject *self, PyObject *keywords, int (*function)(uint64_t))
{
    if (keywords != NULL || ((Stream *)self)->context == 0)
        return -1;
    Work work;
    int status = -1;
    if (accept_running(&work, ((Stream *)self)->home, self) && work_find_queue(&work)) {
        uint64_t number = queue_advance(work.queue);
        if ((status = ask_relaxed(function, work.handle)) == 0)
            queue_finish(work.queue, number);
    }
    work_release(&work);
    return status;
}

static PyObject *stream_is_done(PyObject *self, PyObject *const *Py_UNUSED(values), PyObject *keywords)
{
    int status = ask_stream(self, keywords, driver.cuStreamQuery);
    bool is_answer = status == NOT_READY || (status >= 0 && succeeded("cuStreamQuery", status));
    return is_answer ? PyBool_FromLong(status == 0) : NULL;
}

static PyObject *stream_synchronize(PyObject *self, PyObject *const *Py_UNUSED(values), PyObject *keywords)
{
    int status = ask_stream(self, keywords, driver.cuStreamSynchronize);
    return none_if(status >= 0 && succeeded("cuStreamSynchronize", status) && let_go(((Stream *)self)->home));
}

static bool call_field(PyObject *replay, int field)
{
    PyObject *result = PyObject_CallNoArgs(PyTuple_GetItem(replay, field));
    Py_XDECREF(result);
    return result != NULL;
}

static bool queue_replay(PyObject *replay, uint64_t stream)
{
    uint64_t executable = number_at(replay, EXECUTABLE);
    int status;
    if (!call_field(replay, ACQUIRE))
        return false;
    Py_BEGIN_ALLOW_THREADS
    status = driver.cuGraphLaunch(executable, stream);
    Py_END_ALLOW_THREADS
    return call_field(replay, RELEASE) && succeeded("cuGraphLaunch", status);
}

static bool accept_replay(Work *work, PyObject *replay, PyObject *stream, Uses **uses, Py_ssize_t count)
{
    if (!accept_stream(work, uses[0]->home, stream) || current_context() != work->home->context)
        return false;
    work->uses = uses;
    work->use_count = count;
    PyObject *producers = PyTuple_GetItem(replay, PRODUCERS);
    for (Py_ssize_t i = 0; i < PyTuple_Size(producers); i++) {
        if (!accept_producer(work, PyTuple_GetItem(producers, i)))
            return false;
    }
    return accept_launch(work) && work->recording == NULL;
}

static PyObject *launch_replay(PyObject *replay, PyObject *stream)
{
    /* The first is the graph's own. */
    PyObject *listed = PyTuple_GetItem(replay, ALL_USES);
    Py_ssize_t count = PyTuple_Size(listed);
    Uses **uses = PyMem_New(Uses *, count);
    if (uses == NULL)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        uses[i] = (Uses *)PyTuple_GetItem(listed, i);
    Work work;
    bool is_done = accept_replay(&work, replay, stream, uses, count) && work_begin(&work)
                   && queue_replay(replay, work.handle) && work_end(&work);
    work_release(&work);
    PyMem_Free(uses);
    return none_if(is_done);
}

static PyObject *graph_launch(PyObject *self, PyObject *const *values, PyObject *keywords)
{
    PyObject *stream = stream_keyword(values, keywords);
    PyObject *replay = stream == NULL ? NULL : PyObject_GetAttr(self, names._replay);
    PyObject *result = replay != NULL && PyTuple_Check(replay) ? launch_replay(replay, stream) : NULL;
    Py_XDECREF(replay);
    return result;
}

/* Each has a C form, which takes keywords alone, in front of its Python form. */
#define QUICK_METHODS(X) \
    X("Event.record", event_record, EventType) \
    X("Event.is_done", event_is_done, EventType) \
    X("Event.synchronize", event_synchronize, EventType) \
    X("Stream.is_done", stream_is_done, StreamType) \
    X("Stream.synchronize", stream_synchronize, StreamType) \
    X("Graph.launch", graph_launch, &PyBaseObject_Type) \
    X("DeviceArray.__dlpack__", export_array, MemoryType)

typedef struct {
    PyMethodDef definition;
    PyObject *general, *doc;
} QuickMethod;

static PyObject *call_general(const QuickMethod *method, PyObject *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    PyObject *bound = PyObject_CallMethod(method->general, "__get__", "(O)", self);
    PyObject *result = bound == NULL ? NULL : call_python(bound, args, count, keywords);
    Py_XDECREF(bound);
    return result;
}

#define X(name, function, type) \
    static QuickMethod function##_method; \
    static PyObject *function##_entry(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) \
    { \
        PyObject *result = count == 0 && driver.is_ready ? function(self, args, keywords) : NULL; \
        return result != NULL || PyErr_Occurred() ? result : call_general(&function##_method, self, args, count, keywords); \
    }
QUICK_METHODS(X)
#undef X

/* The descriptor refers to `method` for the life of the process. */
static PyObject *define_method(QuickMethod *method, const char *name, void (*entry)(void), PyTypeObject *type,
                               PyObject *doc, PyObject *general)
{
    const char *text = PyUnicode_AsUTF8AndSize(doc, NULL);
    if (text == NULL)
        return NULL;
    PyMethodDef definition = {strchr(name, '.') + 1, (PyCFunction)entry, METH_FASTCALL | METH_KEYWORDS, text};
    *method = (QuickMethod){definition, Py_NewRef(general), Py_NewRef(doc)};
    return PyDescr_NewMethod(type, &method->definition);
}

PyObject *make_quick_method(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *wanted;
    PyObject *doc, *general;
    if (!PyArg_ParseTuple(args, "sUO", &wanted, &doc, &general))
        return NULL;
#define X(name, function, type) \
    if (strcmp(wanted, name) == 0) \
        return define_method(&function##_method, name, (void (*)(void))function##_entry, type, doc, general);
    QUICK_METHODS(X)
#undef X
    return PyErr_Format(PyExc_ValueError, "%s has no quick form", wanted);
}
