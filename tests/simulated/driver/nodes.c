/* A graph's nodes. */
#include "simulator.h"

int programmatic_edges, node_attributes[16];

CUgraphNode add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *after, size_t count)
{
    CUgraphNode node = calloc(1, sizeof *node);
    node->graph = graph, node->type = type;
    for (size_t i = 0; i < count; i++)
        node->after.items[node->after.count++] = after[i];
    *(graph->last ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

void copy_graph(CUgraph to, CUgraph from)
{
    retain_owned(to, from);
    for (CUgraphNode node = from->first; node; node = node->next) {
        CUgraphNode copy = add_node(to, node->type, NULL, 0);
        *copy = *node;
        copy->graph = to, copy->next = NULL, copy->origin = node, node->copy = copy;
        if (node->inner)
            copy_graph(copy->inner = calloc(1, sizeof *to), node->inner);
    }
    for (CUgraphNode copy = to->first; copy; copy = copy->next)
        for (int i = 0; i < copy->after.count; i++)
            copy->after.items[i] = copy->after.items[i]->copy;
}

CUresult cuGraphDestroyNode(CUgraphNode node)
{
    ALLOWED;
    CUgraph graph = node->graph;
    graph->last = NULL;
    for (CUgraphNode *link = &graph->first; *link; link = *link ? &(*link)->next : link) {
        *link = *link == node ? node->next : *link;
        for (int i = 0; *link && i < (*link)->after.count; i++)
            if ((*link)->after.items[i] == node)
                (*link)->after.items[i] = (*link)->after.items[--(*link)->after.count];
        graph->last = *link ?: graph->last;
    }
    if (node->inner)
        clear_graph(node->inner);
    free(node->inner);
    free(node);
    return CUDA_SUCCESS;
}

void clear_graph(CUgraph graph)
{
    release_owned(graph);
    for (CUgraphNode node = graph->first, next; node; node = next) {
        next = node->next;
        if (node->inner)
            clear_graph(node->inner);
        free(node->inner);
        free(node);
    }
    graph->first = graph->last = NULL;
}

static void list(CUgraphNode *into, size_t room, size_t *count, CUgraphNode node)
{
    if (into && *count < room)
        into[*count] = node;
    ++*count;
}

/* The edges that have these ends, where NULL is any. */
static CUresult find_edges(CUgraph graph, CUgraphNode first, CUgraphNode then, CUgraphNode *from, CUgraphNode *to, size_t *count)
{
    FALLIBLE;
    size_t room = *count, other = *count = 0;
    for (CUgraphNode node = graph->first; node; node = node->next)
        for (int i = 0; i < node->after.count; i++)
            if ((!first || node->after.items[i] == first) && (!then || node == then))
                list(from, room, count, node->after.items[i]), list(to, room, &other, node);
    return CUDA_SUCCESS;
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) { return find_edges(graph, NULL, NULL, from, to, count); }
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *from, CUgraphEdgeData *data, size_t *count) { return find_edges(node->graph, NULL, node, from, NULL, count); }
CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) { return find_edges(node->graph, node, NULL, NULL, to, count); }
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { FALLIBLE; GIVE(type, node->type); }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    FALLIBLE;
    size_t room = nodes ? *count : 0;
    *count = 0;
    for (CUgraphNode node = graph->first; node; node = node->next)
        list(nodes, room, count, node);
    return CUDA_SUCCESS;
}
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *data, size_t count)
{
    FALLIBLE;
    for (size_t i = 0; i < count; i++) {
        to[i]->after.items[to[i]->after.count++] = from[i];
        programmatic_edges += data && data[i].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    return CUDA_SUCCESS;
}

static void set_Kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *given)
{
    describe_kernel(&node->operation, node->function = given->func, given->kernelParams);
    node->operation.shape[0] = given->gridDimX;
}
static void get_Kernel(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out)
{
    for (int i = 0; i < MAX_TOUCHED; i++)
        node->pointers[i] = &node->operation.words[i];
    *out = (CUDA_KERNEL_NODE_PARAMS){node->function, node->operation.shape[0], .kernelParams = node->pointers};
}
static void set_Memcpy(CUgraphNode node, const CUDA_MEMCPY3D *given) { describe_copy(&node->operation, given->dstDevice, given->srcDevice, given->WidthInBytes); }
static void get_Memcpy(CUgraphNode node, CUDA_MEMCPY3D *out)
{
    const Touch *sides = node->operation.touches;
    *out = (CUDA_MEMCPY3D){.dstDevice = sides[0].start, .srcDevice = sides[1].start, .WidthInBytes = sides[0].size};
}
static void set_Memset(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *given) { describe_fill(&node->operation, given->dst, given->value, given->elementSize, given->width); }
static void get_Memset(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out)
{
    const Operation *fill = &node->operation;
    *out = (CUDA_MEMSET_NODE_PARAMS){fill->touches[0].start, 0, fill->words[0], fill->words[1], fill->touches[0].size / fill->words[1], 1};
}
static void set_Host(CUgraphNode node, const CUDA_HOST_NODE_PARAMS *given) { node->host = *given; }
static void get_Host(CUgraphNode node, CUDA_HOST_NODE_PARAMS *out) { *out = node->host; }

/* `refuses_changes` stands for the changes that only a graph takes, and not its executable. */
int refuses_changes;
#define NODES(Kind, type, Parameters, ...) \
    CUresult cuGraphAdd##Kind##Node(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const Parameters *given __VA_ARGS__) \
    { FALLIBLE; CHECK(use(graph)); set_##Kind(*out = add_node(graph, type, after, count), given); return CUDA_SUCCESS; } \
    CUresult cuGraph##Kind##NodeGetParams(CUgraphNode node, Parameters *out) { FALLIBLE; get_##Kind(node, out); return CUDA_SUCCESS; } \
    CUresult cuGraph##Kind##NodeSetParams(CUgraphNode node, const Parameters *given) { FALLIBLE; set_##Kind(node, given); return CUDA_SUCCESS; } \
    CUresult cuGraphExec##Kind##NodeSetParams(CUgraphExec executable, CUgraphNode origin, const Parameters *given __VA_ARGS__) \
    { \
        FALLIBLE; \
        for (CUgraphNode node = ((CUgraph)executable)->first; node && !refuses_changes; node = node->next) \
            if (node->origin == origin) \
                return set_##Kind(node, given), CUDA_SUCCESS; \
        return CUDA_ERROR_INVALID_VALUE; \
    }

NODES(Kernel, CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS)
NODES(Memcpy, CU_GRAPH_NODE_TYPE_MEMCPY, CUDA_MEMCPY3D, , CUcontext context)
NODES(Memset, CU_GRAPH_NODE_TYPE_MEMSET, CUDA_MEMSET_NODE_PARAMS, , CUcontext context)
NODES(Host, CU_GRAPH_NODE_TYPE_HOST, CUDA_HOST_NODE_PARAMS)

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID which, const CUkernelNodeAttrValue *value)
{
    FALLIBLE;
    GIVE(&node_attributes[which], value->priority);
}
CUresult cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count)
{
    FALLIBLE;
    GIVE(out, add_node(graph, CU_GRAPH_NODE_TYPE_EMPTY, after, count));
}
CUresult cuGraphAddChildGraphNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUgraph child)
{
    FALLIBLE;
    *out = add_node(graph, CU_GRAPH_NODE_TYPE_GRAPH, after, count);
    copy_graph((*out)->inner = calloc(1, sizeof *child), child);
    return CUDA_SUCCESS;
}

/* A body runs once, whatever its condition. */
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *out, CUgraph graph, CUcontext context, unsigned value, unsigned flags) { FALLIBLE; GIVE(out, 1); }
CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *given)
{
    FALLIBLE;
    *out = add_node(graph, given->type, after, count);
    if (given->type == CU_GRAPH_NODE_TYPE_HOST)
        (*out)->host = (CUDA_HOST_NODE_PARAMS){given->host.fn, given->host.userData};
    else
        *(given->conditional.phGraph_out = &(*out)->inner) = calloc(1, sizeof *graph);
    return CUDA_SUCCESS;
}

/* The revisions that CUDA 11.8 calls, from before edges had data. */
#undef cuGraphGetEdges
#undef cuGraphNodeGetDependencies
#undef cuGraphNodeGetDependentNodes
#undef cuGraphAddDependencies
#undef cuGraphAddKernelNode
#undef cuGraphKernelNodeGetParams
#undef cuGraphKernelNodeSetParams
#undef cuGraphExecKernelNodeSetParams
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, size_t *count) { return cuGraphGetEdges_v2(graph, from, to, NULL, count); }
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *from, size_t *count) { return cuGraphNodeGetDependencies_v2(node, from, NULL, count); }
CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *to, size_t *count) { return cuGraphNodeGetDependentNodes_v2(node, to, NULL, count); }
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, size_t count) { return cuGraphAddDependencies_v2(graph, from, to, NULL, count); }
/* The simulator reads only the fields that the older struct has too. */
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *given) { return cuGraphAddKernelNode_v2(out, graph, after, count, given); }
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *given) { return cuGraphKernelNodeSetParams_v2(node, given); }
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *given) { return cuGraphExecKernelNodeSetParams_v2(executable, node, given); }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1 *out)
{
    CUDA_KERNEL_NODE_PARAMS whole;
    CHECK(cuGraphKernelNodeGetParams_v2(node, &whole));
    memcpy(out, &whole, sizeof *out);
    return CUDA_SUCCESS;
}
