"""y = 2x + y on the bare bindings, which have the names of NVIDIA's manual."""

import numpy as np

from cudaffi import driver as cu
from cudaffi import nvrtc

SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""


def main() -> None:
    cu.cuInit(0)
    device = cu.cuDeviceGet(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(device))
    major, minor = cu.cuDeviceComputeCapability(device)

    program = nvrtc.nvrtcCreateProgram(SOURCE, "saxpy.cu", [], [])
    nvrtc.nvrtcCompileProgram(program, [f"-arch=sm_{major}{minor}"])
    module = cu.cuModuleLoadData(nvrtc.nvrtcGetCUBIN(program))
    nvrtc.nvrtcDestroyProgram(program)

    a, b = np.random.default_rng(0).random((2, 8000), dtype=np.float32)
    x, y = cu.cuMemAlloc(a.nbytes), cu.cuMemAlloc(b.nbytes)
    cu.cuMemcpyHtoD(x, a, a.nbytes)
    cu.cuMemcpyHtoD(y, b, b.nbytes)
    saxpy = cu.cuModuleGetFunction(module, "saxpy")
    arguments = (np.float32(2), x, y, np.int32(a.size))
    cu.cuLaunchKernel(saxpy, 32, 1, 1, 256, 1, 1, 0, None, arguments, None)
    result = np.empty_like(b)
    cu.cuMemcpyDtoH(result, y, result.nbytes)

    cu.cuMemFree(x)
    cu.cuMemFree(y)
    cu.cuModuleUnload(module)
    cu.cuDevicePrimaryCtxRelease(device)
    np.testing.assert_allclose(result, 2 * a + b, rtol=1e-6)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main()
