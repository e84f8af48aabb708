"""A finaliser that runs as Python ends can still make a first call, of any kind."""

import pytest
from support import process

# Each line needs a part of the engine that nothing has imported before.
CALLS = """
cu.cuStreamDestroy(1)
cu.cuStreamGetFlags(1)
cu.cuStreamIsCapturing(1)
cu.cuPointerGetAttribute(2, 1)
cu.cuLaunchKernel(1, 1, 1, 1, 1, 1, 1, 0, 0, None, None)
cu.cuLaunchHostFunc(1, 0xC0DE, 0)
cu.cuGraphExecUpdate(1, 2)
cu.cuMemcpy2D(cu.CUDA_MEMCPY2D())
cu.CUlaunchConfig(attrs=[cu.CUlaunchAttribute()]).attrs[0].value
cu.cuGraphHostNodeSetParams(1, cu.CUDA_HOST_NODE_PARAMS())
cu.cuGraphAddNode(1, [], None, 0, cu.CUgraphNodeParams()) if IS_COMPAT else cu.cuLinkCreate([], [])
rt.cudaStreamDestroy(1)
""".strip().splitlines()
OWNER = """
from {package} import driver as cu, runtime as rt
IS_COMPAT = "compat" in cu.__name__
{before}

class Owner:
    def __del__(self, write=__import__("os").write, is_ending=__import__("sys").is_finalizing):
        {calls}
        write(1, b"called" if is_ending() else b"too early")

owner = Owner()
"""
PACKAGES = ["cudaffi", "cudaffi.compat"]
LOAD = "cu.cuInit(0), rt.cudaGetDeviceCount()"


@pytest.fixture
def run(standin):
    paths = {f"CUDAFFI_{name.upper()}_PATH": standin(name).path for name in ("driver", "runtime")}

    def run(code, **environment):
        done = process.run("-c", code, **paths | environment)
        return done.stdout + done.stderr

    return run


def owner(package, before=LOAD, calls=CALLS):
    return OWNER.format(package=package, before=before, calls="\n        ".join(calls))


@pytest.mark.parametrize("package", PACKAGES)
def test_a_finaliser_can_call_a_function_for_the_first_time(run, package):
    assert run(owner(package)) == "called"


@pytest.mark.parametrize("package", PACKAGES)
def test_a_finaliser_can_load_a_library(run, package):
    # A compiled module cannot be loaded that late, so the mode must be free to change.
    assert run(owner(package, before=""), CUDAFFI_MODE=None) == "called"


@pytest.mark.parametrize("package", PACKAGES)
def test_a_finaliser_can_call_while_python_empties_its_module(run, package, tmp_path):
    leak = "import ctypes, sys; ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules[__name__]))"
    (tmp_path / "kept.py").write_text(owner(package).replace("owner =", f"{leak}\n_owner ="))
    assert run(f"import sys; sys.path.append({str(tmp_path)!r}); import kept") == "called"


def test_a_failure_in_a_finaliser_raises_its_usual_error(run, standin, c_library):
    source = """
        int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
        int cuStreamDestroy_v2(void *stream) { return 400; }
    """
    calls = [
        "for call in lambda: cu.cuStreamDestroy(1), lambda: cu.cuLogsCurrent(0):",
        "    try: call()",
        "    except Exception as error: write(1, f'{type(error).__name__} '.encode())",
    ]
    program = owner("cudaffi", before="cu.cuDriverGetVersion()", calls=calls)
    printed = run(program, CUDAFFI_DRIVER_PATH=c_library("libcuda.so.1", source))
    assert printed == "CudaError SymbolUnavailableError called"
