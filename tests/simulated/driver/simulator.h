/* A small driver of two devices whose memory is the host's.
 *
 * Data moves as soon as work is queued, but the order of the work is kept as vector clocks. So it
 * can report any use or free of memory that nothing orders, and any wait of the host. It refuses
 * what the 13.0 driver was seen to refuse during a capture, counts what is alive, and can fail any
 * one step. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "system.h"

enum { MAX_OBJECTS = 16384, MAX_LANES = 256, MAX_TOUCHED = 64, MAX_WORDS = 128, GREEN = 0x1100 };

/* The tests read and write these. While `busy`, no work ends until it is waited for, and while it
 * is also `stuck`, not even then. */
extern int alive, untimed_events, misuses, fail_in, busy, checks_races;
extern _Atomic int stuck;

/* A vector clock: how many operations of each stream's lane it covers, and when the last ends. */
typedef struct { unsigned ticks[MAX_LANES]; int64_t nanoseconds; } Clock;

/* One access to memory. A size of 0 reaches to the end of the allocation. */
typedef struct { uintptr_t start; size_t size; bool is_written; } Touch;

/* A kernel, a copy or a fill. `run`, if it has one, moves its data. */
typedef struct Operation {
    void (*run)(const struct Operation *);
    int count;
    Touch touches[MAX_TOUCHED];
    uint64_t words[MAX_WORDS];
    const char *name; /* only a kernel has one */
    unsigned shape[7];
} Operation;

/* Nodes of a graph. */
typedef struct { int count; CUgraphNode items[MAX_TOUCHED]; } Nodes;

/* devices.c */

extern __thread int in_callback;
CUcontext current_context(void);
int current_device(void);
void misuse(const char *what);
void *add(void *handle);
void describe(const void *start, size_t size, CUmemorytype type);
CUmemorytype type_at(uintptr_t address, int *device);
bool is_alive(const void *handle);
bool drop(const void *handle);
CUresult use(const void *handle);
CUresult destroy(void *handle);
int enter(const char *name);
void leave(int *unused);

#define ALLOWED __attribute__((cleanup(leave))) int entered = enter(__func__); if (in_callback) return CUDA_ERROR_NOT_PERMITTED
#define FALLIBLE ALLOWED; if (fail_in && --fail_in == 0) return CUDA_ERROR_OUT_OF_MEMORY
#define IN_CONTEXT FALLIBLE; if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT
#define CHECK(call) do { CUresult status = (call); if (status) return status; } while (0)
#define GIVE(out, value) *(out) = (value); return CUDA_SUCCESS
#define CREATE(name, ...) CUresult name(__VA_ARGS__) { IN_CONTEXT; GIVE((void **)out, add(malloc(1))); }
#define DESTROY(name, type) CUresult name(type handle) { ALLOWED; return destroy((void *)handle); }

/* streams.c */

struct CUstream_st {
    int lane, device;
    bool is_blocking;
    unsigned long long id;
    Clock clock;
    struct Capture *capture;
    Nodes ends; /* what the next captured node comes after */
    bool has_loose_end; /* it has captured work that no other stream has waited for */
};

extern Clock host;
CUstream stream_of(CUstream handle);
CUresult submit(CUstream handle, const Operation *operation);
/* Work that writes all of the allocation at the address, if that is not 0. */
CUresult enqueue(CUstream handle, uintptr_t address);
void end_polling(void);
void wait_on_host(const Clock *clock);
void wait_for_device(int device);
void wait_with_lock(const Clock *clock);
void note_callback(CUstream stream);
void call_on_another_thread(CUhostFn function, void *data);
void mark_captured(CUstream handle, CUgraphNodeType type, CUfunction function);
Clock clock_of_device(int device);
void for_each_stream(void (*visit)(CUstream, void *), void *data);

/* graphs.c */

struct CUgraphNode_st {
    CUgraph graph, inner; /* a child's copy, or a condition's body */
    CUgraphNode next, origin, copy; /* `origin` is the node that an executable's was made from */
    CUgraphNodeType type;
    CUfunction function;
    CUDA_HOST_NODE_PARAMS host;
    Operation operation;
    void *pointers[MAX_TOUCHED];
    Nodes after;
    unsigned visit, run;
};

struct CUgraph_st {
    int owned_count;
    CUgraphNode first, last;
    CUuserObject owned[MAX_TOUCHED];
};

typedef struct Capture {
    unsigned long long id;
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool is_spoilt, is_open;
    CUgraph graph;
} Capture;

CUresult spoil(Capture *capture, CUresult status);
CUresult refuse_if_unsafe(void);
CUresult refuse_if_any_capture(bool only_blocking, CUresult status);
#define UNSAFE CHECK(refuse_if_unsafe())

void release_owned(CUgraph graph);
void retain_owned(CUgraph by, CUgraph of);

/* nodes.c */

CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count);
void copy_graph(CUgraph to, CUgraph from);
void clear_graph(CUgraph graph);

/* kernels.c */

void describe_kernel(Operation *operation, CUfunction function, void **parameters);
/* Whether the module is still loaded. */
CUresult use_kernel(CUfunction function);

/* strided.c */

CUfunction strided_kernel(const char *name);
bool is_strided_kernel(CUfunction function);
void describe_strided(Operation *operation, CUfunction function, const void *plan);

/* time.c */

extern int keeps_time;
/* The delay and L2-clearing kernels of bench, which only take time here. */
CUfunction timing_kernel(const char *name);
bool is_timing_kernel(CUfunction function);
CUfunction named(CUfunction function, const char *name);
const char *name_of(CUfunction function);
void spend_time(CUstream stream, const Operation *operation);
void spend_time_on_event(CUstream stream);
bool is_polled_enough(void);

/* memory.c */

void describe_copy(Operation *operation, uintptr_t to, uintptr_t from, size_t size);
void describe_fill(Operation *operation, uintptr_t to, unsigned value, size_t width, size_t count);

/* races.c */

enum { EVERY_DEVICE = -1 };

/* `device` is the only one that has the memory mapped. */
void track(uintptr_t address, size_t size, int device);
bool is_mapped(uintptr_t address, int device);
void touch(Touch use, CUstream stream);
void check_on_host(uintptr_t address);
/* Gives whether the memory is tracked, and so must not be given back. */
bool note_free(uintptr_t address, bool is_unmapped);
void check_branches(CUgraph graph);
