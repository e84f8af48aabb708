"""`cudaffi demo`: compile a kernel, run it, and check it against NumPy."""

from __future__ import annotations

import argparse
from typing import Any

from .._binding import load
from ..errors import CudaError, LibraryNotFoundError

_SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""
_COUNT = 1 << 20
_BLOCK = 256


def add_parser(commands: Any) -> None:
    summary = "compile a kernel, run it, and check the result"
    parser = commands.add_parser(
        "demo", help=summary, description=summary, epilog="example: cudaffi demo"
    )
    parser.set_defaults(run=run)


def run(_options: argparse.Namespace) -> int:
    try:
        _show("driver")
        architecture, obstacle = _open_gpu(), None
    except (LibraryNotFoundError, CudaError) as error:
        architecture, obstacle = None, error
    _show("nvrtc")
    image = _compile(architecture)
    if obstacle:
        print(f"\nThe kernel was not launched, because there is no usable GPU:\n{obstacle}")
        return 0
    difference = _launch(image)
    correct = difference < 1e-6
    verdict = "matches" if correct else "DOES NOT MATCH"
    print(
        f"launched  saxpy on {_COUNT:,} elements; the result {verdict} NumPy's (largest "
        f"difference {difference:.1e})"
    )
    return 0 if correct else 1


def _show(library: str) -> None:
    info = load(library).info
    print(
        f"{library:<9} CUDA {info.version or 'unknown'}, snapshot {info.snapshot}, {info.mode} "
        f"mode, {info.path}"
    )


def _open_gpu() -> int:
    from .. import driver as cu

    cu.cuInit(0)
    device = cu.cuDeviceGet(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(device))
    major = cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    print(f"gpu       {cu.cuDeviceGetName(device)}, sm_{major}{minor}")
    return 10 * major + minor


def _compile(architecture: int | None) -> bytes:
    from .. import nvrtc

    supported = nvrtc.nvrtcGetSupportedArchs()
    architecture = architecture or max(supported)
    # For a GPU that is newer than NVRTC, the driver finishes the job from PTX.
    as_ptx = architecture > min(supported) and architecture not in supported
    target = (
        f"compute_{max(a for a in supported if a < architecture)}"
        if as_ptx
        else f"sm_{architecture}"
    )
    program = nvrtc.nvrtcCreateProgram(_SOURCE, "saxpy.cu", [], [])
    try:
        nvrtc.nvrtcCompileProgram(program, [f"-arch={target}"])
        image = nvrtc.nvrtcGetPTX(program) if as_ptx else nvrtc.nvrtcGetCUBIN(program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    print(f"compiled  saxpy for {target}, {len(image):,} bytes")
    return image


def _launch(image: bytes) -> float:
    """Returns the largest difference from NumPy's result."""
    import numpy as np

    from .. import driver as cu

    x, y = np.random.default_rng(0).random((2, _COUNT), dtype=np.float32)
    result = np.empty_like(y)
    module = cu.cuModuleLoadData(image)
    device_x, device_y = cu.cuMemAlloc(x.nbytes), cu.cuMemAlloc(y.nbytes)
    cu.cuMemcpyHtoD(device_x, x, x.nbytes)
    cu.cuMemcpyHtoD(device_y, y, y.nbytes)
    arguments = (np.float32(2), device_x, device_y, np.int32(_COUNT))
    cu.cuLaunchKernel(
        cu.cuModuleGetFunction(module, "saxpy"),
        _COUNT // _BLOCK,
        1,
        1,
        _BLOCK,
        1,
        1,
        0,
        None,
        arguments,
        None,
    )
    cu.cuMemcpyDtoH(result, device_y, y.nbytes)
    cu.cuMemFree(device_x)
    cu.cuMemFree(device_y)
    cu.cuModuleUnload(module)
    return float(np.abs(result - (2 * x + y)).max())
