"""Device code for tests, compiled through the bindings."""

from cudaffi import Device, nvjitlink, nvrtc

# Each SM has its own clock64(), so a preempted kernel could wait on it for minutes.
PAUSE = """
__device__ void pause_for(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
}"""
SAXPY = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""
# Kernels that copy a box of 16 bytes from one tensor map to another. They need sm_90 and CUDA 12.
TILE_COPIES = r"""
struct alignas(128) CUtensorMap_st { char opaque[128]; };
struct Pair { CUtensorMap_st from, to; };
#define MAP const __grid_constant__ CUtensorMap_st
__device__ __forceinline__ unsigned load(const void *map) {
    __shared__ alignas(128) char tile[16];
    __shared__ unsigned long long arrival;
    unsigned b = __cvta_generic_to_shared(&arrival), to = __cvta_generic_to_shared(tile);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 16;"
        "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%1], [%2, {0}], [%0];"
        "{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }"
        :: "r"(b), "r"(to), "l"(map) : "memory");
    return to;
}
__device__ __forceinline__ void store(const void *map, unsigned tile) {
    asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        :: "l"(map), "r"(tile) : "memory");
}
__device__ __noinline__ void store_elsewhere(const void *map, unsigned tile) { store(map, tile); }
__device__ void (*storers[])(const void *, unsigned) = {store_elsewhere, nullptr};
extern "C" {
__global__ void loads(MAP a, MAP b) { printf("%u", load(&a)); }
__global__ void copies(MAP a, MAP b) { store(&b, load(&a)); }
__global__ void copies_back(MAP a, MAP b) { store(&a, load(&b)); }
__global__ void chooses(MAP a, MAP b) { store(blockIdx.x ? &a : &b, load(&a)); }
__global__ void calls(MAP a, MAP b) { store_elsewhere(&b, load(&a)); }
__global__ void points(MAP a, MAP b) { storers[blockIdx.x](&b, load(&a)); }
__global__ void pair(const __grid_constant__ Pair p) { store(&p.to, load(&p.from)); }
}
"""
CALLER = """
extern __device__ int triple(int);
extern "C" __global__ void call(int *out) { out[threadIdx.x] = triple(threadIdx.x); }
"""
CALLEE = "__device__ int triple(int x) { return 3 * x; }"


def missing_callee(toolkit):
    """What the log of a link without CALLEE says. Older linkers name it only on stderr."""
    return "triple" if toolkit >= 12090 else "triple|ERROR .*: finish"


def compile_source(source, read, *options):
    program = nvrtc.nvrtcCreateProgram(source, "test.cu", [], [])
    try:
        nvrtc.nvrtcCompileProgram(program, options)
        return read(program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def link_two_units(arch):
    """A cubin of `call`, linked from the LTO-IR of two units."""
    handle = nvjitlink.nvJitLinkCreate(["-lto", f"-arch=sm_{arch}"])
    try:
        for source in (CALLER, CALLEE):
            ir = compile_source(
                source, nvrtc.nvrtcGetLTOIR, "-dlto", "-rdc=true", f"-arch=compute_{arch}"
            )
            nvjitlink.nvJitLinkAddData(handle, nvjitlink.NVJITLINK_INPUT_LTOIR, ir, len(ir), "unit")
        nvjitlink.nvJitLinkComplete(handle)
        return nvjitlink.nvJitLinkGetLinkedCubin(handle)
    finally:
        nvjitlink.nvJitLinkDestroy(handle)


def pack_fatbin(cubin, arch):
    from cudaffi import nvfatbin

    handle = nvfatbin.nvFatbinCreate(["-compress=false"])
    try:
        nvfatbin.nvFatbinAddCubin(handle, cubin, len(cubin), str(arch), "linked")
        return nvfatbin.nvFatbinGet(handle)
    finally:
        nvfatbin.nvFatbinDestroy(handle)


# Each kernel shifts a row by half an element, and gets its texture and its surface in its own way.
TEXTURE_STEPS = """
struct Pair { cudaTextureObject_t t; float *unused; cudaSurfaceObject_t s; };
struct Levels { cudaTextureObject_t t[2]; cudaSurfaceObject_t s[2]; };
__device__ void shift(cudaTextureObject_t t, cudaSurfaceObject_t s) {
    surf1Dwrite(tex1D<float>(t, blockIdx.x + 1.0f), s, 4 * blockIdx.x);
}
__device__ __noinline__ void apart(cudaSurfaceObject_t s, cudaTextureObject_t t) { shift(t, s); }
__global__ void plain(cudaTextureObject_t t, cudaSurfaceObject_t s) { shift(t, s); }
__global__ void called(cudaTextureObject_t t, cudaSurfaceObject_t s) { apart(s, t); }
__global__ void members(Pair p) { shift(p.t, p.s); }
__global__ void pairs(const Pair *p, int i) { apart(p[i].s, p[i].t); }
__global__ void chosen(Pair p, cudaTextureObject_t t, int i) { shift(i ? t : p.t, p.s); }
__global__ void levels(Levels l, int i) { shift(l.t[i - 1], l.s[i]); }
__device__ __noinline__ Pair paired(cudaSurfaceObject_t s, cudaTextureObject_t t) {
    return {t, 0, s};
}
__global__ void returned(cudaTextureObject_t t, cudaSurfaceObject_t s) {
    Pair p = paired(s, t);
    shift(p.t, p.s);
}
__device__ __noinline__ void fill(Pair &p, cudaTextureObject_t t, cudaSurfaceObject_t s) {
    if (t) p = paired(s, t);
}
__global__ void filled(cudaTextureObject_t t, cudaSurfaceObject_t s, Pair spare) {
    fill(spare, t, s);
    shift(spare.t, spare.s);
}
__device__ volatile cudaTextureObject_t kept_texture;
__device__ volatile cudaSurfaceObject_t kept_surface;
__device__ __noinline__ void from_kept() { shift(kept_texture, kept_surface); }
__global__ void kept(cudaTextureObject_t t, cudaSurfaceObject_t s) {
    kept_texture = t, kept_surface = s;
    from_kept();
}
__global__ void stored(cudaTextureObject_t t, cudaSurfaceObject_t s, void *scratch) {
    Pair &p = ((Pair *)scratch)[blockIdx.x];
    fill(p, t, s);
    shift(p.t, p.s);
}
"""
STEPS = {
    "plain": lambda t, s: (t, s),
    "called": lambda t, s: (t, s),
    "members": lambda t, s: ({"t": t, "unused": None, "s": s},),
    "pairs": lambda t, s: ([(0, None, 0), (t, None, s)], 1),
    "chosen": lambda t, s: ((0, None, s), t, 1),
    "levels": lambda t, s: (([t, 0], [0, s]), 1),
    "returned": lambda t, s: (t, s),
    "filled": lambda t, s: (t, s, (0, None, 0)),
    "kept": lambda t, s: (t, s),
    "stored": lambda t, s: (t, s, Device(0).zeros(12, "u8")),
}
