/* Textures and tensor maps. A CUDA array is packed memory, and a handle points into it, so that a
 * kernel that is given one touches it. */
#include "simulator.h"

CUDA_ARRAY3D_DESCRIPTOR last_array;
CUDA_TEXTURE_DESC last_sampling;

CUresult cuArray3DCreate(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *wanted)
{
    last_array = *wanted;
    return cuMemAlloc((CUdeviceptr *)out, wanted->Width * (wanted->Height ?: 1) * (wanted->Depth ?: 1) * wanted->NumChannels * 4);
}
CUresult cuArrayDestroy(CUarray array) { return cuMemFree((CUdeviceptr)array); }

CUresult cuTexObjectCreate(CUtexObject *out, const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *sampling,
                           const CUDA_RESOURCE_VIEW_DESC *view)
{
    IN_CONTEXT;
    last_sampling = *sampling;
    GIVE((void **)out, add((char *)resource->res.array.hArray + 1));
}
CUresult cuSurfObjectCreate(CUsurfObject *out, const CUDA_RESOURCE_DESC *resource)
{
    IN_CONTEXT;
    GIVE((void **)out, add((char *)resource->res.array.hArray + 2));
}
CUresult cuTexObjectDestroy(CUtexObject texture) { ALLOWED; drop((void *)texture); return CUDA_SUCCESS; }
CUresult cuSurfObjectDestroy(CUsurfObject surface) { return cuTexObjectDestroy(surface); }

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream)
{
    return cuMemcpyAsync(copy->dstDevice | (uintptr_t)copy->dstArray, copy->srcDevice | (uintptr_t)copy->srcArray,
                         copy->WidthInBytes * copy->Height * copy->Depth, stream);
}

/* The map is its own arguments: the address, type and swizzle, then each axis's length, stride and box. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *lengths,
                                const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    IN_CONTEXT;
    cuuint64_t words[16] = {(uintptr_t)address, type, swizzle};
    for (unsigned axis = 0; axis < rank && axis < 4; axis++)
        words[3 + 3 * axis] = lengths[axis], words[4 + 3 * axis] = axis ? strides[axis - 1] : 0, words[5 + 3 * axis] = box[axis];
    memcpy(map, words, sizeof words);
    return (uintptr_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
