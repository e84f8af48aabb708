"""Each example checks its own result, and must give no warning."""

import ctypes.util
import shutil
from pathlib import Path

import pytest
from support import compute_sanitizer, process

import cudaffi
from cudaffi import driver as cu
from cudaffi._dispatch.catalog import LIBRARIES

pytestmark = pytest.mark.gpu
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
NEEDS = {
    "sm_partitions": ("cuGreenCtxCreate", "cuDeviceGetDevResource needs CUDA 12.4"),
    "jacobi_graph": ("cuGraphConditionalHandleCreate", "Graph.while_ needs CUDA 12.3"),
    "cusparse_conjugate_gradients": (
        "cuGraphConditionalHandleCreate",
        "Graph.while_ needs CUDA 12.3",
    ),
    "tma_tiles": ("cuTensorMapEncodeTiled", "TensorMap needs CUDA 12.0"),
}
# These packages keep memory until the process ends.
LEAKY = (
    *(f"pytorch_{name}" for name in ("operator", "optimiser", "rmsnorm")),
    "jax_kernel",
    "nvcc_particles",
    "tuned_rmsnorm",
    *(e.stem for e in EXAMPLES if e.stem.startswith(LIBRARIES)),
)


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.stem)
def example(request, arch, monkeypatch):
    name = request.param.stem
    for package in ("torch", "jax", "nvtx"):
        if package in name:
            pytest.importorskip(package)
    if "import scipy" in request.param.read_text("utf-8"):
        pytest.importorskip("scipy")
    if (library := name.partition("_")[0]) in LIBRARIES:
        try:
            cudaffi.require(library)
        except cudaffi.LibraryNotFoundError:
            pytest.skip(f"needs {library}")
    if "nvcc" in name and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if "opengl" in name and not ctypes.util.find_library("EGL"):
        pytest.skip("needs libEGL")
    if name == "tma_tiles" and arch < 90:
        pytest.skip("needs compute capability 9.0")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return request.param


def refusal_of(example):
    symbol, refusal = NEEDS.get(example.stem, ("cuInit", None))
    return None if cu.available(symbol) else refusal


def test_example(example):
    refusal = refusal_of(example)
    done = process.run(example, check=not refusal)
    if refusal:
        assert f"SymbolUnavailableError: {refusal}" in done.stderr
    else:
        # A warning would be on stderr.
        assert (done.stdout.startswith("The "), done.stderr) == (True, "")


@pytest.mark.slow
def test_compute_sanitizer_finds_no_error_and_no_leak(example):
    if refusal_of(example):
        pytest.skip("needs a driver that can run the example")
    check = "--report-api-errors=no" if example.stem in LEAKY else "--leak-check=full"
    # While it follows a JAX program's children, the sanitizer now and then crashes.
    targets = "application-only" if "import jax" in example.read_text("utf-8") else "all"
    done = compute_sanitizer.run([f"--target-processes={targets}", check], example)
    if "while_(" in example.read_text("utf-8") and "warp illegal address" in done.stdout.lower():
        pytest.xfail("the sanitizer itself faults in a loop on the device; see docs/limits.md")
    assert done.returncode == 0, done.stdout
    assert ("ERROR SUMMARY: 0" if example.stem in LEAKY else "LEAK SUMMARY: 0 bytes") in done.stdout
