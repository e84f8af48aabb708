/* A small driver of two devices whose memory is the host's.
 *
 * Data moves at once, and kernels only record their arguments, but the order of the work is kept
 * as vector clocks. So it can report any use or free of memory that nothing orders, and any wait of
 * the host. It refuses what the 13.0 driver was seen to refuse during a capture, counts what is
 * alive, and can fail any one step. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "system.h"

enum { MAX_OBJECTS = 16384, MAX_LANES = 256, MAX_TOUCHED = 64 };

/* The tests read and write these. While `busy`, no work ends until it is waited for. */
extern int alive, untimed_events, misuses, fail_in, busy, checks_races;

/* For each lane, which is a stream's, how many of its operations are included. */
typedef struct { unsigned ticks[MAX_LANES]; } Clock;

/* devices.c */

extern __thread int in_callback;
CUcontext current_context(void);
int current_device(void);
void misuse(const char *what);
void *add(void *handle);
void describe(const void *start, size_t size, CUmemorytype type);
CUmemorytype type_at(uintptr_t address, int *device);
extern int parameter_sizes[64], parameter_count;
extern char condition_kernel;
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
    bool has_loose_end; /* it has captured work that no other stream has waited for */
};

extern Clock host;
CUstream stream_of(CUstream handle);
CUresult enqueue(CUstream handle, const uintptr_t *touched, int count);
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
    CUgraphNode next, origin; /* `origin` is the node that an executable's was made from */
    CUgraphNodeType type;
    CUfunction function;
    CUDA_HOST_NODE_PARAMS host;
    int touched_count, after_count;
    uintptr_t touched[MAX_TOUCHED];
    void *pointers[MAX_TOUCHED];
    CUgraphNode after[MAX_TOUCHED];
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

/* strided.c */

CUfunction strided_kernel(const char *name);
bool is_strided_kernel(CUfunction function);
CUresult run_strided_kernel(CUfunction function, CUstream stream, const void *plan);

/* memory.c */

void touch(uintptr_t address, CUstream stream);
