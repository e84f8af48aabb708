/* Streams and events, and which work comes before which. */
#include "simulator.h"

struct CUevent_st {
    bool is_timed;
    Clock clock;
    Capture *capture; /* in which it was last recorded */
    CUstream captured_on;
    Nodes ends;
};

/* The work that the host knows to have run, and the work that has run. */
Clock host;
static Clock done;
/* For each device, what cuCtxWaitEvent has made all later work wait for. */
static Clock awaited_by_all[2];
/* How often this thread has had to wait for work, and how often any has. */
static __thread int own_waits;
int waits;
/* The status that queries and waits give, as they do once a kernel has failed. */
int failure;
/* So many queries in a row that find work pending count as a wait for it. A long wait makes fewer
 * than 20 before it looks for Ctrl-C, and that starts the count again. */
enum { POLLS_OF_A_WAIT = 8 };
static __thread int polls;
/* For each wait of one stream for another's pending work, their ids and how far each had come. */
char stream_waits[1 << 20];

/* A destroyed stream keeps its lane until its work has run, but its handle is reused at once. */
static struct CUstream_st lanes[MAX_LANES];
static struct { CUstream stream; } handles[MAX_LANES];
static bool is_taken[MAX_LANES];
static int lane_count;
static unsigned long long last_id;
/* A green context has a legacy stream of its own, which waits for no other. */
static CUstream legacy[2], green_legacy;
static __thread CUstream per_thread[2];

int waits_of_this_thread(void) { return own_waits; }

static void join(Clock *clock, const Clock *other)
{
    for (int i = 0; i < lane_count; i++)
        clock->ticks[i] = clock->ticks[i] > other->ticks[i] ? clock->ticks[i] : other->ticks[i];
    if (other->nanoseconds > clock->nanoseconds)
        clock->nanoseconds = other->nanoseconds;
}

static bool has_run(const Clock *clock)
{
    for (int i = 0; busy && i < lane_count; i++)
        if (clock->ticks[i] > done.ticks[i])
            return false;
    return !keeps_time || clock->nanoseconds <= host.nanoseconds;
}

void wait_on_host(const Clock *clock)
{
    if (!has_run(clock))
        own_waits++, waits++;
    while (stuck && !has_run(clock)) {
        leave(NULL);
        sched_yield();
        enter(NULL);
    }
    join(&done, clock);
    join(&host, clock);
}

/* For each lane, its last callback. */
static Clock callbacks;

void note_callback(CUstream stream)
{
    callbacks.ticks[stream->lane] = stream->clock.ticks[stream->lane];
}

/* Reports the deadlock of a call that holds the driver's lock while it waits for a callback. */
void wait_with_lock(const Clock *clock)
{
    for (int i = 0; busy && i < lane_count; i++)
        if (done.ticks[i] < callbacks.ticks[i] && callbacks.ticks[i] <= clock->ticks[i])
            misuse("the driver's lock is held while a callback waits for the GIL");
}

void wait_for_device(int device)
{
    Clock all = clock_of_device(device);
    wait_on_host(&all);
}

Clock clock_of_device(int device)
{
    Clock all = {0};
    for (int i = 0; i < lane_count; i++)
        if (lanes[i].device == device)
            join(&all, &lanes[i].clock);
    return all;
}

void for_each_stream(void (*visit)(CUstream, void *), void *data)
{
    for (int i = 0; i < lane_count; i++)
        visit(&lanes[i], data);
}

static CUstream make_stream(bool is_blocking)
{
    int lane = 0;
    while (lane < lane_count && (is_taken[lane] || !has_run(&lanes[lane].clock)))
        lane++;
    if (lane == MAX_LANES)
        abort();
    lane_count += lane == lane_count;
    is_taken[lane] = true;
    /* The clock goes on, since its ticks must keep growing. */
    lanes[lane] = (struct CUstream_st){lane, current_device(), is_blocking, ++last_id, lanes[lane].clock};
    return &lanes[lane];
}

CUstream stream_of(CUstream handle)
{
    if ((uintptr_t)handle > 2) {
        if (use(handle) == CUDA_SUCCESS)
            return ((typeof(&handles[0]))handle)->stream;
        handle = NULL;
    }
    if (current_context() == (CUcontext)GREEN && handle != CU_STREAM_PER_THREAD)
        return green_legacy ?: (green_legacy = make_stream(false));
    CUstream *own = &(handle == CU_STREAM_PER_THREAD ? per_thread : legacy)[current_device()];
    return *own ?: (*own = make_stream(true));
}

/* Adds the implicit waits of a stream's next operation to the stream's clock. */
static CUresult catch_up(CUstream stream)
{
    CUstream default_stream = legacy[stream->device];
    if (stream == default_stream) {
        CHECK(refuse_if_any_capture(true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
        for (int i = 0; i < lane_count; i++)
            if (lanes[i].is_blocking && lanes[i].device == stream->device)
                join(&stream->clock, &lanes[i].clock);
    } else if (stream->is_blocking && default_stream) {
        join(&stream->clock, &default_stream->clock);
    }
    join(&stream->clock, &host);
    join(&stream->clock, &awaited_by_all[stream->device]);
    return CUDA_SUCCESS;
}

/* Queues or captures an operation. With NULL, only the stream's implicit waits are added. */
CUresult submit(CUstream handle, const Operation *operation)
{
    CUstream stream = stream_of(handle);
    if (stream->capture) {
        CUgraphNode node = add_node(stream->capture->graph, CU_GRAPH_NODE_TYPE_MEMCPY, stream->ends.items, stream->ends.count);
        node->operation = *operation;
        stream->ends = (Nodes){1, {node}}, stream->has_loose_end = true;
        return stream->capture->is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    }
    CHECK(catch_up(stream));
    if (!operation)
        return CUDA_SUCCESS;
    stream->clock.ticks[stream->lane]++;
    spend_time(stream, operation);
    for (int i = 0; i < operation->count; i++)
        touch(operation->touches[i], stream);
    if (operation->run)
        operation->run(operation);
    return CUDA_SUCCESS;
}

CUresult enqueue(CUstream handle, uintptr_t address) { return submit(handle, &(Operation){NULL, 1, {{address, 0, true}}}); }

/* Sets the type of the node that was just captured, which is a copy by default. */
void mark_captured(CUstream handle, CUgraphNodeType type, CUfunction function)
{
    Capture *capture = stream_of(handle)->capture;
    if (capture)
        capture->graph->last->type = type, capture->graph->last->function = function;
}

/* For the tests: completes a stream's queued work, without synchronising the host with it. */
void run_stream(CUstream handle)
{
    int entered = enter(NULL);
    join(&done, &stream_of(handle)->clock);
    leave(&entered);
}

/* For the stand-ins of libraries: a kernel that uses one byte, if the address is not null. */
CUresult touch_on_stream(const void *address, int is_written, CUstream handle)
{
    IN_CONTEXT;
    return address ? submit(handle, &(Operation){NULL, 1, {{(uintptr_t)address, 1, is_written}}}) : CUDA_SUCCESS;
}

/* For the tests: whether all that is on `first` has to run before what is next on `then`. */
int is_ordered(CUstream first, CUstream then)
{
    __attribute__((cleanup(leave))) int entered = enter(NULL);
    CUstream earlier = stream_of(first);
    return stream_of(then)->clock.ticks[earlier->lane] >= earlier->clock.ticks[earlier->lane];
}

#define NOT_CAPTURING(stream) \
    if ((stream)->capture) return spoil((stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    IN_CONTEXT;
    int i = 0;
    while (handles[i].stream)
        i++;
    handles[i].stream = make_stream(!(flags & CU_STREAM_NON_BLOCKING));
    GIVE(out, add(&handles[i]));
}
CUresult cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) { return cuStreamCreate(out, flags); }
CUresult cuStreamDestroy(CUstream handle)
{
    ALLOWED;
    CHECK(use(handle));
    CUstream stream = stream_of(handle);
    if (stream->capture)
        misuse("a capturing stream is destroyed");
    is_taken[stream->lane] = false;
    ((typeof(&handles[0]))handle)->stream = NULL;
    drop(handle);
    return CUDA_SUCCESS;
}
CUresult cuStreamGetId(CUstream handle, unsigned long long *out) { ALLOWED; NOT_CAPTURING(stream_of(handle)); GIVE(out, stream_of(handle)->id); }
CUresult cuStreamGetCtx(CUstream handle, CUcontext *out) { ALLOWED; GIVE(out, (CUcontext)(0x100L + stream_of(handle)->device)); }

void end_polling(void) { polls = 0; }

static CUresult ask(const Clock *clock, bool may_wait)
{
    UNSAFE;
    CHECK(failure);
    if (!may_wait && !has_run(clock) && (keeps_time ? !is_polled_enough() : stuck || ++polls < POLLS_OF_A_WAIT))
        return CUDA_ERROR_NOT_READY;
    wait_on_host(clock);
    return CUDA_SUCCESS;
}

static CUresult ask_stream(CUstream stream, bool may_wait)
{
    NOT_CAPTURING(stream);
    if (stream == legacy[stream->device])
        CHECK(catch_up(stream));
    return ask(&stream->clock, may_wait);
}
/* For the stand-in of CUPTI, whose subscriber hears of the driver's calls. */
void (*on_query_return)(void);
CUresult cuStreamQuery(CUstream handle)
{
    ALLOWED;
    CUresult status = ask_stream(stream_of(handle), false);
    if (on_query_return)
        on_query_return();
    return status;
}
CUresult cuStreamSynchronize(CUstream handle) { ALLOWED; return ask_stream(stream_of(handle), true); }

/* Events without timing are counted apart, since cudaffi keeps some until the process ends. */
CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    IN_CONTEXT;
    *out = add(calloc(1, sizeof **out));
    (*out)->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
    alive -= !(*out)->is_timed, untimed_events += !(*out)->is_timed;
    return CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event)
{
    ALLOWED;
    CHECK(use(event));
    alive += !event->is_timed, untimed_events -= !event->is_timed;
    return destroy(event);
}
CUresult cuEventRecord(CUevent event, CUstream handle)
{
    FALLIBLE;
    CHECK(use(event));
    CUstream stream = event->captured_on = stream_of(handle);
    event->ends = stream->ends;
    if (!(event->capture = stream->capture)) {
        CHECK(catch_up(stream));
        if (event->is_timed)
            spend_time_on_event(stream);
        event->clock = stream->clock;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    ALLOWED;
    CHECK(use(event) ?: refuse_if_any_capture(false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    event->capture = NULL;
    GIVE(&event->clock, clock_of_device(current_device()));
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event)
{
    ALLOWED;
    CHECK(use(event) ?: refuse_if_any_capture(false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    join(&awaited_by_all[current_device()], &event->clock);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *out, CUevent start, CUevent end)
{
    ALLOWED;
    CHECK(use(start) ?: use(end));
    if (!has_run(&start->clock) || !has_run(&end->clock))
        return CUDA_ERROR_NOT_READY;
    GIVE(out, (end->clock.nanoseconds - start->clock.nanoseconds) / 1e6);
}

static void add_ends(Nodes *to, const Nodes *from)
{
    for (int i = 0; i < from->count; i++) {
        int known = 0;
        while (known < to->count && to->items[known] != from->items[i])
            known++;
        to->items[known] = from->items[i], to->count += known == to->count;
    }
}

static CUresult ask_event(CUevent event, bool may_wait)
{
    CHECK(use(event));
    if (event->capture)
        return event->capture->is_open ? spoil(event->capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
    return ask(&event->clock, may_wait);
}
CUresult cuEventQuery(CUevent event) { ALLOWED; return ask_event(event, false); }
CUresult cuEventSynchronize(CUevent event) { ALLOWED; return ask_event(event, true); }

static CUresult join_capture(CUstream stream, CUevent event)
{
    if (!event->capture->is_open)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream == legacy[stream->device])
        return spoil(event->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != event->capture)
        return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    if (event->captured_on != stream && event->captured_on != event->capture->origin) {
        stream->has_loose_end |= event->captured_on->has_loose_end;
        event->captured_on->has_loose_end = false;
    }
    add_ends(&stream->ends, &event->ends);
    GIVE(&stream->capture, event->capture);
}

static void log_wait(CUstream stream, CUevent event)
{
    static size_t length;
    length = stream_waits[0] ? length : 0;
    CUstream other = event->captured_on;
    if (other && !has_run(&event->clock) && length + 64 < sizeof stream_waits)
        length += sprintf(stream_waits + length, "%llu:%u<%llu:%u ", stream->id, stream->clock.ticks[stream->lane], other->id, event->clock.ticks[other->lane]);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags)
{
    FALLIBLE;
    CHECK(use(event));
    CUstream stream = stream_of(handle);
    log_wait(stream, event);
    if (event->capture)
        return join_capture(stream, event);
    if (stream->capture)
        return event->captured_on ? spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    CHECK(catch_up(stream));
    join(&stream->clock, &event->clock);
    return CUDA_SUCCESS;
}

static void *run_callback(void *job)
{
    in_callback = 1;
    ((CUhostFn *)job)[0](((void **)job)[1]);
    return NULL;
}

void call_on_another_thread(CUhostFn function, void *data)
{
    pthread_t thread;
    pthread_create(&thread, NULL, run_callback, (void *[]){function, data});
    pthread_join(thread, NULL);
}

static CUresult queue_callback(CUstream handle, CUhostFn function, void *data, bool *is_captured)
{
    FALLIBLE;
    CUstream stream = stream_of(handle);
    CHECK(enqueue(handle, 0));
    mark_captured(handle, CU_GRAPH_NODE_TYPE_HOST, NULL);
    if ((*is_captured = stream->capture))
        stream->capture->graph->last->host = (CUDA_HOST_NODE_PARAMS){function, data};
    else
        note_callback(stream);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data)
{
    bool is_captured;
    CHECK(queue_callback(handle, function, data, &is_captured));
    if (!is_captured)
        call_on_another_thread(function, data);
    return CUDA_SUCCESS;
}
