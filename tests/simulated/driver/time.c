/* Simulated time, which passes only while the tests set `keeps_time`.
 *
 * Queueing takes the host longer than a small kernel runs, and an event takes time on its stream,
 * so a timer that is wrong on a GPU is wrong here too. */
#include "simulator.h"

enum { QUEUEING_NANOSECONDS = 5000, EVENT_NANOSECONDS = 2000, BLOCK_NANOSECONDS = 1000, TRANSFER_NANOSECONDS = 3000 };
enum { POLLS_OF_A_TIMED_WAIT = 4, MAX_NAMES = 1024 };

int keeps_time;
/* The extra time that the first kernel takes after L2 is cleared. */
int cold_nanoseconds;
/* The stand-in of CUPTI sets this to hear of each operation. */
void (*on_work)(const Operation *operation, CUstream stream, int64_t start);

static _Alignas(8) char delay_kernel, clearing_kernel;
static bool is_cold;
static __thread int timed_polls;
static struct { CUfunction function; const char *name; } names[MAX_NAMES];
static int name_count;

CUfunction timing_kernel(const char *name)
{
    return (CUfunction)(!strcmp(name, "cudaffi_delay") ? &delay_kernel : !strcmp(name, "cudaffi_clear_l2") ? &clearing_kernel : NULL);
}

bool is_timing_kernel(CUfunction function) { return function == (CUfunction)&delay_kernel || function == (CUfunction)&clearing_kernel; }

/* The kernels of a module share a handle, which has the last name that it was found by. */
CUfunction named(CUfunction function, const char *name)
{
    if (!is_timing_kernel(function))
        names[name_count++ % MAX_NAMES] = (typeof(*names)){function, strdup(name)};
    return function;
}

const char *name_of(CUfunction function)
{
    if (is_timing_kernel(function))
        return function == (CUfunction)&delay_kernel ? "cudaffi_delay" : "cudaffi_clear_l2";
    for (int i = name_count - 1; i >= 0 && i >= name_count - MAX_NAMES; i--)
        if (names[i % MAX_NAMES].function == function)
            return names[i % MAX_NAMES].name;
    return "unknown";
}

static int64_t duration_of(const Operation *operation)
{
    if (!operation->name)
        return TRANSFER_NANOSECONDS;
    if (!strcmp(operation->name, "cudaffi_delay"))
        return operation->words[0] + BLOCK_NANOSECONDS;
    int64_t nanoseconds = BLOCK_NANOSECONDS * (int64_t)operation->shape[0] + is_cold * cold_nanoseconds;
    is_cold = !strcmp(operation->name, "cudaffi_clear_l2");
    return nanoseconds;
}

static void queue_for(CUstream stream)
{
    timed_polls = 0;
    host.nanoseconds += QUEUEING_NANOSECONDS;
    if (stream->clock.nanoseconds < host.nanoseconds)
        stream->clock.nanoseconds = host.nanoseconds;
}

void spend_time(CUstream stream, const Operation *operation)
{
    if (!keeps_time)
        return;
    queue_for(stream);
    int64_t start = stream->clock.nanoseconds;
    stream->clock.nanoseconds += duration_of(operation);
    if (on_work)
        on_work(operation, stream, start);
}

void spend_time_on_event(CUstream stream)
{
    if (keeps_time)
        queue_for(stream), stream->clock.nanoseconds += EVENT_NANOSECONDS;
}

/* A few queries with no work queued between them count as a wait. */
bool is_polled_enough(void) { return ++timed_polls >= POLLS_OF_A_TIMED_WAIT; }
