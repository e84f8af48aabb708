"""Calls through the Cython layer's capsules as a compiled package does, in both modes."""

import textwrap

import pytest
from support import process

from cudaffi._engine.backend import HAS_C_ENGINE

# `PYFUNCTYPE` raises an exception that the function left set, as Cython does.
START = """
import ctypes, importlib, os
import cudaffi.compat
from cudaffi._dispatch.loader import loaded_libraries
from support.standin import StandIn

cudaffi.compat.install()

def imported(library, name, result=ctypes.c_int):
    capsule = importlib.import_module(f"cuda.bindings.cy{library}").__pyx_capi__[name]
    read = ctypes.pythonapi.PyCapsule_GetPointer
    read.argtypes, read.restype = (ctypes.py_object, ctypes.c_char_p), ctypes.c_void_p
    return ctypes.PYFUNCTYPE(result)(read(capsule, repr(capsule).split('"')[1].encode()))

def attempt(function, *arguments):
    try:
        print(function(*arguments))
    except RuntimeError as error:
        print(type(error).__name__, error)

def fake(library):
    return StandIn(library, os.environ[f"CUDAFFI_{library.upper()}_PATH"])
"""


@pytest.fixture
def run(standin):
    def run(code, versions, path="", **environment):
        for library, version in versions.items():
            environment[f"CUDAFFI_{library.upper()}_PATH"] = standin(library, version).path
        program = f"import sys; sys.path.insert(0, {str(path)!r})" if path else ""
        program += START + textwrap.dedent(code)
        return process.run("-c", program, PYTHONPATH=process.PATH, **environment)

    return run


@pytest.fixture
def assert_refused(mode):
    """In ABI mode no exception can be left set, so the call prints it and returns a status."""

    def assert_refused(done, status, error, reason):
        if mode == "api":
            assert done.stdout.startswith(error)
            assert reason in done.stdout
        else:
            assert done.stdout.split() == [str(status)]
            assert error in done.stderr
            assert reason in done.stderr

    return assert_refused


def test_arguments_and_statuses_pass_unchanged(run):
    code = """
        copy, driver = imported("driver", "cuMemcpyAsync"), fake("driver")
        for status in (0, 700):
            driver.script("cuMemcpyAsync", status)
            result = copy(*map(ctypes.c_uint64, (1 << 40, 2, 3, 4)))
            print(result, driver.trace[-1], *map(driver.word, range(4)))
    """
    lines = run(code, {"driver": 13050}).stdout.splitlines()
    assert lines == [f"{status} cuMemcpyAsync {1 << 40} 2 3 4" for status in (0, 700)]


@pytest.mark.skipif(not HAS_C_ENGINE, reason="only compiled forwarders can wait for a call")
def test_importing_loads_no_library(run):
    code = 'imported("driver", "cuInit"); print(loaded_libraries())'
    assert run(code, {"driver": 13050}, CUDAFFI_MODE="api").stdout.strip() == "{}"


@pytest.mark.parametrize(
    ("library", "name", "status"),
    [
        ("driver", "cuInit", 500),
        ("runtime", "cudaFree", 36),
        ("nvrtc", "nvrtcVersion", 3),
        ("nvjitlink", "nvJitLinkVersion", -42),
        ("nvvm", "nvvmVersion", -42),
        ("nvfatbin", "nvFatbinVersion", -42),
        ("nvml", "nvmlInit_v2", -42),
        pytest.param("cufile", "cuFileRead", -1, marks=pytest.mark.linux),
    ],
)
def test_without_a_library_only_the_call_fails(
    run, assert_refused, tmp_path, library, name, status
):
    code, path = f"attempt(imported({library!r}, {name!r}))", f"CUDAFFI_{library.upper()}_PATH"
    done = run(code, {}, **{path: tmp_path / "absent"})
    assert_refused(done, status, "MissingLibraryError", "which is not a usable")


@pytest.mark.parametrize(("version", "limit"), [(12090, None), (13050, "12.9")])
def test_a_function_that_is_too_new_fails_when_called(run, assert_refused, version, limit):
    code = 'attempt(imported("driver", "cuDevSmResourceSplit"))'
    done = run(code, {"driver": version}, CUDAFFI_CUDA=limit)
    assert_refused(done, 500, "MissingFunctionError", "needs CUDA 13.1")


def test_a_driver_reports_the_version_that_it_acts_as(run):
    code = """
        version = ctypes.c_int()
        print(imported("driver", "cuDriverGetVersion")(ctypes.byref(version)), version.value)
    """
    assert run(code, {"driver": 13050}, CUDAFFI_CUDA="12.4").stdout.split() == ["0", "12040"]


@pytest.mark.parametrize(
    "variable", ["CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "CUDAFFI_PER_THREAD_STREAM"]
)
def test_either_variable_selects_the_per_thread_default_stream(run, variable):
    code = """
        from cuda.bindings._internal.driver import _inspect_function_pointer
        calls = ("driver", "cuStreamSynchronize"), ("runtime", "cudaStreamSynchronize")
        for library, name in calls:
            imported(library, name)(None)
            print(fake(library).trace[-1])
        ctypes.CFUNCTYPE(ctypes.c_int)(_inspect_function_pointer("__cuStreamQuery"))(None)
        print(fake("driver").trace[-1])
    """
    traces = run(code, {"driver": 13050, "runtime": 13050}, **{variable: "1"}).stdout.split()
    assert (
        traces == "cuStreamSynchronize_ptsz cudaStreamSynchronize_ptsz cuStreamQuery_ptsz".split()
    )


def test_an_older_runtime_serves_by_the_revision_that_takes_the_same_bytes(run):
    code = """
        print(imported("runtime", "cudaGraphAddNode")(*[None] * 6), fake("runtime").trace[-1])
    """
    assert run(code, {"runtime": 12090}).stdout.split() == ["0", "cudaGraphAddNode_v2"]


@pytest.mark.parametrize("name", ["cudaGetDeviceProperties", "cudaPointerGetAttributes"])
def test_an_older_runtime_with_other_layouts_is_not_called(run, assert_refused, name):
    code = f"""
        attempt(imported("runtime", "{name}"), None, None)
        assert not any("{name}" in symbol for symbol in fake("runtime").trace)
    """
    assert_refused(run(code, {"runtime": 12090}), 36, "MissingFunctionError", "needs CUDA 13.0")


def install(folder, name, version, *requirements):
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    lines = f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requirements)
    (info / "METADATA").write_text("\n".join(lines))


# The packages of this environment are out of sight, once those that cudaffi needs are imported.
PROPERTIES = """
    import glob, packaging, _cffi_backend
    sys.path[1:] = [folder for folder in sys.path[1:] if not glob.glob(f"{folder}/*.dist-info")]
    attempt(imported("runtime", "cudaGetDeviceProperties"), None, 0)
"""


@pytest.mark.parametrize(
    ("package", "sign"),
    [
        (("cuda-bindings", "12.9.4"), "cuda-bindings 12.9.4 is installed"),
        (("old", "1", "cuda-python<13.0,>=12.9"), "old requires cuda-python<13.0,>=12.9"),
    ],
)
def test_a_caller_that_may_have_cuda_12s_layouts_is_refused(
    run, assert_refused, tmp_path, package, sign
):
    install(tmp_path, *package)
    done = run(PROPERTIES, {"runtime": 13050}, path=tmp_path)
    assert_refused(done, 36, "MissingFunctionError", sign)


def test_packages_that_allow_cuda_13_are_not_taken_for_builds_for_12(run, tmp_path):
    allowing = "cuda-bindings==13.0.3", "cuda-bindings<14,>=12.9", 'cuda-python<13; extra == "cu12"'
    install(tmp_path, "new", "1", *allowing)
    assert run(PROPERTIES, {"runtime": 13050}, path=tmp_path).stdout.split() == ["0"]


def test_a_constructor_needs_no_library(run, tmp_path):
    code = """
        class Extent(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in ("width", "height", "depth")]
        extent = imported("runtime", "make_cudaExtent", Extent)(*map(ctypes.c_size_t, (1, 2, 3)))
        print(extent.width, extent.height, extent.depth)
    """
    assert run(code, {}, CUDAFFI_RUNTIME_PATH=tmp_path / "no").stdout.split() == ["1", "2", "3"]
