/* Captures, the calls that invalidate ("spoil") them, and graphs. */
#include "simulator.h"

struct CUuserObject_st { CUhostFn destroy; void *data; int references; };

_Atomic int stall, stalled; /* While `stall` is set, an executable's destruction stops half way. */
int spoilt, instantiation_flags;
uintptr_t replayed[4]; /* The first addresses that a graph's last kernel was given. */
static __thread CUstreamCaptureMode thread_mode;
/* Events may point to a capture long after its end. */
static Capture captures[4096];
static unsigned long long last_capture;

CUresult spoil(Capture *capture, CUresult status)
{
    if (capture && !capture->is_spoilt) {
        capture->is_spoilt = true;
        spoilt++;
    }
    return status;
}

typedef struct { bool (*applies)(CUstream); bool spoils, found; } Search;

static void search(CUstream stream, void *data)
{
    Search *wanted = data;
    if (stream->capture && wanted->applies(stream)) {
        wanted->found = true;
        spoil(wanted->spoils ? stream->capture : NULL, CUDA_SUCCESS);
    }
}

static bool any_capture(bool (*applies)(CUstream), bool spoils)
{
    Search wanted = {applies, spoils};
    for_each_stream(search, &wanted);
    return wanted.found;
}

static bool is_here(CUstream stream) { return stream->device == current_device(); }
static bool is_here_and_blocking(CUstream stream) { return is_here(stream) && stream->is_blocking; }

static bool forbids_unsafe_calls(CUstream stream)
{
    const Capture *capture = stream->capture;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult refuse_if_unsafe(void)
{
    bool is_refused = thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED && any_capture(forbids_unsafe_calls, true);
    return is_refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult refuse_if_any_capture(bool only_blocking, CUresult status)
{
    return any_capture(only_blocking ? is_here_and_blocking : is_here, true) ? status : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode earlier = thread_mode;
    thread_mode = *mode;
    end_polling();
    GIVE(mode, earlier);
}

/* This call is left out of the trace, since every operation makes it. */
CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *out)
{
    __attribute__((cleanup(leave))) int entered = enter(NULL);
    if (in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    if ((uintptr_t)handle <= 1 && any_capture(is_here_and_blocking, false))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const Capture *capture = stream_of(handle)->capture;
    GIVE(out, capture ? 1 + capture->is_spoilt : 0);
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **nodes, const CUgraphEdgeData **edges, size_t *count)
{
    ALLOWED;
    const Capture *capture = stream_of(handle)->capture;
    bool is_active = capture && !capture->is_spoilt;
    if (is_active)
        *id = capture->id;
    if (is_active && graph)
        *graph = capture->graph;
    if (nodes && count)
        *nodes = stream_of(handle)->ends.items, *count = stream_of(handle)->ends.count;
    return cuStreamIsCapturing(handle, status);
}

/* The revision that CUDA 11.8 and 12 call. */
#undef cuStreamGetCaptureInfo_v2
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **nodes, size_t *count)
{
    return cuStreamGetCaptureInfo(handle, status, id, graph, nodes, NULL, count);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) { return cuStreamBeginCaptureToGraph(handle, NULL, NULL, NULL, 0, mode); }
CUresult cuStreamUpdateCaptureDependencies(CUstream handle, CUgraphNode *nodes, const CUgraphEdgeData *edges, size_t count, unsigned flags)
{
    FALLIBLE;
    GIVE(&stream_of(handle)->ends, ((Nodes){1, {nodes[0]}}));
}
CUresult cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
                                     CUstreamCaptureMode mode)
{
    FALLIBLE;
    CUstream stream = stream_of(handle);
    unsigned long long id = ++last_capture;
    Capture *capture = &captures[id % (sizeof captures / sizeof *captures)];
    *capture = (Capture){id, stream, mode, pthread_self(), false, true, graph ?: add(calloc(1, sizeof *graph))};
    GIVE(&stream->capture, capture);
}

static void leave_capture(CUstream stream, void *data)
{
    Capture *capture = data;
    if (stream->capture != capture)
        return;
    if (stream->has_loose_end && stream != capture->origin)
        spoil(capture, CUDA_SUCCESS);
    stream->capture = NULL, stream->has_loose_end = false, stream->ends.count = 0;
}

static CUresult destroy_graph(CUgraph graph)
{
    CHECK(use(graph));
    clear_graph(graph);
    return destroy(graph);
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out)
{
    ALLOWED;
    Capture *capture = stream_of(handle)->capture;
    for_each_stream(leave_capture, capture);
    capture->is_open = false;
    bool fails = fail_in && --fail_in == 0;
    if (!fails && !capture->is_spoilt) {
        GIVE(out, capture->graph);
    }
    if (is_alive(capture->graph))
        destroy_graph(capture->graph);
    return fails ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphCreate(CUgraph *out, unsigned flags) { IN_CONTEXT; GIVE(out, add(calloc(1, sizeof **out))); }
CUresult cuGraphDestroy(CUgraph graph)
{
    ALLOWED;
    if (stalled)
        misuse("a graph and an executable are destroyed at once");
    return destroy_graph(graph);
}

CUresult cuUserObjectCreate(CUuserObject *out, void *data, CUhostFn destroy, unsigned count, unsigned flags)
{
    *out = malloc(sizeof **out);
    GIVE(*out, ((struct CUuserObject_st){destroy, data, count}));
}
CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    ALLOWED;
    object->references++;
    GIVE(&graph->owned[graph->owned_count++], object);
}
CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
    ALLOWED;
    if (--object->references == 0) {
        object->destroy(object->data);
        free(object);
    }
    return CUDA_SUCCESS;
}

void retain_owned(CUgraph by, CUgraph of)
{
    for (int i = 0; i < of->owned_count; i++)
        (by->owned[by->owned_count++] = of->owned[i])->references++;
}

void release_owned(CUgraph graph)
{
    while (graph->owned_count)
        cuUserObjectRelease(graph->owned[--graph->owned_count], 1);
}

/* An executable is a copy of its graph. */
CUresult cuGraphInstantiate(CUgraphExec *out, CUgraph graph, unsigned long long flags)
{
    IN_CONTEXT;
    UNSAFE;
    CHECK(use(graph));
    instantiation_flags = flags;
    *out = add(calloc(1, sizeof *graph));
    copy_graph((CUgraph)*out, graph);
    return CUDA_SUCCESS;
}
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    FALLIBLE;
    CHECK(use(executable));
    CUgraphNode old = ((CUgraph)executable)->first, new = graph->first;
    while (old && new && old->type == new->type && old->after.count == new->after.count)
        old = old->next, new = new->next;
    if (old || new)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    clear_graph((CUgraph)executable);
    copy_graph((CUgraph)executable, graph);
    return CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    while ((stalled = stall))
        sched_yield();
    ALLOWED;
    UNSAFE;
    return destroy_graph((CUgraph)executable);
}

static CUresult run_nodes(CUgraph graph, CUstream stream, CUDA_HOST_NODE_PARAMS **callbacks);

static CUresult run_node(CUgraphNode node, unsigned run, CUstream stream, CUDA_HOST_NODE_PARAMS **callbacks)
{
    if (node->run == run)
        return CUDA_SUCCESS;
    node->run = run;
    for (int i = 0; i < node->after.count; i++)
        CHECK(run_node(node->after.items[i], run, stream, callbacks));
    if (node->function && !is_strided_kernel(node->function)) {
        CHECK(use_kernel(node->function));
        memcpy(replayed, node->operation.words, sizeof replayed);
    }
    CHECK(node->inner ? run_nodes(node->inner, stream, callbacks) : submit(stream, &node->operation));
    if (node->type == CU_GRAPH_NODE_TYPE_HOST)
        note_callback(stream_of(stream)), *(*callbacks)++ = node->host;
    return CUDA_SUCCESS;
}

/* The nodes run one after another, in an order that the edges allow. */
static CUresult run_nodes(CUgraph graph, CUstream stream, CUDA_HOST_NODE_PARAMS **callbacks)
{
    static unsigned runs;
    unsigned run = ++runs;
    check_branches(graph);
    for (CUgraphNode node = graph->first; node; node = node->next)
        CHECK(run_node(node, run, stream, callbacks));
    return CUDA_SUCCESS;
}

static CUresult queue_graph(CUgraph graph, CUstream stream, CUDA_HOST_NODE_PARAMS **callbacks)
{
    IN_CONTEXT;
    CHECK(use(graph));
    Capture *capture = stream_of(stream)->capture;
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : run_nodes(graph, stream, callbacks);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    CUDA_HOST_NODE_PARAMS callbacks[MAX_TOUCHED], *end = callbacks;
    CHECK(queue_graph((CUgraph)executable, stream, &end));
    for (CUDA_HOST_NODE_PARAMS *each = callbacks; each < end; each++)
        call_on_another_thread(each->fn, each->userData);
    return CUDA_SUCCESS;
}

#undef cuGraphExecUpdate
CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *culprit, CUgraphExecUpdateResult *result)
{
    return cuGraphExecUpdate_v2(executable, graph, NULL);
}
