"""Device code for tests, compiled through the bindings."""

from cudaffi import nvjitlink, nvrtc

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
