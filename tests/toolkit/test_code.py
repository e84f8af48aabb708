"""Macros, the log, names and kernels that launch kernels, with real compilers and no driver."""

import pickle
import warnings

import numpy as np
import pytest
from support import kernels

import cudaffi
from cudaffi.core.compiling import linking, variables
from cudaffi.core.compiling.toolkit import Toolkit

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"
IDLE = 'extern "C" __global__ void k() { int idle; }'
PARENT = """
__global__ void child(int *out) { *out = 1; }
extern "C" __global__ void parent(int *out) { child<<<1, 1>>>(out); }
"""


def test_the_log_and_its_warnings_come_from_the_cache_too():
    for _ in range(2):
        with pytest.warns(cudaffi.CompileWarning, match=r'program.cu\(1\).*"idle"') as caught:
            code = cudaffi.Program(IDLE).compile(arch=ARCH, options=["-Xptxas", "-v"])
        assert [warning.filename for warning in caught] == [__file__]
        assert "ptxas info" not in str(caught[0].message)
        assert "registers" in code.log
        assert pickle.loads(pickle.dumps(code)).log == code.log


def test_mere_information_is_not_a_warning():
    source = 'extern "C" __global__ void warning(int *warning) { *warning = 0; }'
    assert "warning" in cudaffi.Program(source).compile(arch=ARCH, options=["-Xptxas", "-v"]).log


def test_linking_keeps_logs_and_names_and_does_not_warn_again(toolkit):
    if toolkit < 12000:
        pytest.skip("CUDA 11 has no nvJitLink")
    with warnings.catch_warnings(action="ignore", category=cudaffi.CompileWarning):
        units = [
            cudaffi.Program(source).compile(arch=ARCH, options=["-rdc=true"])
            for source in (kernels.CALLER, f"{kernels.CALLEE} {IDLE} __global__ void twice() {{}}")
        ]
    linked = cudaffi.Linker(*units).link(arch=ARCH, options=["-verbose"])
    assert linked.kernels == ("call", "k", "twice")
    assert linked.log.startswith(units[1].log)
    assert "registers" in linked.log or toolkit < 12090  # Older linkers write it to stderr.


def test_defines_are_values_and_text():
    source = """
        static_assert(N == -3 && ON && !OFF && sizeof(X) == 8 && X == 0.1 && sizeof(F) == 4, "");
        static_assert(LOW < -1e308 && TWICE(2) == 4 && sizeof(TEXT) == 13, "");
        extern "C" __global__ void k(T EMPTY *x) {}
    """
    defines = {"T": "unsigned short", "N": np.int64(-3), "ON": True, "OFF": np.False_, "X": 0.1}
    defines |= {"F": np.float32(2), "LOW": -np.inf, "TWICE(x)": "(2 * (x))", "EMPTY": None}
    defines["TEXT"] = r'"$(é), \"a\" `"'
    code = cudaffi.Program(source).compile(arch=ARCH, defines=defines)
    assert str(code._live().types["k"][0]) == "unsigned short *"
    with pytest.raises(cudaffi.CompileError, match=r"program.cu\(2\): error: static assertion"):
        cudaffi.Program(source).compile(arch=ARCH, defines=defines | {"N": 3})


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"defines": ["N=1"]}, TypeError, "defines must be a Mapping"),
        ({"defines": {1: 1}}, TypeError, "a name in defines must be a str"),
        ({"defines": {"N=1": None}}, ValueError, "'N=1' in defines is not a macro's name"),
        ({"defines": {"N": [1]}}, TypeError, r"defines\['N'\] must be a str, a number or None"),
        ({"defines": {"N": "1\n#error"}}, ValueError, "must be one line"),
        ({"defines": {"N": "1\\"}}, ValueError, "backslash"),
        ({"compiler": "gcc"}, ValueError, "compiler must be one of 'nvrtc', 'nvcc'"),
    ],
)
def test_wrong_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        cudaffi.Program(kernels.SAXPY).compile(arch=ARCH, **settings)


def test_an_unknown_variable_name_lists_the_users_variables():
    source = (
        "#include <cuda/std/tuple>\nnamespace sim { __constant__ float w[2]; } __device__ int n;"
    )
    with pytest.raises(ValueError, match=r"no variable 'x'; the code has n, sim::w\.$"):
        cudaffi.Program(source).compile(arch=ARCH).variable("x")


def test_variables_have_the_shape_and_dtype_of_their_type():
    declared = {
        "float %s[4][3]": ((4, 3), "float32"),
        "bool %s": ((), "bool"),
        "uchar4 %s[2]": ((2, 4), "uint8"),
        "__half %s[5]": ((5,), "float16"),
        "__nv_bfloat16 %s": ((), "bfloat16"),
        "cuda::std::complex<double> %s[2]": ((2,), "complex128"),
        "float *%s[2]": ((2,), "uint64"),
        "Pair %s[3]": ((3,), "void128"),
    }
    source = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda/std/complex>\n"
    source += "struct Pair { int a; double b; };\n"
    source += "".join(f"__device__ {each % f'v{n}'};\n" for n, each in enumerate(declared))
    image = cudaffi.Program(source).compile(arch=ARCH)._live()
    for number, expected in enumerate(declared.values()):
        shape, dtype = variables._layout(image.type_of(f"v{number}"), image.variables[f"v{number}"])
        assert (shape, dtype.name) == expected
    assert variables._layout(None, 12) == ((12,), np.uint8)


def test_kernels_that_launch_kernels_need_no_options():
    code = cudaffi.Program(PARENT).compile(arch=ARCH)
    assert code.kernels == ("child", "parent")
    assert isinstance(code._live(), linking.SelfLinking)


def test_the_device_runtimes_names_need_no_include(toolkit):
    if toolkit < 12000:
        pytest.skip("NVRTC 11 has neither of these")
    waiting = "__global__ void k() { cudaGridDependencySynchronize(); }"
    assert b"griddepcontrol.wait" in cudaffi.Program(waiting).compile("ptx", arch="sm_90").code
    tail = PARENT.replace("1>>>", "1, 0, cudaStreamTailLaunch>>>")
    assert cudaffi.Program(tail).compile(arch=ARCH).kernels == ("child", "parent")


def test_an_instance_is_found_as_it_was_named_without_its_namespace():
    program = cudaffi.Program(
        "namespace a { template <class T, int N = 1> __global__ void f() {} }"
    )
    code = program.compile(arch=ARCH, names=["a::f<float>", "a::f<size_t, 2>"])
    assert all(code.kernel(name).parameters == () for name in ("f<float>", "f<size_t,2>"))
    with pytest.raises(cudaffi.CompileError, match="with its namespace"):
        program.compile(arch=ARCH, names=["f<float>"])
    with pytest.raises(cudaffi.CudaError, match="an item of its own"):
        program.compile(arch=ARCH, options="-Xptxas -v")


@pytest.mark.parametrize("target", ["cubin", "ptx", "ltoir"])
def test_kernels_that_launch_kernels_link_with_the_device_runtime(toolkit, target):
    if toolkit < 12090:
        pytest.skip("the wheels have libcudadevrt.a from CUDA 12.9 on")
    unit = cudaffi.Program(PARENT).compile(target, arch=ARCH)
    linked = cudaffi.Linker(unit).link(arch=ARCH)
    assert {"child", "parent"} <= set(linked.kernels)
    assert str(linked._live().types["parent"][0]) == "int *"
    assert isinstance(unit._live(), linking.SelfLinking) == (target != "ltoir")
    assert not isinstance(linked._live(), linking.SelfLinking)


def test_a_missing_device_runtime_is_named(toolkit, monkeypatch):
    if toolkit < 12000:
        pytest.skip("CUDA 11 has no nvJitLink")
    monkeypatch.setattr(Toolkit, "device_runtime", lambda _: None)
    unit = cudaffi.Program(f"{PARENT} // unlinked").compile(arch="sm_86")
    with pytest.raises(cudaffi.LibraryNotFoundError, match="libcudadevrt.a.*CUDA_HOME"):
        cudaffi.Linker(unit).link(arch="sm_86")
