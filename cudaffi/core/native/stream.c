/* The quick methods of streams and events. Each gives NULL without an exception to decline. */
#include "objects.h"

/* Runs the releases that a wait may have made due. */
static bool run_due(bool may_hold_arrays)
{
    bool has_any = PyList_Size(tables->dropped) != 0 || PyDict_Size(tables->waiting) != 0 || may_hold_arrays;
    return !has_any || called(PyObject_CallNoArgs(python->run_due));
}

/* Starts work on a stream that is not capturing. One of our own streams needs no current
   context. */
static bool accept_running(Work *work, Context *context, PyObject *stream)
{
    return work_start(work, context, stream, NULL, false) && (work->timeline != NULL || current_context() == context->word)
           && (work_choose(work) || decline()) && work->capture == NULL;
}

/* Ends the span where the user records an event, so that waits cover no later work. */
static bool mark(Work *work)
{
    Timeline *timeline = work->stream == LEGACY ? work->context->legacy : work->timeline;
    return timeline == NULL || timeline->last_used <= timeline->last_recorded || current_context() != work->context->word
           || timeline_mark(timeline);
}

PyObject *event_record(PyObject *self, const Given *given)
{
    Event *event = (Event *)self;
    Context *context = event->context;
    PyObject *stream = Py_None, *result = NULL;
    if (!accept_given(given, 0, 1, &names.stream, &stream) || !IS_SET(context))
        return NULL;
    Work work;
    if (accept_running(&work, context, stream) && record_event(event->handle, work.stream)) {
        event->recorded_in = OUTSIDE_CAPTURES;
        result = none_if(mark(&work));
    }
    work_release(&work);
    return result;
}

static bool is_usable_event(const Event *event)
{
    return IS_SET(event->context) && event->recorded_in <= OUTSIDE_CAPTURES;
}

static bool has_no_arguments(const Given *given)
{
    return accept_given(given, 0, 0, NULL, NULL);
}

PyObject *event_is_done(PyObject *self, const Given *given)
{
    Event *event = (Event *)self;
    if (!has_no_arguments(given) || !is_usable_event(event))
        return NULL;
    int status = ask_relaxed(driver.cuEventQuery, event->handle);
    return status == NOT_READY || succeeded("cuEventQuery", status) ? PyBool_FromLong(status == 0) : NULL;
}

PyObject *event_synchronize(PyObject *self, const Given *given)
{
    Event *event = (Event *)self;
    return none_if(has_no_arguments(given) && is_usable_event(event) && synchronize_event(event->handle)
                   && run_due(PySet_Size(tables->watchers) != 0 || PySet_Size(tables->exporting) != 0));
}

static PyObject *query(Work *work)
{
    uint64_t span = timeline_advance(work->timeline);
    int status = ask_relaxed(driver.cuStreamQuery, work->stream);
    bool is_answered = status == NOT_READY || (succeeded("cuStreamQuery", status) && finish_wait(work->timeline, span));
    return is_answered ? PyBool_FromLong(status == 0) : NULL;
}

static PyObject *synchronize(Work *work)
{
    if (!work_wait(work) || !run_due(false))
        return NULL;
    return IS_SET(work->timeline->error) ? PyObject_CallMethod((PyObject *)work->timeline, "raise_error", NULL) : Py_NewRef(Py_None);
}

static PyObject *ask_stream(PyObject *self, const Given *given, PyObject *(*ask)(Work *))
{
    Context *context = ((Stream *)self)->context;
    if (!has_no_arguments(given) || !IS_SET(context))
        return NULL;
    Work work;
    PyObject *result = accept_running(&work, context, self) && work_find_timeline(&work) ? ask(&work) : NULL;
    work_release(&work);
    return result;
}

PyObject *stream_is_done(PyObject *self, const Given *given)
{
    return ask_stream(self, given, query);
}

PyObject *stream_synchronize(PyObject *self, const Given *given)
{
    return ask_stream(self, given, synchronize);
}

static bool wait_for_stream(Work *work, PyObject *other)
{
    Work first;
    /* As for `asstream`, None is the default stream. */
    bool is_done = accept_running(&first, work->context, other == Py_None ? names.zero : other) && mark(&first) && order_streams(work->context, first.stream, work->stream);
    work_release(&first);
    return is_done;
}

PyObject *stream_wait(PyObject *self, const Given *given)
{
    Context *context = ((Stream *)self)->context;
    if (given->count != 1 || given->keywords != NULL || !IS_SET(context) || current_context() != context->word)
        return NULL;
    Event *event = PyObject_TypeCheck(given->args[0], EventType) ? (Event *)given->args[0] : NULL;
    Work work;
    bool is_done = accept_running(&work, context, self)
                   && (event == NULL ? wait_for_stream(&work, given->args[0]) : is_usable_event(event) && wait_for_event(work.stream, event->handle));
    work_release(&work);
    return none_if(is_done);
}
