/* What the PTX of cudaffi/core/arrays/strided.py does, for the same plan. */
#include "simulator.h"

typedef struct {
    uintptr_t target, source;
    size_t count, axis_count;
    char value[64];
    struct { size_t length; int64_t target, source; } axes[];
} Plan;

/* A kernel is the address of its entry: whether it fills, and its unit. */
static char kernels[2][17];

CUfunction strided_kernel(const char *name)
{
    char action[5];
    int unit;
    return sscanf(name, "cudaffi_%4s_%d", action, &unit) == 2 ? (CUfunction)&kernels[action[0] == 'f'][unit] : NULL;
}

bool is_strided_kernel(CUfunction function) { return (size_t)((char *)function - kernels[0]) < sizeof kernels; }

CUresult run_strided_kernel(CUfunction function, CUstream stream, const void *parameter)
{
    const Plan *plan = parameter;
    int fills = (char *)function >= kernels[1], unit = (char *)function - kernels[fills];
    CHECK(enqueue(stream, (uintptr_t[]){plan->target, plan->source}, 2));
    mark_captured(stream, CU_GRAPH_NODE_TYPE_KERNEL, function);
    /* A GPU takes the units in any order. From the middle out shows an overlap in either direction. */
    for (size_t turn = 0; turn < plan->count; turn++) {
        size_t rest = turn % 2 ? plan->count / 2 - (turn + 1) / 2 : plan->count / 2 + turn / 2;
        uintptr_t to = plan->target, from = fills ? (uintptr_t)plan->value : plan->source;
        for (size_t axis = 0; axis < plan->axis_count; rest /= plan->axes[axis++].length) {
            to += rest % plan->axes[axis].length * plan->axes[axis].target;
            from += rest % plan->axes[axis].length * plan->axes[axis].source;
        }
        if (to % unit || (fills ? from - (uintptr_t)plan->value : from) % unit)
            misuse("a misaligned access");
        memmove((void *)to, (void *)from, unit);
    }
    return CUDA_SUCCESS;
}
