"""`cudaffi demo`: compile a kernel, run it, and check it against NumPy."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from .._binding import load
from ..errors import CudaError, LibraryNotFoundError
from .command import FINDINGS, FINE, add_command, print_report

_SOURCE = """
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"""
_COUNT = 1 << 20
_BLOCK = 256


def add_parser(commands: Any) -> None:
    add_command(commands, "demo", run, "compile a kernel, run it, and check the result", "")


def run(options: argparse.Namespace) -> int:
    report: dict[str, Any] = {}
    try:
        report["driver"] = _describe("driver")
        report["gpu"] = _open_gpu()
    except (LibraryNotFoundError, CudaError) as error:
        report["not_launched"] = str(error)
    report["nvrtc"] = _describe("nvrtc")
    report["target"], image = _compile(report.get("gpu", {}).get("architecture"))
    if "not_launched" not in report:
        report["difference"] = _launch(image)
        report["correct"] = report["difference"] < 1e-6
    print_report(options, report, _lines(report))
    return FINE if report.get("correct", True) else FINDINGS


def _lines(report: dict[str, Any]) -> Iterator[str]:
    for library in filter(report.__contains__, ("driver", "nvrtc")):
        yield "{:<9} CUDA {version}, snapshot {snapshot}, {mode} mode, {path}".format(
            library, **report[library]
        )
    if "gpu" in report:
        yield "gpu       {name}, sm_{architecture}".format(**report["gpu"])
    yield f"compiled  saxpy for {report['target']}"
    if "not_launched" in report:
        yield (
            "\nThe kernel was not launched, because there is no usable "
            f"GPU:\n{report['not_launched']}"
        )
    else:
        verdict = "matches" if report["correct"] else "DOES NOT MATCH"
        yield f"launched  saxpy on {_COUNT:,} elements; the result {verdict} NumPy's"


def _describe(library: str) -> dict[str, str]:
    info = load(library).info
    return {
        "version": str(info.version or "unknown"),
        "snapshot": str(info.snapshot),
        "mode": info.mode,
        "path": info.path,
    }


def _open_gpu() -> dict[str, Any]:
    from .. import driver as cu

    cu.cuInit(0)
    device = cu.cuDeviceGet(0)
    cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(device))
    major = cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = cu.cuDeviceGetAttribute(cu.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return {"name": cu.cuDeviceGetName(device), "architecture": 10 * major + minor}


def _compile(architecture: int | None) -> tuple[str, bytes]:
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
    return target, image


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
